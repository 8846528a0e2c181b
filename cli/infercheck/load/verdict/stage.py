"""Judges one stage: its gates, the problems that leave it undecided, and its warnings."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from infercheck.load.bottleneck.occupancy import Occupancy, occupancy_of
from infercheck.load.bottleneck.streams import streams_of
from infercheck.load.plan import StagePlan, StepOutcome, Undecided
from infercheck.load.records.format import Record, RunHeader, StageEnd
from infercheck.load.stats.cache_reuse import repeats_hit_a_cache
from infercheck.load.stats.content import ContentStats
from infercheck.load.stats.groups import reported_groups
from infercheck.load.stats.over_time import slo_breaches
from infercheck.load.stats.queueing import late_rise_ms_per_s
from infercheck.load.stats.request_stats import RequestStats, meets_slo
from infercheck.load.stats.stage_stats import StageStats
from infercheck.load.stats.summary import ratio
from infercheck.load.verdict import warnings
from infercheck.load.verdict.abort import AbortBudget
from infercheck.load.verdict.canaries import broken_canaries, canary_warnings, undecided_expectations
from infercheck.load.verdict.gates import GateInput, judge_gate
from infercheck.load.verdict.generator_health import fell_behind
from infercheck.load.verdict.outages import outage_warnings, stuck_problems
from infercheck.load.verdict.scoped_gates import default_gates, judge_scoped_gate
from infercheck.load.verdict.symptoms import find_symptoms
from infercheck.load.verdict.unreliable import REPEATS_HIT_A_CACHE, count_warnings, unreliable_figures
from infercheck.results.base import Notice
from infercheck.results.gates import DEFAULT_RULE, Gate, parse_gate
from infercheck.results.load import Distribution, GateResult, StageResult
from infercheck.results.load_verdict import stage_verdict
from infercheck.results.metrics import CAPACITY
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.outcomes import Outcome
from infercheck.results.scopes import parse_scope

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

    def __init__(self, header: RunHeader, plan: StagePlan, started_s: float, cached_repeats: set[int]) -> None:
        """`cached_repeats` has the parts whose repeated prompts have been seen to hit a cache, and is added to."""
        self.plan = plan
        self.stats = StageStats(header, plan, started_s)
        self.content = ContentStats(header.parts)
        self.aborted_by: str | None = None
        self._header = header
        self._part_names = [part.name for part in header.parts]
        self._cached_repeats = cached_repeats
        gates = [parse_gate(rule) for rule in dict.fromkeys((*header.gates, *plan.gates))]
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
        mean_running = ratio(whole.total("streaming").sum / 1000, self.stats.last_end_s)
        judged.occupancy = occupancy_of(streams_of(whole.table), mean_running or 0)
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
        self._mark_unreliable(stage, whole, part_stats)
        slo_ms, parts = self._header.slo_ms, dict(zip(self._part_names, part_stats, strict=True))
        stage.groups = reported_groups(whole.table, stage, slo_ms)
        if limits_ms := slo_ms or {gate.metric: gate.threshold for gate in self._gates if gate.limits_a_tail}:
            stage.slo_breaches = slo_breaches(whole.table, limits_ms)
            stage.slo_broken_ms = round(
                1000 * max((each.end_s - each.start_s for each in stage.slo_breaches), default=0)
            )
        judged.warnings += find_symptoms(stage, self._header, self.plan, whole, part_stats)
        inputs = GateInput(stage, stage, whole, end.lost_workers, self.aborted_by, end.server_gone, end.pauses)
        for gate in (*self._gates, *default_gates(self._gates, stage, self._part_names)):
            if gate.part is None:
                outcome = judge_gate(gate, position, inputs)
            else:
                outcome = judge_scoped_gate(gate, position, inputs, parts, slo_ms)
            judged.gates.append(outcome.result)
            if outcome.problem:
                judged.problems.append(outcome.problem)
            # Every run has the default gate, so short smoke runs would all carry this warning.
            if outcome.warning and gate in self._gates and gate.rule != DEFAULT_RULE:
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

    def _mark_unreliable(self, stage: StageResult, whole: RequestStats, part_stats: list[RequestStats]) -> None:
        hit_rate = stage.server.summary.get("prefix_hit_rate") if stage.server and not stage.parts else None
        cached = {
            part
            for part, stats in enumerate(part_stats)
            if repeats_hit_a_cache(stats.successes, hit_rate, did_before=part in self._cached_repeats)
        }
        self._cached_repeats |= cached
        slo = set(self._header.slo_ms)
        stage.unreliable |= unreliable_figures(stage, whole, stage, slo, bool(cached))
        for part, (figures, stats) in enumerate(zip(stage.parts, part_stats, strict=False)):
            figures.unreliable |= unreliable_figures(figures, stats, stage, slo, part in cached)

    def _unsustained(self, stage: StageResult, part_stats: list[RequestStats]) -> Iterator[Notice]:
        """A short step meets its gates above the server's capacity too, because the queue has had no time to grow."""
        if stage.stopped_early:
            return
        if stage.unreliable.get("requests_per_s") == REPEATS_HIT_A_CACHE:
            message = f"{stage.name}: {REPEATS_HIT_A_CACHE}, so the step does not show that it sustains this rate."
            yield Notice(code=NoticeCode.UNRELIABLE_FIGURE, message=message, remedy="Set `workload.unique`.")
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
        return (
            None if gate.part is None else self._part_names.index(parse_scope(gate.part, self._part_names).name or "")
        )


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
