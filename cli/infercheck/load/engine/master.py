"""Uses Locust's master as a relay: it passes commands to every worker, and their reports to the main process."""

import time
from collections.abc import Callable
from typing import Any

import gevent
from gevent.queue import Queue
from locust.env import Environment
from locust.runners import STATE_MISSING, STATE_RUNNING, MasterRunner, WorkerRunner
from locust.stats import RequestStats

from infercheck.load.engine.messages import Begin, Joined, Lost, decode_command, encode

COMMAND, REPORT = "infercheck-order", "infercheck-report"

_LONGEST_SILENCE_S = 5.0
"""A worker that is silent this long during the stages is lost. Before them, Locust's own timeout applies."""


class Master:
    def __init__(self, runner: MasterRunner, workers: int, report: Callable[[bytes], None]) -> None:
        self._runner, self._workers, self._report = runner, workers, report
        self._worker_numbers: dict[str, int] = {}
        self._running_since: float | None = None
        self._heard: dict[str, float] = {}
        runner.register_message(REPORT, self._relay)
        runner.environment.events.heartbeat_sent.add_listener(self._hear)  # type: ignore[no-untyped-call]
        gevent.spawn(self._watch)

    def handle(self, payload: bytes) -> None:
        if self._running_since is None and isinstance(decode_command(payload), Begin):
            self._running_since = time.monotonic()
            self._runner.update_state(STATE_RUNNING)
        for name, number in self._worker_numbers.items():
            self._runner.send_message(COMMAND, {"order": payload, "worker": number, "workers": self._workers}, name)

    def dismiss(self) -> None:
        self._runner.send_message("quit")
        gevent.sleep(0.1)

    def _relay(self, msg: Any, **_: Any) -> None:
        if msg.node_id in self._worker_numbers:
            self._hear(msg.node_id)
            self._report(msg.data)

    def _hear(self, client_id: str, **_: Any) -> None:
        self._heard[client_id] = time.monotonic()

    def _watch(self) -> None:
        joined = 0
        while joined < self._workers:
            gevent.sleep(0.02)
            present = [client.id for client in self._runner.clients.all if client.state != STATE_MISSING]
            self._worker_numbers = {name: number for number, name in enumerate(present[: self._workers])}
            if joined != (joined := len(self._worker_numbers)):
                self._report(encode(Joined(joined)))
        while True:
            gevent.sleep(0.25)
            for name in [name for name in self._worker_numbers if self._is_lost(name)]:
                self._report(encode(Lost(self._worker_numbers.pop(name), name.rpartition("_")[0])))

    def _is_lost(self, name: str) -> bool:
        since = self._running_since and max(self._running_since, self._heard.get(name, 0))
        return name not in self._runner.clients or bool(since and time.monotonic() - since > _LONGEST_SILENCE_S)


class QueuingWorkerRunner(WorkerRunner):
    """The worker's end. Locust joins inside its constructor, and drops a command that comes before its listener."""

    def __init__(self, environment: Environment, host: str, port: int) -> None:
        self.commands = Queue()
        environment.stats = RequestStats(use_response_times_cache=False)  # Only the master shows percentiles.
        super().__init__(environment, host, port)

    def connect_to_master(self) -> None:
        if COMMAND not in self.custom_messages:  # Each retry comes here again.
            self.register_message(COMMAND, lambda msg, **_: self.commands.put(msg.data))
        super().connect_to_master()  # type: ignore[no-untyped-call]
