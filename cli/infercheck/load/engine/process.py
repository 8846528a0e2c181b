"""Wires a child process to its parent and to one of Locust's three runners."""

import gc
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from contextvars import copy_context
from traceback import format_exception
from typing import IO, Any, NoReturn

import gevent
from gevent.fileobject import FileObject
from gevent.queue import Queue
from locust.env import Environment
from locust.exception import RPCError
from locust.runners import MASTER_HEARTBEAT_TIMEOUT
from msgspec.structs import replace

from infercheck.errors import CouldNotTell, InputError
from infercheck.load.engine import link, messages
from infercheck.load.engine.master import REPORT, Master, QueuingWorkerRunner
from infercheck.load.engine.messages import Dismissed, Failed, Joined, Listening, ProcessConfig, Report
from infercheck.load.engine.shared_key import KEY_FRAME, ParentsKey
from infercheck.load.engine.users import ClosedLoopUser, Dispatcher
from infercheck.load.engine.worker import Worker, failure
from infercheck.results.redaction import redact, secret_scope

_MOST_USUAL_FILES = 1 << 15


class _Parent:
    def __init__(self) -> None:
        self.key = ParentsKey(self.report)
        self.commands = self._read(FileObject(sys.stdin.fileno(), "rb"))
        self._pipe = FileObject(os.dup(1), "wb")
        os.dup2(2, 1)  # A library that prints must not corrupt the frames.
        self._unsent = Queue()
        self._writer = gevent.spawn(self._write)

    def report(self, report: Report | bytes) -> None:
        self._unsent.put(report if isinstance(report, bytes) else messages.encode(report))

    def leave(self) -> NoReturn:
        self._unsent.put(StopIteration)
        self._writer.join(timeout=1)
        os._exit(0)

    def _read(self, pipe: IO[bytes]) -> Iterator[bytes]:
        for payload in messages.read_frames(pipe):
            if payload.startswith(KEY_FRAME):
                self.key.take(payload)
            else:
                yield payload

    def _write(self) -> None:
        with suppress(OSError):
            for payload in self._unsent:
                messages.write_frame(self._pipe, payload)


def main() -> NoReturn:
    logging.disable()
    _make_room_for_files()
    gevent.get_hub().print_exception = _print_exception
    # A collection stalls every stream: keep what is loaded out of it.
    gc.freeze()
    gc.enable()
    # A new greenlet starts with an empty context, in which it would not know the secrets.
    gevent.Greenlet.add_spawn_callback(_inherit_context)
    with secret_scope():
        _serve(_Parent())


def _make_room_for_files() -> None:
    """Each request in flight needs an open file."""
    with suppress(ImportError, ValueError, OSError):
        import fcntl
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # macOS reports no hard limit, yet refuses more than this.
        limit = max(soft, 10240) if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
        # Linux doubles the table of files as it fills, and once there are threads, each doubling is a pause of 20 ms.
        os.close(fcntl.fcntl(0, fcntl.F_DUPFD, min(limit, _MOST_USUAL_FILES) - 1))


def _print_exception(_context: object, kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    """Replaces gevent's report of a greenlet that died, which would not remove secrets."""
    sys.stderr.write(redact("".join(format_exception(kind, error, traceback))))


def _inherit_context(greenlet: Any) -> None:
    greenlet.gr_context = copy_context()


def _serve(parent: _Parent) -> NoReturn:
    try:
        if first := next(parent.commands, None):
            config = messages.decode_command(first)
            assert isinstance(config, ProcessConfig)
            if parent.key.value:
                config.connection = replace(config.connection, changing_key=parent.key)
            {"alone": _run_alone, "master": _run_master, "worker": _run_worker}[config.role](config, parent)
    except Exception as error:
        parent.report(failure(error))
    parent.leave()


def _environment() -> Environment:
    # We start the users ourselves, but Locust counts and stops only those of the classes that it was told of.
    return Environment(user_classes=[ClosedLoopUser, Dispatcher])


def _run_alone(config: ProcessConfig, parent: _Parent) -> None:
    environment = _environment()
    worker = Worker(environment.create_local_runner(), config, parent.report)
    parent.report(Listening(None, _serve_page(environment, config.web_port)))
    parent.report(Joined(1))
    for payload in parent.commands:
        worker.handle(messages.decode_command(payload))


def _run_master(config: ProcessConfig, parent: _Parent) -> None:
    environment = _environment()
    link.secure_master(config.secret)
    try:
        runner = environment.create_master_runner(config.host, config.port)
    except (SystemExit, RPCError):
        message = f"cannot listen for workers on {config.host}:{config.port}"
        raise InputError(message, "Give a free port on one of this machine's addresses with --bind.") from None
    link.require_secured(runner.server)
    parent.report(Listening(runner.server.port, _serve_page(environment, config.web_port)))
    master = Master(runner, config.workers, parent.report)
    for payload in parent.commands:
        master.handle(payload)
    master.dismiss()


def _run_worker(config: ProcessConfig, parent: _Parent) -> None:
    environment = _environment()
    orphaned = gevent.spawn(list, parent.commands)
    serving = gevent.spawn(_serve_master, environment, config, parent)
    gevent.wait([orphaned, serving], count=1)
    if environment.runner and not serving.ready():
        environment.events.quitting.fire(environment=environment)  # type: ignore[no-untyped-call]
        gevent.sleep(0.05)


def _serve_master(environment: Environment, config: ProcessConfig, parent: _Parent) -> None:
    address = f"{config.host}:{config.port}"

    def leave_refused() -> None:
        hint = "Give both the same INFERCHECK_WORKER_SECRET, and the same release of infercheck."
        parent.report(Failed(f"the master at {address} does not share this worker's secret", hint, input_at_fault=True))
        parent.leave()

    link.secure_worker(config.secret, (config.host, config.port), leave_refused)
    try:
        environment.runner = runner = QueuingWorkerRunner(environment, config.host, config.port)
    except Exception:
        parent.report(failure(CouldNotTell(f"no master answers at {address}", "Start `load` with --expect-workers.")))
        return
    link.require_secured(runner.client)

    def report(what: Report) -> None:
        runner.send_message(REPORT, messages.encode(what))  # type: ignore[arg-type]
        if isinstance(what, Failed):
            parent.report(what)

    def obey(worker: Worker) -> None:
        for sent in runner.commands:
            worker.handle(messages.decode_command(sent["order"]), sent["worker"], sent["workers"])

    runner.greenlet.spawn(obey, Worker(runner, config, report))
    parent.report(Joined(1))
    runner.greenlet.join()
    silent_s = time.time() - (runner.last_heartbeat_timestamp or time.time())
    parent.report(Failed(f"lost the master at {address}") if silent_s > MASTER_HEARTBEAT_TIMEOUT else Dismissed())


def _serve_page(environment: Environment, port: int | None) -> int | None:
    if port is None:
        return None
    del sys.modules["locust.web"]
    from flask import request
    from gevent.pywsgi import WSGIServer
    from locust.web import WebUI

    environment.web_ui = WebUI(environment, "127.0.0.1", port, delayed_start=True)
    page = environment.web_ui.app
    assert page is not None

    @page.before_request
    def only_watch() -> tuple[dict[str, Any], int] | None:
        if request.method == "GET":
            return None
        return {"success": False, "message": "The scenario steers this run. Press Ctrl-C to stop it."}, 403

    server = WSGIServer(("127.0.0.1", port), page, log=None)
    try:
        server.start()
    except OSError as error:
        message = f"cannot serve the live page on port {port}: {os.strerror(error.errno or 0)}"
        raise InputError(message, "Name another with --web-port.") from None
    return int(server.server_port)
