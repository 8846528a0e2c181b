"""Installs the servers that tests/real runs against: `python -m tests.real.install [NAME...]`.

They go into $INFERCHECK_SERVERS (default ~/.cache/infercheck-servers). What is already there is kept.
If the hub does not offer a chat model, the rest is installed and the tests that need it are skipped.
"""

import argparse
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

APPS = Path(__file__).parent / "apps"
FRONT_ENDS = Path(__file__).parent / "front_ends"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"
WHISPER = "openai/whisper-tiny"
_REFUSED = ".refused"


class InstallError(Exception):
    def __init__(self, message, exit_code=None):
        super().__init__(message)
        self.exit_code = exit_code


class ModelRefusedError(InstallError, unittest.SkipTest):
    """Mirrors of the hub hold some models only, which says nothing about infercheck. pytest reads this as a skip."""


@dataclass(frozen=True)
class Recipe:
    build: Callable[[Path, tuple[str, ...]], None]
    packages: tuple[str, ...]
    needs: tuple[str, ...] = ()
    by_default: bool = True
    """False for what only the whole compatibility matrix needs."""


def _run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if done.returncode:
        raise InstallError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout[-4000:]}", done.returncode)


def _conda(folder, packages):
    if not shutil.which("micromamba"):
        raise InstallError(f"{folder.name} comes from conda-forge and needs micromamba, which is not on PATH.")
    _run("micromamba", "create", "-y", "-p", folder, "--override-channels", "-c", "conda-forge", *packages)


def _venv(folder, packages):
    _run(sys.executable, "-m", "venv", "--without-pip", folder)
    _run(sys.executable, "-m", "uv", "pip", "install", "--python", folder, *packages)


def _model(model, stem, precision, folder, packages):
    weights = folder / model.split("/")[1]
    with tempfile.TemporaryDirectory() as tools:
        _venv(Path(tools), packages)
        try:
            _run(f"{tools}/bin/python", APPS / "download_model.py", model, weights)
        except InstallError as error:
            if error.exit_code != os.EX_UNAVAILABLE:
                raise
            folder.mkdir(exist_ok=True)
            (folder / _REFUSED).touch()
            return
        _run(f"{tools}/bin/python", APPS / "hf_to_gguf.py", weights, folder / f"{stem}-{precision}.gguf", precision)


def _torch(folder, package):
    # Unlike uv, pip follows the machine's own settings, which may offer a CPU build of PyTorch at a tenth of the size.
    _run(sys.executable, "-m", "venv", "--without-pip", folder)
    _run(sys.executable, "-m", "pip", "--python", folder, "install", "--no-compile", package)


def _whisper(folder, packages):
    _torch(folder, packages[0])
    _venv(folder, packages)
    _run(folder / "bin/python", APPS / "download_model.py", WHISPER, folder / "whisper-tiny")


def _dynamo(folder, packages):
    # Dynamo's own packages, which come first, would bring in CUDA's. The mocker needs only the others.
    _venv(folder, packages[3:])
    _run(sys.executable, "-m", "uv", "pip", "install", "--python", folder, "--no-deps", "--no-build", *packages[:3])


_DYNAMO = (
    # Other builds of aisimulate describe an engine differently.
    *("ai-dynamo==1.6.1", "ai-dynamo-runtime==1.6.1", "aisimulate==0.13.0.dev202610130000000070"),
    *("pydantic<=2.13.5", "uvloop", "aiohttp", "msgspec", "prometheus-client", "pyzmq", "numpy", "pyyaml", "pandas"),
    *("scipy", "pyarrow", "tqdm", "jinja2", "psutil", "munch", "packaging", "ijson", "zstandard", "setproctitle"),
    *("requests", "orjson", "fastapi", "uvicorn"),
)


def _front_ends(folder, packages):
    _torch(folder, packages[0])
    _venv(folder, ("--no-deps", *packages[1:]))


def _npm(folder, packages):
    if not shutil.which("npm"):
        raise InstallError(f"{folder.name} needs Node.js 20 or newer and npm, which is not on PATH.")
    _run("npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", *packages)


def _requirements(path):
    return tuple(line for line in path.read_text().splitlines() if not line.startswith("#"))


_CONVERTER = ("huggingface_hub", "gguf", "numpy")

RECIPES = {
    "smollm2": Recipe(partial(_model, MODEL, "smollm2-135m", "f16"), _CONVERTER),
    "smollm2-f32": Recipe(partial(_model, MODEL, "smollm2-135m", "f32"), _CONVERTER),
    "granite": Recipe(partial(_model, GRANITE, "granite-350m", "q8"), _CONVERTER),
    "llamacpp-b9222": Recipe(_conda, ("llama.cpp=9222=cpu*",), needs=("smollm2-f32",)),
    "llamacpp-b6191": Recipe(_conda, ("llama.cpp=6191=cpu*",), needs=("smollm2-f32",)),
    # KServe 0.13 imports pkg_resources, which later releases of setuptools dropped.
    "kserve-0.13.0rc0": Recipe(_venv, ("kserve==0.13.0rc0", "setuptools==75.8.0")),
    "kserve-0.13.0": Recipe(_venv, ("kserve==0.13.0", "setuptools==75.8.0")),
    "kserve-0.21.0": Recipe(_venv, ("kserve==0.21.0",)),
    "ollama": Recipe(_conda, ("ollama=0.24.0=cpu*",), needs=("smollm2-f32",)),
    "triton": Recipe(_venv, ("nvidia-pytriton==0.7.0",)),
    "mlflow": Recipe(_venv, ("mlflow==3.18.2",)),
    "whisper": Recipe(
        _whisper, ("torch==2.13.0", "transformers[serving]==5.27.1", "requests", "librosa", "python-multipart")
    ),
    "litellm-1.108.22": Recipe(_venv, ("litellm[proxy]==1.108.22",)),
    "litellm-1.90.3": Recipe(_venv, ("litellm[proxy]==1.90.3",), by_default=False),
    "dynamo": Recipe(_dynamo, _DYNAMO, needs=("smollm2-f32",)),
    # The scripted models borrow their vocabularies from SmolLM2 and, for gpt-oss, from LiteLLM's copy of tiktoken's.
    "front-ends": Recipe(
        _front_ends,
        ("torch==2.13.0", *_requirements(FRONT_ENDS / "requirements.txt")),
        needs=("smollm2-f32", "litellm-1.108.22"),
    ),
    "python-clients": Recipe(
        _venv,
        (
            *("openai==3.76.1", "anthropic==2.25.0", "openai-agents==0.30.0", "langchain-openai==1.8.11"),
            "pydantic-ai-slim[openai,anthropic]==2.85.0",
        ),
    ),
    "vercel-ai": Recipe(
        _npm,
        (
            *("ai@6.0.347", "@ai-sdk/openai-compatible@2.0.92", "@ai-sdk/openai@3.0.141"),
            *("@ai-sdk/anthropic@3.0.146", "zod@4"),
        ),
    ),
    "nginx": Recipe(_conda, ("nginx",)),
    "grpcurl": Recipe(_conda, ("grpcurl",)),
}


def home():
    return Path(os.environ.get("INFERCHECK_SERVERS") or "~/.cache/infercheck-servers").expanduser().resolve()


def _receipt(name):
    """Written last and naming the packages, so that an interrupted or outdated install is done again."""
    return home() / name / ".installed", " ".join(RECIPES[name].packages)


def _is_installed(name):
    path, text = _receipt(name)
    return path.exists() and path.read_text() == text and not _was_refused(name)


def _was_refused(name):
    return (home() / name / _REFUSED).exists()


def installed(name):
    """The folder that holds `name`."""
    if _was_refused(name):
        raise ModelRefusedError(f"The hub refused this model. To try again, run: python -m tests.real.install {name}")
    if not _is_installed(name):
        raise InstallError(f"{name} is not installed in {home()}. Run: python -m tests.real.install {name}")
    return home() / name


def gguf(precision="f32"):
    """The model's file. F32 is the default because a CPU without F16 arithmetic runs it several times faster."""
    return installed("smollm2" if precision == "f16" else "smollm2-f32") / f"smollm2-135m-{precision}.gguf"


def granite_gguf():
    return installed("granite") / "granite-350m-q8.gguf"


def install(name):
    recipe = RECIPES[name]
    for needed in recipe.needs:
        install(needed)
    home().mkdir(parents=True, exist_ok=True)
    with (home() / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_installed(name):
            shutil.rmtree(home() / name, ignore_errors=True)
            recipe.build(home() / name, recipe.packages)
            path, text = _receipt(name)
            path.write_text(text)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.real.install", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(RECIPES)}")
    parser.add_argument("--all", action="store_true", help="also the older versions that only `make matrix` runs")
    options = parser.parse_args()
    names = options.names or [name for name, recipe in RECIPES.items() if recipe.by_default or options.all]
    if unknown := [name for name in names if name not in RECIPES]:
        parser.error(f"no such server: {', '.join(unknown)}. Choose from {', '.join(RECIPES)}")
    for name in names:
        started = time.monotonic()
        try:
            install(name)
            installed(name)
        except ModelRefusedError as error:
            print(f"{name}: NOT INSTALLED, so its tests will be skipped. {error}", flush=True)
        except InstallError as error:
            sys.exit(str(error))
        else:
            print(f"{name}: ready after {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
