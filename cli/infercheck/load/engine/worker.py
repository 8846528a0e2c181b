"""Carries out orders, whether they come down a pipe or from Locust's master."""

import gc
from collections.abc import Callable

import gevent
from locust.runners import STATE_RUNNING, Runner

from infercheck.errors import InfercheckError, InputError
from infercheck.load.engine.assignment import Assignment
from infercheck.load.engine.messages import Batch, Begin, Done, Failed, Job, Order, Ready, Report, Setup, Stop
from infercheck.load.engine.stage import Stage
from infercheck.load.engine.users import start_users
from infercheck.results.redaction import redact

_BATCH_INTERVAL_S = 0.05
"""The parent may share our core, and keeps it for as long as a batch takes to count."""


class Worker:
    def __init__(self, runner: Runner, setup: Setup, report: Callable[[Report], None]) -> None:
        self._runner, self._setup, self._report = runner, setup, report
        self._assignment: Assignment | None = None
        self._stage: Stage | None = None

    def obey(self, order: Order, worker: int = 0, workers: int = 1) -> None:
        try:
            if isinstance(order, Job):
                self._assignment = Assignment(order, self._setup)
                gc.freeze()
                self._report(Ready(worker))
            elif isinstance(order, Begin) and self._assignment:
                self._stage = Stage(order.plan, self._assignment, self._runner, worker, workers)
                self._runner.greenlet.spawn(self._run, self._stage)
            elif isinstance(order, Stop) and self._stage:
                self._stage.stop(order.drain_s)
        except Exception as error:
            self._report(failure(error))

    def _run(self, stage: Stage) -> None:
        self._runner.update_state(STATE_RUNNING)
        self._runner.greenlet.spawn(stage.guarded, start_users, stage)
        finishing = self._runner.greenlet.spawn(stage.guarded, stage.finish)
        finished = False
        while not finished:
            gevent.wait([finishing], _BATCH_INTERVAL_S)
            finished, records, stage.records = finishing.ready(), stage.records, []
            self._report(Batch(stage.worker, records, stage.in_flight))
        if stage.error:
            self._report(failure(stage.error))
        self._report(Done(stage.worker, stage.health))


def failure(error: Exception) -> Failed:
    if isinstance(error, InfercheckError):
        return Failed(redact(error.message), error.hint and redact(error.hint), isinstance(error, InputError))
    return Failed(redact(f"a load process failed: {type(error).__name__}: {error}"))
