"""NVIDIA Dynamo's mocker behind Dynamo's real front end: Llama-3.1-8B on an H100, simulated from measured kernels.

The mocker listens on every address whatever it is told, so it runs in a network namespace that has only loopback.
Its clients must run there too: start them with `Dynamo.inside`, or use `Dynamo.infercheck`.

To keep one up by hand: `python -m tests.real.dynamo [--seconds N] [--workers N] [--router MODE] [-- MOCKER_FLAG...]`.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.real.install import MODEL, installed
from tests.real.isolation import loopback_only
from tests.real.process import running, scratch_folder

URL = "http://127.0.0.1:8000"
WORKER_METRICS_URL = "http://127.0.0.1:8081/metrics"
_TIMING = {"model": "meta-llama/Meta-Llama-3.1-8B", "system": "h100_sxm", "backend": "vllm"}
_SETTINGS = {
    "DYN_DISCOVERY_BACKEND": "file",
    "DYN_EVENT_PLANE": "zmq",
    "DYN_LOG": "error",
    **dict.fromkeys(
        ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST", "DYN_SYSTEM_HOST"), "127.0.0.1"
    ),
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OTEL_EXPORT_ENABLED": "false",
}
_READ = "import sys, urllib.request; sys.stdout.buffer.write(urllib.request.urlopen(sys.argv[1], timeout=5).read())"


@dataclass(frozen=True)
class Dynamo:
    """Serves the model `sim` at `URL`."""

    inside: tuple[str, ...]
    """Goes before a command to run it in the server's namespace, with an empty environment."""

    def infercheck(self, *words):
        """The exit code and the result."""
        command = [*self.inside, sys.executable, "-m", "infercheck", *map(str, words), "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    def page(self, url):
        """Empty if it cannot be read."""
        return subprocess.run([*self.inside, sys.executable, "-c", _READ, url], capture_output=True, text=True).stdout


@contextmanager
def dynamo(*flags, workers=1, router="round-robin"):
    """`flags` are the mocker's, such as `--max-num-seqs 4`, `--num-gpu-blocks-override 512` (of 16 tokens each) or
    `--speedup-ratio 0.5`."""
    python, tokenizer = installed("dynamo") / "bin/python", installed("smollm2-f32") / Path(MODEL).name
    with loopback_only() as inside, scratch_folder() as front_folder, scratch_folder() as mocker_folder:
        server = Dynamo(inside)
        settings = [*inside, f"DYN_FILE_KV={front_folder}/state", *(f"{k}={v}" for k, v in _SETTINGS.items())]
        front_end = [*settings, python, "-m", "dynamo.frontend", "--http-host", "127.0.0.1", "--http-port", 8000]
        front_end += ["--router-mode", router, "--enable-anthropic-api"]
        mocker = [*settings, *["DYN_SYSTEM_PORT=8081"] * (workers == 1), python, "-m", "dynamo.mocker"]
        mocker += ["--model-path", tokenizer, "--model-name", "sim", "--num-workers", workers, "--max-model-len", 8192]
        mocker += ["--block-size", 16, "--kv-bytes-per-token", 131072, "--ais-perf-config", json.dumps(_TIMING), *flags]

        def is_ready():
            time.sleep(1)
            has_workers = server.page(f"{URL}/health").count('"endpoint":"generate"') == workers
            return has_workers and '"sim"' in server.page(f"{URL}/v1/models")

        with running(front_end, front_folder, lambda: True), running(mocker, mocker_folder, is_ready):
            yield server


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.real.dynamo", description="Serve Dynamo's mocker.")
    parser.add_argument("--seconds", type=float, default=600, help="stop after this long (default: 600)")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--router", default="round-robin", help="round-robin (the default) or kv")
    parser.add_argument("flags", nargs="*", help="passed on to the mocker")
    options = parser.parse_args()
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, signal.default_int_handler)
    with suppress(KeyboardInterrupt), dynamo(*options.flags, workers=options.workers, router=options.router) as server:
        print(f"url={URL}\ninside={shlex.join(server.inside)}\npid={os.getpid()}", flush=True)
        time.sleep(options.seconds)


if __name__ == "__main__":
    main()
