"""Starts the load processes, waits for them to join, and exchanges messages with them."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from infercheck.errors import CouldNotTell
from infercheck.load.engine import messages
from infercheck.load.engine.messages import (
    Batch,
    Command,
    Done,
    Failed,
    Job,
    Joined,
    Listening,
    Lost,
    ProcessConfig,
    Ready,
    Report,
)
from infercheck.load.engine.shared_key import KEY_FRAME, update_frame
from infercheck.results.events import Announcement, Listener, Status
from infercheck.results.redaction import redacting_logger
from infercheck.threads import Background

if TYPE_CHECKING:
    from infercheck.transport.renewed_key import RenewedKey

EVERY_ADDRESS = {"*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}
"""Each wildcard address, and the address at which local workers then reach the master."""

_GRACE_S = 2.0


_log = redacting_logger(__name__)


class Child:
    """A load process. It has its own process group, so Ctrl-C does not reach it, and it ends when its pipe closes."""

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
        self._writing = threading.RLock()
        self._key: RenewedKey | None = None

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def send(self, command: Command) -> None:
        if isinstance(command, ProcessConfig) and (key := command.connection.changing_key):
            self._key = key
            key.on_change(self._send_key)
            self._send_key()
            command = replace(command, connection=replace(command.connection, changing_key=None))
        self._write(messages.encode(command))

    def _send_key(self, refused: str | None = None) -> None:
        assert self._key is not None
        if refused:
            self._key.replace_refused(refused)
        # Without the lock, an older key could overtake a newer one.
        with self._writing:
            self._write(update_frame(self._key, is_answer=refused is not None))

    def _write(self, payload: bytes) -> None:
        assert self._process.stdin is not None
        with self._writing, suppress(OSError, ValueError):  # Its end is noticed by whoever listens.
            messages.write_frame(self._process.stdin, payload)

    def listen(self, reports: SimpleQueue[bytes]) -> None:
        """Queues its reports, and empty bytes once it has ended."""

        def read() -> None:
            assert self._process.stdout is not None
            with self._process.stdout as pipe:
                for payload in messages.read_frames(pipe):
                    if payload.startswith(KEY_FRAME):
                        Background(partial(self._send_key, payload.removeprefix(KEY_FRAME).decode()))
                    else:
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


class WorkerPool:
    """One process if one worker will do; otherwise Locust's master and its workers."""

    def __init__(self, local: int, remote: int = 0) -> None:
        self.size, self.remote = local + remote, remote
        self._alone = local == 1 and not remote
        self._reports: SimpleQueue[bytes] = SimpleQueue()
        self._config: ProcessConfig | None = None
        self._leader = Child()
        self._leader.listen(self._reports)
        self._workers = [] if self._alone else [Child() for _ in range(local)]
        for worker in self._workers:
            # Their reports come through the master. Only their requests for a new key come this way.
            worker.listen(SimpleQueue())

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

    def configure(self, config: ProcessConfig) -> None:
        self._config = replace(config, role="alone" if self._alone else "master", workers=self.size)
        self._leader.send(self._config)

    def send(self, command: Command) -> None:
        self._leader.send(command)

    def receive(self, timeout_s: float) -> Report | None:
        try:
            payload = self._reports.get(timeout=timeout_s)
        except Empty:
            return None
        if not payload:
            return Lost(None, "a load process on this machine")
        report = read_report(payload)
        if isinstance(report, Listening) and report.port and self._config:
            host = EVERY_ADDRESS.get(self._config.host, self._config.host)
            for worker in self._workers:
                worker.send(replace(self._config, role="worker", host=host, port=report.port))
        return report

    @property
    def lacks_a_child(self) -> bool:
        return any(child.has_ended for child in self._workers)


def read_report(payload: bytes) -> Report:
    """Decodes a child's report, and logs it."""
    report: Report = messages.decode_report(payload)
    if isinstance(report, Failed):
        _log.debug("a worker failed: %s\n%s", report.message, report.traceback)
    elif not isinstance(report, Batch | Done):
        _log.debug("from the workers: %s", report)
    return report


def wait_for_workers(pool: WorkerPool, config: ProcessConfig, emit: Listener) -> None:
    joined = 0
    port: int | None = None
    while joined < pool.size:
        match _next_report(pool):
            case Listening(port=port, web_port=web_port):
                if pool.remote:
                    host = socket.gethostname() if config.host in EVERY_ADDRESS else config.host
                    emit(Announcement(f"Workers that share the secret join with: infercheck worker {host}:{port}"))
                if web_port:
                    emit(Announcement(f"Live page: http://127.0.0.1:{web_port}"))
            case Joined(count=count):
                joined = count
        if pool.remote and port and joined < pool.size:
            emit(Status(f"Waiting for workers: {joined} of {pool.size}"))


def send_job(pool: WorkerPool, job: Job) -> None:
    pool.send(job)
    ready = 0
    while ready < pool.size:
        ready += isinstance(_next_report(pool), Ready)


def _next_report(pool: WorkerPool) -> Report | None:
    report = pool.receive(0.5)
    if isinstance(report, Failed):
        raise report.error()
    if isinstance(report, Lost) or (report is None and pool.lacks_a_child):
        raise CouldNotTell("a worker was lost before the first stage")
    return report
