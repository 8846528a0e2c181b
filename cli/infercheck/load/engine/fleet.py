"""Starts the engine's processes and talks to them, from the command's process."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Self

from msgspec.structs import replace

from infercheck.errors import CouldNotTell
from infercheck.load.engine import messages
from infercheck.load.engine.messages import Listening, Lost, Order, Report, Setup

EVERY_ADDRESS = {"*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}
"""The ways to listen on all interfaces, and where local workers then connect."""

_GRACE_S = 2.0


class Child:
    """It has a process group of its own, so a Ctrl-C reaches only us. It ends when its pipe closes, however we end."""

    def __init__(self) -> None:
        # -P: a file in the user's folder must not shadow a module.
        command = [sys.executable, "-P", "-m", "infercheck.load.engine"]
        environment = os.environ | {"GEVENT_TRACK_GREENLET_TREE": "0"}
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, process_group=0
            )
        except OSError as error:
            raise CouldNotTell(f"cannot start a load process: {error.strerror}") from error

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def send(self, order: Order) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):  # Its end is noticed by whoever listens.
            messages.write_frame(self._process.stdin, messages.encode(order))

    def listen(self, reports: SimpleQueue[bytes]) -> None:
        """Queues its reports, and empty bytes once it has ended."""

        def read() -> None:
            assert self._process.stdout is not None
            with self._process.stdout as pipe:
                for payload in messages.read_frames(pipe):
                    reports.put(payload)
            reports.put(b"")

        threading.Thread(target=read, daemon=True).start()

    def dismiss(self) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.close()

    def end(self, grace_s: float = _GRACE_S) -> None:
        self.dismiss()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_s)
        finally:
            self._process.kill()
            self._process.wait()


class Fleet:
    """One process if one worker will do; otherwise Locust's master and its workers."""

    def __init__(self, local: int, remote: int = 0) -> None:
        raise_file_limit()
        self.size, self.remote = local + remote, remote
        self._alone = local == 1 and not remote
        self._reports: SimpleQueue[bytes] = SimpleQueue()
        self._setup: Setup | None = None
        self._leader = Child()
        self._leader.listen(self._reports)
        self._workers = [] if self._alone else [Child() for _ in range(local)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss()
        for child in (*self._workers, self._leader):
            # Only the master has anything left to do: telling remote workers.
            child.end(_GRACE_S if self.remote and child is self._leader else 0)

    def dismiss(self) -> None:
        for child in (self._leader, *self._workers):
            child.dismiss()

    def set_up(self, setup: Setup) -> None:
        self._setup = replace(setup, role="alone" if self._alone else "master", workers=self.size)
        self._leader.send(self._setup)

    def send(self, order: Order) -> None:
        self._leader.send(order)

    def receive(self, timeout_s: float) -> Report | None:
        try:
            payload = self._reports.get(timeout=timeout_s)
        except Empty:
            return None
        if not payload:
            return Lost(None, "a load process on this machine")
        report: Report = messages.decode_report(payload)
        if isinstance(report, Listening) and report.port and self._setup:
            host = EVERY_ADDRESS.get(self._setup.host, self._setup.host)
            for worker in self._workers:
                worker.send(replace(self._setup, role="worker", host=host, port=report.port))
        return report

    @property
    def lacks_a_child(self) -> bool:
        return any(child.has_ended for child in self._workers)


def raise_file_limit() -> None:
    """Children inherit it. Each request in flight needs one file."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # macOS reports no hard limit, yet refuses more than this.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10240) if hard == resource.RLIM_INFINITY else hard, hard))
