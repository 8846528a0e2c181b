"""Judges one stage: its gates, the problems that leave it undecided, and its warnings."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from infercheck.load.bottleneck.occupancy import Occupancy, occupancy_of
from infercheck.load.bottleneck.streams import streams_of
from infercheck.load.plan import StagePlan, StepOutcome, Undecided
from infercheck.load.records.format import Record, RunHeader, StageEnd
from infercheck.load.stats.content import ContentStats
from infercheck.load.stats.queueing import late_rise_ms_per_s
from infercheck.load.stats.request_stats import RequestStats, meets_slo
from infercheck.load.stats.stage_stats import StageStats
from infercheck.load.verdict import warnings
from infercheck.load.verdict.abort import AbortBudget
from infercheck.load.verdict.canaries import broken_canaries, canary_warnings, undecided_expectations
from infercheck.load.verdict.gates import GateInput, judge_gate
from infercheck.load.verdict.generator_health import fell_behind
from infercheck.load.verdict.outages import outage_warnings, stuck_problems
from infercheck.load.verdict.unreliable import count_warnings, unreliable_figures
from infercheck.results.base import Notice
from infercheck.results.gates import DEFAULT_RULE, Gate, parse_gate
from infercheck.results.load import Distribution, GateResult, StageResult
from infercheck.results.load_verdict import stage_verdict
from infercheck.results.metrics import CAPACITY
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.outcomes import Outcome

_DEFAULT_GATE = parse_gate(DEFAULT_RULE)
_FEWEST_ROUNDS = 2
"""A rate step fills the server only after one reply's time, and a queue needs as long again to show."""


@dataclass
class JudgedStage:
    stage: StageResult
    gates: list[GateResult] = field(default_factory=list)
    problems: list[Notice] = field(default_factory=list)
    """The reasons why the stage fails whatever its gates say, or cannot show whether the server is good enough."""
    warnings: list[Notice] = field(default_factory=list)
    capacity_gates: list[Gate] = field(default_factory=list)
    """Those for the whole sweep that the stage is a step of."""
    occupancy: Occupancy | None = None

    @property
    def missed(self) -> list[GateResult]:
        return [gate for gate in self.gates if gate.missed]

    @property
    def broke_canaries(self) -> bool:
        return self.stage.canaries is not None and self.stage.canaries.broken

    @property
    def shows_overload(self) -> bool:
        """The stage failed for a reason that a higher load would not remove, unlike a throughput that was too low."""
        if self.stage.verdict != "fail":
            return False
        only_light = self.missed and all(parse_gate(gate.rule).needs_load for gate in self.missed)
        return not only_light or bool(self.stage.queue_growth_ms_per_s or self.is_stuck or self.broke_canaries)

    @property
    def is_stuck(self) -> bool:
        return any(problem.code == NoticeCode.STUCK_REQUESTS for problem in self.problems)

    @property
    def outcome(self) -> StepOutcome:
        stage, codes = self.stage, {problem.code for problem in self.problems}
        if stage.verdict != "invalid" or stage.stopped_early:
            return stage.verdict == "pass"
        if NoticeCode.STEP_TOO_SHORT in codes:
            return Undecided.TOO_SHORT
        if not codes <= {NoticeCode.TOO_FEW_SAMPLES, NoticeCode.UNRELIABLE_FIGURE}:
            return Undecided.DISTURBED
        look_good = all(gate.observed is not None and parse_gate(gate.rule).holds(gate.observed) for gate in self.gates)
        # More users bring more samples.
        if stage.users and look_good and codes == {NoticeCode.TOO_FEW_SAMPLES}:
            return True
        return Undecided.TOO_FEW_SAMPLES


class StageJudge:
    """Watches the gates marked `abort` while the stage runs, and judges all gates when it ends."""

    def __init__(self, header: RunHeader, plan: StagePlan, started_s: float) -> None:
        self.plan = plan
        self.stats = StageStats(header, plan, started_s)
        self.content = ContentStats(header.parts)
        self.aborted_by: str | None = None
        self._header = header
        gates = _gates_for(header, plan)
        self._gates = [gate for gate in gates if gate.metric != CAPACITY]
        self._capacity_gates = [gate for gate in gates if gate.metric == CAPACITY]
        self._budgets = [AbortBudget(gate, plan, self._part_of(gate)) for gate in self._gates if gate.abort]

    def add(self, record: Record) -> None:
        row = self.stats.add(record)
        for budget in self._budgets:
            success = row if record.outcome == Outcome.OK else None
            budget.add(record, success, success is not None and meets_slo(row, self._header.slo_ms))

    def lost_gate(self, elapsed_s: float) -> str | None:
        begun = self.stats.requests_begun
        return next((budget.gate.rule for budget in self._budgets if budget.is_spent(begun, elapsed_s)), None)

    def close(self, end: StageEnd, position: int) -> JudgedStage:
        whole, part_stats = self.stats.request_stats()
        stage = self.stats.figures(whole, part_stats, end)
        logged = self._header.logged.get(self.plan.source, {})
        stage.logged = {name: Distribution(**figures) for name, figures in logged.items()}
        judged = JudgedStage(stage, capacity_gates=self._capacity_gates)
        judged.occupancy = occupancy_of(streams_of(whole.table))
        if behind := fell_behind(stage, self.stats.mean_turnaround_ms):
            stage.generator.kept_up = False
            judged.problems.append(behind)
        judged.problems += _own_failures(stage, end)
        stage.canaries, stage.replies = self.content.canaries(), self.content.samples
        judged.problems += broken_canaries(stage)
        judged.problems += undecided_expectations(stage, int(whole.total("expect_undecided").sum))
        judged.warnings += canary_warnings(stage)
        judged.problems += stuck_problems(stage, self._gates)
        judged.warnings += outage_warnings(stage, self._gates)
        for figures, stats in ((stage, whole), *zip(stage.parts, part_stats, strict=False)):
            figures.unreliable |= unreliable_figures(figures, stats, stage, set(self._header.slo_ms))
        for gate in self._gates:
            part = self._part_of(gate) if stage.parts else None
            figures, stats = (stage, whole) if part is None else (stage.parts[part], part_stats[part])
            inputs = GateInput(stage, figures, stats, end.lost_workers, self.aborted_by, end.server_gone, end.pauses)
            outcome = judge_gate(gate, position, inputs)
            judged.gates.append(outcome.result)
            if outcome.problem:
                judged.problems.append(outcome.problem)
            # Every run has the default gate, so short smoke runs would all carry this warning.
            if outcome.warning and gate.rule != DEFAULT_RULE:
                judged.warnings.append(outcome.warning)
        if stage.sweep is not None and self.plan.rate and not (judged.missed or stage.queue_growth_ms_per_s):
            judged.problems += self._unsustained(stage, part_stats)
        stage.verdict = stage_verdict(stage, judged.gates, judged.problems)
        for part_of_mix, stats, figures in zip(self._header.parts, part_stats, stage.parts or [stage], strict=True):
            label = f"{stage.name}, {part_of_mix.name}" if stage.parts else stage.name
            judged.warnings += warnings.part_warnings(label, part_of_mix, figures, stats, stage)
            judged.warnings += count_warnings(label, figures, stats, stage)
        judged.warnings += warnings.stage_warnings(stage)
        return judged

    def _unsustained(self, stage: StageResult, part_stats: list[RequestStats]) -> Iterator[Notice]:
        """A short step meets its gates above the server's capacity too, because the queue has had no time to grow."""
        if stage.stopped_early:
            return
        sending_s = self.plan.duration_s or stage.requests.total / stage.load
        if sending_s < _FEWEST_ROUNDS * warnings.fastest_reply_s(stage):
            reason = "the step stopped sending before the server had filled"
        elif any(late_rise_ms_per_s(stats.successes) for stats in part_stats):
            reason = "latency was still rising when the step ended"
        else:
            return
        message = f"{stage.name}: {reason}, so it cannot show that the server sustains this rate."
        yield Notice(
            code=NoticeCode.STEP_TOO_SHORT, message=message, remedy="Make each step 20 times as long as a reply."
        )

    def _part_of(self, gate: Gate) -> int | None:
        return None if gate.part is None else [part.name for part in self._header.parts].index(gate.part)


def _gates_for(header: RunHeader, plan: StagePlan) -> list[Gate]:
    gates = [parse_gate(rule) for rule in dict.fromkeys((*header.gates, *plan.gates))]
    has_own = any(gate.metric == "error_rate" and gate.part is None for gate in gates)
    return gates if has_own else [*gates, _DEFAULT_GATE]


def _own_failures(stage: StageResult, end: StageEnd) -> list[Notice]:
    problems = []
    if end.lost_workers:
        lost = "a worker was lost" if end.lost_workers == 1 else f"{end.lost_workers} workers were lost"
        message = f"{stage.name}: {lost}, so part of the load was not sent or not recorded."
        remedy = "Look at the worker's output and its machine's memory and network, then run again."
        problems.append(Notice(code=NoticeCode.WORKER_LOST, message=message, remedy=remedy))
    if ours := stage.requests.failed.get(Outcome.CLIENT):
        cause = next(group.message for group in stage.failures if group.outcome == Outcome.CLIENT)
        message = f"{stage.name}: {ours:,} of the requests failed on this machine, not on the server: {cause}"
        remedy = "If files or ports ran out, raise `ulimit -n`, reuse connections, or use workers on more machines."
        problems.append(Notice(code=NoticeCode.CLIENT_FAILURES, message=message, remedy=remedy))
    return problems
