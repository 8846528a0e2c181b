"""Has the workers run one stage, and passes their records on."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable

from infercheck.load.engine.fleet import Fleet
from infercheck.load.engine.messages import Batch, Begin, Done, Failed, Health, Lost, Report, Stop
from infercheck.load.figures.tally import Tally
from infercheck.load.plan import StagePlan
from infercheck.load.records import StageEnd
from infercheck.load.runner.interrupts import Interrupts
from infercheck.load.runner.outages import OutageWatch

BRIEF_DRAIN_S = 3.0
"""After an interrupt, an abort or a lost worker. CI systems kill a job some seconds after SIGTERM."""

_LOOK_INTERVAL_S = 0.5
_LAST_WORDS_S = 7.0
"""How long past the drain a worker may take to report. Locust's master finds a lost one sooner."""


class StageDriver:
    def __init__(self, plan: StagePlan, fleet: Fleet, tally: Tally, interrupts: Interrupts) -> None:
        self.plan = plan
        self.began = time.monotonic()
        self.healths: list[Health] = []
        self.lost: list[str] = []
        self.failure: Failed | None = None
        self.aborted = self.unanswered = False
        """Why sending was stopped: a gate marked `abort`, or a server that answers nothing."""

        self.outages: defaultdict[int, OutageWatch] = defaultdict(OutageWatch)
        self._fleet, self._tally, self._interrupts = fleet, tally, interrupts
        self._in_flight = dict.fromkeys(range(fleet.size), 0)
        """By worker, for those that are still at it."""
        self._stopped_s: float | None = None
        self._give_up_s = float("inf")
        self._interrupts_obeyed = 0

    def run(self, say: Callable[[str], None]) -> None:
        self._fleet.send(Begin(self.plan))
        next_look_s = _LOOK_INTERVAL_S
        while self._in_flight and self._now() < self._give_up_s:
            self._take(self._fleet.receive(0.1))
            if self._interrupts.count > self._interrupts_obeyed:
                self._interrupts_obeyed = self._interrupts.count
                self._stop(BRIEF_DRAIN_S if self._interrupts.count == 1 else 0)
            if self._now() >= next_look_s:
                next_look_s = self._now() + _LOOK_INTERVAL_S
                self._look()
                say(self._status())
        self.lost += [f"worker {worker}" for worker in self._in_flight]

    def end(self) -> StageEnd:
        end = StageEnd(stopped_s=self._stopped_s, server_gone=self.unanswered, lost_workers=len(self.lost))
        if self.healths:
            outputs = sum(health.outputs for health in self.healths)
            end.cpu_share = round(max(health.cpu_share for health in self.healths), 3)
            end.loop_delay_p99_ms = max(_p99(health.loop_delays_ms) for health in self.healths)
            end.merged_read_share = sum(each.merged_outputs for each in self.healths) / outputs if outputs else None
            end.timestamps = "kernel" if all(health.kernel_stamps for health in self.healths) else "user-space"
        return end

    def _now(self) -> float:
        return time.monotonic() - self.began

    def _take(self, report: Report | None) -> None:
        match report:
            case Batch(worker=worker, records=records) if worker in self._in_flight:
                self._in_flight[worker] = report.in_flight
                self._tally.add(records)
                for part in {record.part for record in records}:
                    self.outages[part].add(record for record in records if record.part == part)
            case Done(worker=worker, health=health) if worker in self._in_flight:
                del self._in_flight[worker]
                self.healths.append(health)
                if health.gave_up:
                    self._stop(BRIEF_DRAIN_S)
            case Lost(worker=worker, name=name):
                self._in_flight = {seat: n for seat, n in self._in_flight.items() if worker not in (seat, None)}
                self.lost.append(name)
                self._stop(BRIEF_DRAIN_S)
            case Failed():
                self.failure = self.failure or report
                self._stop(0)

    def _look(self) -> None:
        if self._stopped_s is not None:
            return
        self.aborted = self._tally.should_abort(self._now()) is not None
        self.unanswered = bool(self.outages) and all(watch.is_hopeless for watch in self.outages.values())
        if self.aborted or self.unanswered:
            self._stop(BRIEF_DRAIN_S)

    def _stop(self, drain_s: float) -> None:
        self._fleet.send(Stop(drain_s))
        self._give_up_s = min(self._give_up_s, self._now() + drain_s + (_LAST_WORDS_S if drain_s else 1))
        if self._stopped_s is None:
            self._stopped_s = round(min(self._now(), self.plan.duration_s or float("inf")), 6)

    def _status(self) -> str:
        in_flight = sum(self._in_flight.values())
        if self._interrupts.count:
            return f"Stopping: {in_flight:,} requests get {BRIEF_DRAIN_S:g} s to end. Press Ctrl-C again to quit now."
        return f"{self._tally.progress_line(self._now())}, {in_flight:,} in flight"


def _p99(counts: dict[float, int]) -> float:
    allowed_above = Counter(counts).total() // 100
    for value in sorted(counts, reverse=True):
        if (allowed_above := allowed_above - counts[value]) < 0:
            return value
    return 0.0
