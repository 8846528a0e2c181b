"""Carries out commands, whether they come down a pipe or from Locust's master."""

import gc
from collections.abc import Callable
from traceback import format_exception

import gevent
from locust.runners import STATE_RUNNING, Runner

from infercheck.errors import InfercheckError, InputError
from infercheck.load.engine.messages import (
    Batch,
    Begin,
    Command,
    Connect,
    Done,
    Failed,
    Job,
    ProcessConfig,
    Ready,
    Report,
    Stop,
)
from infercheck.load.engine.stage import StageExecutor
from infercheck.load.engine.users import start_users
from infercheck.load.engine.worker_setup import WorkerSetup
from infercheck.results.redaction import redact

_BATCH_INTERVAL_S = 0.05
"""Batches are small because the main process may share this core while it aggregates one."""


class Worker:
    def __init__(self, runner: Runner, config: ProcessConfig, report: Callable[[Report], None]) -> None:
        self._runner, self._config, self._report = runner, config, report
        self._worker_setup: WorkerSetup | None = None
        self._stage: StageExecutor | None = None

    def handle(self, command: Command, worker: int = 0, workers: int = 1) -> None:
        try:
            if isinstance(command, Job):
                self._worker_setup = WorkerSetup(command, self._config)
                gc.freeze()
                self._report(Ready(worker))
            elif isinstance(command, Connect) and self._worker_setup:
                self._worker_setup.open_connections(len(range(worker, command.users, workers)))
                self._report(Ready(worker))
            elif isinstance(command, Begin) and self._worker_setup:
                self._stage = StageExecutor(command.plan, self._worker_setup, self._runner, worker, workers)
                self._runner.greenlet.spawn(self._run, self._stage)
            elif isinstance(command, Stop) and self._stage:
                self._stage.stop(command.drain_s)
        except Exception as error:
            self._report(failure(error))

    def _run(self, stage: StageExecutor) -> None:
        self._runner.update_state(STATE_RUNNING)
        self._runner.greenlet.spawn(stage.guarded, start_users, stage)
        finishing = self._runner.greenlet.spawn(stage.guarded, stage.finish)
        finished = False
        while not finished:
            gevent.wait([finishing], _BATCH_INTERVAL_S)
            stage.guarded(stage.recorder.record_waiting)
            finished, records = finishing.ready(), stage.recorder.take_records()
            self._report(Batch(stage.worker, records, stage.in_flight, stage.content.take_marks(), stage.silent_s))
        if stage.error:
            self._report(failure(stage.error))
        self._report(Done(stage.worker, stage.health))


def failure(error: Exception) -> Failed:
    if isinstance(error, InfercheckError):
        return Failed(redact(error.message), error.hint and redact(error.hint), isinstance(error, InputError))
    return Failed(
        redact(f"a load process failed: {type(error).__name__}: {error}"),
        traceback=redact("".join(format_exception(error))),
    )
