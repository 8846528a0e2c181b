"""Has the workers run one stage, and passes their records on."""

import time
from collections import Counter

from infercheck.load.aggregator import RunAggregator
from infercheck.load.engine.messages import (
    LONGEST_CONNECTING_S,
    Batch,
    Begin,
    Connect,
    Done,
    Failed,
    Lost,
    LostKey,
    Ready,
    Report,
    Stop,
    WorkerHealth,
)
from infercheck.load.engine.worker_pool import WorkerPool
from infercheck.load.plan import StagePlan
from infercheck.load.records.format import StageEnd
from infercheck.load.runner.interrupts import Interrupts
from infercheck.load.runner.live_outages import LiveOutageWatch
from infercheck.results.events import Listener, OutageChanged, StageProgress
from infercheck.results.outcomes import Outcome

BRIEF_DRAIN_S = 3.0
"""The drain time after an interrupt, an abort or a lost worker. CI systems kill a job soon after SIGTERM."""

_ABANDONED = (Outcome.TIMEOUT, Outcome.UNFINISHED)
_FEWEST_USERS_TO_CONNECT = 32
_CHECK_INTERVAL_S = 0.5
_REPORT_GRACE_S = 7.0
"""How long past the drain a worker may take to report. Locust's master finds a lost one sooner."""


class StageDriver:
    def __init__(
        self,
        plan: StagePlan,
        pool: WorkerPool,
        aggregator: RunAggregator,
        interrupts: Interrupts,
        outage_timeout_s: float,
    ) -> None:
        self.plan = plan
        self.began = time.monotonic()
        self.healths: list[WorkerHealth] = []
        self.lost: list[str] = []
        self.failure: Failed | None = None
        self.aborted = self.unanswered = False
        """Why sending was stopped: a gate marked `abort`, or a server that answers nothing."""

        self._outage_timeout_s = outage_timeout_s
        self.outages = LiveOutageWatch()
        self.symptom: str | None = None
        """What the server is failing to do, while an outage lasts."""
        self._symptom_seen_s = 0.0
        self.abandoned_requests = False
        self._silent_s: dict[int, float] = {}
        self._pool, self._aggregator, self._interrupts = pool, aggregator, interrupts
        self._in_flight = dict.fromkeys(range(pool.size), 0)
        """Requests in flight, for each worker that has not finished the stage."""
        self._stopped_s: float | None = None
        self._give_up_s = float("inf")
        self._interrupts_obeyed = 0

    def connect(self) -> None:
        """Has the workers shake hands for a closed loop's users, before the stage's clock starts."""
        if not self.plan.users or self.plan.users < _FEWEST_USERS_TO_CONNECT or self.plan.ramp_s:
            return
        self._pool.send(Connect(self.plan.users))
        ready = 0
        while ready < len(self._in_flight) and self._now() < 2 * LONGEST_CONNECTING_S and not self.failure:
            if isinstance(report := self._pool.receive(0.1), Ready):
                ready += 1
            else:
                self._take(report)
        self.began = time.monotonic()

    def run(self, emit: Listener) -> None:
        self._pool.send(Begin(self.plan))
        next_check_s = _CHECK_INTERVAL_S
        while self._in_flight and self._now() < self._give_up_s:
            self._take(self._pool.receive(0.1))
            if self._interrupts.count > self._interrupts_obeyed:
                self._interrupts_obeyed = self._interrupts.count
                self._stop(BRIEF_DRAIN_S if self._interrupts.count == 1 else 0)
            if (overdue_s := self._now() - next_check_s) >= 0:
                next_check_s = self._now() + _CHECK_INTERVAL_S
                self._check_for_stop()
                # After a pause of this process, the workers' latest news is still to be read.
                if overdue_s < _CHECK_INTERVAL_S:
                    self._check_for_outage(emit)
                emit(self._progress())
        self.lost += [f"worker {worker}" for worker in self._in_flight]

    @property
    def lost_key(self) -> LostKey | None:
        lost = (health.lost_key for health in self.healths if health.lost_key)
        return min(lost, key=lambda each: each.refused_s, default=None)

    def end(self) -> StageEnd:
        end = StageEnd(stopped_s=self._stopped_s, server_gone=self.unanswered, lost_workers=len(self.lost))
        if self.lost_key:
            end.stopped_s = min(self.lost_key.refused_s, self._stopped_s or float("inf"))
        if self.healths:
            outputs = sum(health.outputs for health in self.healths)
            end.cpu_share = round(max(health.cpu_share for health in self.healths), 3)
            end.loop_delay_p99_ms = max(_p99(health.loop_delays_ms) for health in self.healths)
            end.merged_read_share = sum(each.merged_outputs for each in self.healths) / outputs if outputs else None
            end.pauses = [pause for health in self.healths for pause in health.pauses]
            end.timestamps = "kernel" if all(health.kernel_stamps for health in self.healths) else "user-space"
        return end

    def _now(self) -> float:
        return time.monotonic() - self.began

    def _take(self, report: Report | None) -> None:
        match report:
            case Batch(worker=worker, records=records) if worker in self._in_flight:
                self._in_flight[worker] = report.in_flight
                self._silent_s[worker] = report.silent_s
                self.outages.add(records, self._now())
                self.abandoned_requests |= any(record.outcome in _ABANDONED for record in records)
                self._aggregator.add(records)
                for mark in report.content:
                    self._aggregator.take(mark)
            case Done(worker=worker, health=health) if worker in self._in_flight:
                del self._in_flight[worker]
                self.healths.append(health)
                if health.gave_up or health.lost_key:
                    self._stop(BRIEF_DRAIN_S)
            case Lost(worker=worker, name=name):
                self._in_flight = {number: n for number, n in self._in_flight.items() if worker not in (number, None)}
                self.lost.append(name)
                self._stop(BRIEF_DRAIN_S)
            case Failed():
                self.failure = self.failure or report
                self._stop(0)

    def _check_for_stop(self) -> None:
        if self._stopped_s is not None:
            return
        self.aborted = self._aggregator.should_abort(self._now()) is not None
        self.unanswered = self.outages.all_unanswered_for(self._outage_timeout_s)
        if self.aborted or self.unanswered:
            self._stop(BRIEF_DRAIN_S)

    def _check_for_outage(self, emit: Listener) -> None:
        now_s, name, in_flight = self._now(), self.plan.name, sum(self._in_flight.values())
        silent_s = min((self._silent_s[worker] for worker, count in self._in_flight.items() if count), default=0)
        symptom = self.outages.symptom(now_s, in_flight, silent_s)
        if symptom and not self.symptom:
            message = f"{name}: at {now_s:.0f} s, the server is not answering: {symptom}."
            emit(OutageChanged(message, stage=name, elapsed_s=now_s, ongoing=True))
        elif self.symptom and not symptom:
            if not self.outages.has_answered_since(self._symptom_seen_s):
                return
            message = f"{name}: at {now_s:.0f} s, the server is answering again."
            emit(OutageChanged(message, stage=name, elapsed_s=now_s, ongoing=False))
        self.symptom, self._symptom_seen_s = symptom, now_s

    def _stop(self, drain_s: float) -> None:
        self._pool.send(Stop(drain_s))
        self._give_up_s = min(self._give_up_s, self._now() + drain_s + (_REPORT_GRACE_S if drain_s else 1))
        if self._stopped_s is None:
            self._stopped_s = round(min(self._now(), self.plan.duration_s or float("inf")), 6)

    def _progress(self) -> StageProgress:
        in_flight, elapsed_s = sum(self._in_flight.values()), self._now()
        line = f"{self._aggregator.progress_line(elapsed_s)}, {in_flight:,} in flight"
        if self.symptom:
            # It comes first, since a narrow terminal cuts the end of the line.
            line = f"[{self.symptom}] {line}"
        if self._interrupts.count:
            line = f"Stopping: {in_flight:,} requests get {BRIEF_DRAIN_S:g} s to end. Press Ctrl-C again to quit now."
        return StageProgress(line, stage=self.plan.name, elapsed_s=elapsed_s, in_flight=in_flight)


def _p99(counts: dict[float, int]) -> float:
    allowed_above = Counter(counts).total() // 100
    for value in sorted(counts, reverse=True):
        if (allowed_above := allowed_above - counts[value]) < 0:
            return value
    return 0.0
