"""Runs a server as a process group of its own, and leaves nothing of it behind."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

STARTUP_S = 150
SHUTDOWN_S = 15


class StartError(Exception):
    pass


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def accepts(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


def bare_env(home):
    """An environment with none of the user's keys, proxies or settings."""
    return {"HOME": str(home), "PATH": os.defpath, "LANG": "C.UTF-8", "DO_NOT_TRACK": "1"}


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory(prefix="infercheck-") as folder:
        yield Path(folder)


@contextmanager
def running(command, folder, ready, env=None, startup_s=STARTUP_S, *, inherit_env=True):
    """Yields the path of the server's log once `ready()` is true; raises StartError with that log if it never is."""
    command = [str(word) for word in command]
    log = folder / "server.log"
    base_env = os.environ if inherit_env else bare_env(folder)
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**base_env, "PYTHONUNBUFFERED": "1", "TMPDIR": str(folder), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        if problem := _await_ready(process, ready, startup_s):
            raise StartError(f"`{' '.join(command)}` {problem}. Its log:\n{log.read_text(errors='replace')[-8000:]}")
        yield log
    finally:
        _stop(process)


def _await_ready(process, ready, startup_s):
    deadline = time.monotonic() + startup_s
    while process.poll() is None:
        if ready():
            return None
        if time.monotonic() > deadline:
            return f"was not ready after {startup_s} s"
        time.sleep(0.1)
    return f"exited with status {process.returncode}"


def _stop(process):
    # The parent is asked first, because Triton and Ollama clean up after children that they stop themselves.
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(SHUTDOWN_S)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
