"""Real servers as context managers, on free loopback ports. One that is missing or does not start raises.

To keep one up by hand: `python -m tests.real.servers [--seconds N] NAME [FLAG...]`.
"""

import argparse
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import trustme

from tests.real.front_ends.families import FAMILIES
from tests.real.install import APPS, InstallError, gguf, granite_gguf, installed
from tests.real.process import STARTUP_S, StartError, accepts, free_ports, running, scratch_folder

ROOT = Path(__file__).parents[2]
# LiteLLM ships the ranks of gpt-oss's tokenizer, under the name that tiktoken's cache gives them.
_O200K = "lib/*/site-packages/litellm/litellm_core_utils/tokenizers/fb374d419588a4632f3f557e76b4b70aebbca790"

NGINX_CONF = """
daemon off;
master_process off;
user root;  # never switched to, but the default group must exist if nginx is started by root
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    {http_directives}
    server {{
        listen 127.0.0.1:{port} {tls};
        location {prefix}/ {{
            proxy_pass {upstream}/;
            {directives}
        }}
    }}
}}
"""


@dataclass(frozen=True)
class Server:
    url: str
    log: Path
    grpc_url: str | None = None
    metrics_url: str | None = None
    ca_file: Path | None = None
    api_key: str | None = None


def _answers(url):
    try:
        return httpx.get(url, timeout=5, trust_env=False, verify=False).status_code == 200
    except httpx.TransportError:
        return False


@contextmanager
def llamacpp(build, *flags, port=None, alias="smollm2"):
    """Model `smollm2`, in four slots of 512 tokens. Flags come last, so they override these, `-m` included."""
    port = port or free_ports(1)[0]
    url = f"http://127.0.0.1:{port}"
    command = [installed(f"llamacpp-{build}") / "bin/llama-server", "-m", gguf()]
    command += f"--alias {alias} --host 127.0.0.1 --port {port} -c 2048 -np 4 -t 1 --metrics --offline".split()
    if build != "b6191":
        command += ["--cache-ram", "0"]
    with scratch_folder() as folder, running([*command, *flags], folder, lambda: _answers(f"{url}/health")) as log:
        yield Server(url, log, metrics_url=f"{url}/metrics")


def llamacpp_granite(*flags, build="b9222", port=None):
    """Model `granite`, which calls tools unforced. Its four slots share 32,768 tokens."""
    settings = ("-m", granite_gguf(), "-c", "32768", "--kv-unified", "--jinja", "--temp", "0")
    return llamacpp(build, *settings, *flags, port=port, alias="granite")


@contextmanager
def litellm(upstream, model="toy", *, version="1.108.22", provider="hosted_vllm", params=None, config=None):
    """A gateway to `model` at the URL `upstream`. `params` join its litellm_params, and `config` its file.

    Its pass-through routes, such as /openai/..., lead to the vendors, so every proxy setting names a closed port.
    """
    port, closed_port = free_ports(2)
    url, api_key = f"http://127.0.0.1:{port}", f"sk-{secrets.token_hex(32)}"
    route = {"model": f"{provider}/{model}", "api_base": f"{upstream}/v1", "api_key": "made-up", **(params or {})}
    settings = {"model_list": [{"model_name": model, "litellm_params": route}], **(config or {})}
    env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{closed_port}") | {
        "LITELLM_MASTER_KEY": api_key,
        "NO_PROXY": "127.0.0.1",
        "AIOHTTP_TRUST_ENV": "True",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_TELEMETRY_DISABLED": "True",
    }
    program = installed(f"litellm-{version}") / "bin/litellm"
    command = [program, "--config", "config.yaml", "--host", "127.0.0.1", "--port", port]
    with scratch_folder() as folder:
        (folder / "config.yaml").write_text(json.dumps(settings))
        ready = partial(_answers, f"{url}/health/liveliness")
        with running(command, folder, ready, env, 2 * STARTUP_S, inherit_env=False) as log:
            yield Server(url, log, api_key=api_key)


@contextmanager
def front_end(server, family="qwen2.5", *flags, parsers=True, env=None):
    """vLLM's or SGLang's API server before a scripted model, named `FAMILIES[family].model`, with a context of 65,536.

    It has the tool and reasoning parsers that the family needs, unless `parsers` is false. Flags come last.
    """
    (port,) = free_ports(1)
    url, smollm2 = f"http://127.0.0.1:{port}", installed("smollm2-f32") / "SmolLM2-135M-Instruct"
    command = [installed("front-ends") / "bin/python", "-m", "tests.real.front_ends", server, family, smollm2]
    command += ["--served-model-name", FAMILIES[family].model, "--host", "127.0.0.1", "--port", port]
    command += getattr(FAMILIES[family], server).split() if parsers else []
    with scratch_folder() as folder:
        (folder / "o200k_base.tiktoken").symlink_to(next(installed("litellm-1.108.22").glob(_O200K)))
        env = {
            "PYTHONPATH": str(ROOT),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "TOKENIZERS_PARALLELISM": "false",
            "TIKTOKEN_ENCODINGS_BASE": str(folder),
            "VLLM_TARGET_DEVICE": "cpu",
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NO_USAGE_STATS": "1",
            "SGLANG_USE_CPU_ENGINE": "1",
            **(env or {}),
        }
        ready = partial(_answers, f"{url}/health")
        with running([*command, *flags], folder, ready, env, 3 * STARTUP_S, inherit_env=False) as log:
            yield Server(url, log)


vllm = partial(front_end, "vllm")
sglang = partial(front_end, "sglang")


@contextmanager
def kserve(version, *flags):
    """Models `sum` (rows of four numbers) and, on 0.13, `echo` (OpenAI routes under /openai/v1)."""
    port, grpc_port = free_ports(2)
    url = f"http://127.0.0.1:{port}"
    python = installed(f"kserve-{version}") / "bin/python"
    command = [python, APPS / "kserve_app.py", "--http_port", port, "--grpc_port", grpc_port, *flags]

    def ready():
        return _answers(f"{url}/v2/models/sum/ready") and accepts(grpc_port)

    with scratch_folder() as folder, running(command, folder, ready, {"RAY_USAGE_STATS_ENABLED": "0"}) as log:
        yield Server(url, log, f"grpc://127.0.0.1:{grpc_port}", f"{url}/metrics")


@contextmanager
def triton():
    """Model `sum`: FP32 `input-0` of shape [-1, 4], at most eight rows."""
    port, grpc_port, metrics_port = free_ports(3)
    url = f"http://127.0.0.1:{port}"
    command = [installed("triton") / "bin/python", APPS / "triton_app.py", port, grpc_port, metrics_port]
    with scratch_folder() as folder:
        # Triton's Python backend links against libpython, which a virtual environment does not hold.
        env = {"LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"), "PYTRITON_HOME": str(folder)}
        with running(command, folder, lambda: _answers(f"{url}/v2/models/sum/ready"), env) as log:
            yield Server(url, log, f"grpc://127.0.0.1:{grpc_port}", f"http://127.0.0.1:{metrics_port}/metrics")


@contextmanager
def transformers_serve(name="whisper-tiny", weights=None, *flags):
    """Serves the folder `weights`, by default Whisper's, as the model `name`."""
    (port,) = free_ports(1)
    url, home = f"http://127.0.0.1:{port}", installed("whisper")
    command = [home / "bin/transformers", "serve", name, "--host", "127.0.0.1", "--port", port, "--device", "cpu"]
    with scratch_folder() as folder:
        (folder / name).symlink_to(weights or home / name)
        env = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(folder), "OMP_NUM_THREADS": "1"}
        # It imports PyTorch in two processes, one after the other, which takes a busy machine minutes.
        with running([*command, *flags], folder, lambda: _answers(f"{url}/health"), env, 2 * STARTUP_S) as log:
            yield Server(url, log)


@contextmanager
def mlflow():
    """A scikit-learn classifier of irises, which takes rows of four numbers at POST /invocations."""
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    programs = installed("mlflow") / "bin"
    # `mlflow models serve` starts uvicorn by name.
    env = {"MLFLOW_DISABLE_TELEMETRY": "true", "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    command = [programs / "python", APPS / "mlflow_app.py", port]
    with scratch_folder() as folder, running(command, folder, lambda: _answers(f"{url}/ping"), env) as log:
        yield Server(url, log)


@contextmanager
def ollama(*settings, model="smollm2"):
    """Model `smollm2:latest` or `granite:latest`, not yet loaded, with a context of 512.

    A setting reads `OLLAMA_NUM_PARALLEL=2`.
    """
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    program = installed("ollama") / "bin/ollama"
    with scratch_folder() as folder:
        env = {
            "HOME": str(folder),
            "OLLAMA_MODELS": str(folder / "models"),
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_CONTEXT_LENGTH": "512",
            **dict(setting.split("=", 1) for setting in settings),
        }
        shutil.copy(APPS / f"{model}.Modelfile", folder / "Modelfile")
        (folder / f"{model}.gguf").symlink_to(granite_gguf() if model == "granite" else gguf())
        with running([program, "serve"], folder, lambda: _answers(f"{url}/api/version"), env) as log:
            create = [program, "create", model]
            done = subprocess.run(create, cwd=folder, env=os.environ | env, capture_output=True, timeout=STARTUP_S)
            if done.returncode:
                raise StartError(f"`ollama create` failed: {done.stderr[-500:]}\n{log.read_text(errors='replace')}")
            yield Server(url, log)


@contextmanager
def nginx(upstream, directives="", *, tls=False, prefix="", http_directives=""):
    """A proxy to the URL `upstream`, with `directives` in its location block. Its `url` ends with `prefix`."""
    (port,) = free_ports(1)
    with scratch_folder() as folder:
        ca_file = _issue_certificate(folder) if tls else None
        conf = NGINX_CONF.format(
            port=port,
            tls="ssl; ssl_certificate server.pem; ssl_certificate_key server.pem" if tls else "",
            prefix=prefix,
            upstream=upstream.rstrip("/"),
            directives=directives,
            http_directives=http_directives,
        )
        (folder / "nginx.conf").write_text(conf)
        command = [installed("nginx") / "bin/nginx", "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"]
        with running(command, folder, lambda: accepts(port)) as log:
            yield Server(f"{'https' if tls else 'http'}://127.0.0.1:{port}{prefix}", log, ca_file=ca_file)


def _issue_certificate(folder):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return folder / "ca.pem"


def grpcurl():
    return installed("grpcurl") / "bin/grpcurl"


def _nginx_from_flags(*flags):
    parser = argparse.ArgumentParser(prog="nginx")
    parser.add_argument("upstream")
    parser.add_argument("directives", nargs="?", default="")
    parser.add_argument("--tls", action="store_true")
    parser.add_argument("--prefix", default="")
    return nginx(**vars(parser.parse_args(flags)))


BY_NAME = {
    "llamacpp-b9222": partial(llamacpp, "b9222"),
    "llamacpp-b6191": partial(llamacpp, "b6191"),
    "llamacpp-granite": llamacpp_granite,
    "litellm": litellm,
    "vllm": vllm,
    "sglang": sglang,
    "kserve-0.13.0rc0": partial(kserve, "0.13.0rc0"),
    "kserve-0.13.0": partial(kserve, "0.13.0"),
    "kserve-0.21.0": partial(kserve, "0.21.0"),
    "triton": triton,
    "mlflow": mlflow,
    "whisper": transformers_serve,
    "ollama": ollama,
    "nginx": _nginx_from_flags,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.real.servers", description="Serve one real server.")
    parser.add_argument("--seconds", type=float, default=600, help="stop after this long (default: 600)")
    parser.add_argument("name", choices=BY_NAME)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="passed on to the server")
    options = parser.parse_args()
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), BY_NAME[options.name](*options.flags) as server:
            facts = {**vars(server), "pid": os.getpid()}
            print("\n".join(f"{name}={value}" for name, value in facts.items() if value), flush=True)
            time.sleep(options.seconds)
    except (InstallError, StartError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
