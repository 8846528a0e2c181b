"""One stage, from its first record to its verdict."""

import math
from dataclasses import dataclass, field

from infercheck.load.figures import cautions
from infercheck.load.figures.cohort import Cohort
from infercheck.load.figures.early_stop import Budget
from infercheck.load.figures.judging import Evidence, judge_gate
from infercheck.load.figures.own_error import fell_behind
from infercheck.load.figures.queueing import queue_growth_ms_per_s
from infercheck.load.figures.summary import Period, ratio, summarise
from infercheck.load.figures.timeline import Timeline
from infercheck.load.plan import StagePlan
from infercheck.load.records import Record, RunHeader, StageEnd
from infercheck.results.base import Notice
from infercheck.results.gates import DEFAULT_RULE, Gate, parse_gate
from infercheck.results.load import GateResult, GeneratorHealth, ServerMetrics, Stage
from infercheck.results.metrics import CAPACITY

TOO_SHORT = "step-too-short"

_UNSENT = ("connection", "client")
_DEFAULT_GATE = parse_gate(DEFAULT_RULE)


@dataclass
class JudgedStage:
    stage: Stage
    gates: list[GateResult] = field(default_factory=list)
    problems: list[Notice] = field(default_factory=list)
    """What keeps the stage from showing whether the server is good enough."""
    warnings: list[Notice] = field(default_factory=list)
    capacity_gates: list[Gate] = field(default_factory=list)
    """Those for the whole sweep that the stage is a step of."""

    @property
    def missed(self) -> list[GateResult]:
        return [gate for gate in self.gates if not gate.passed and gate.note is None]

    @property
    def invites_more_load(self) -> bool:
        """It passed, or had too few samples to tell and none that look bad; more users bring more samples."""
        if self.stage.verdict != "invalid" or self.stage.users is None or self.stage.stopped_early:
            return self.stage.verdict == "pass"
        look_good = all(gate.observed is not None and parse_gate(gate.rule).holds(gate.observed) for gate in self.gates)
        return look_good and all(problem.code == "too-few-samples" for problem in self.problems)


class StageTally:
    def __init__(self, header: RunHeader, plan: StagePlan, started_s: float) -> None:
        self.plan = plan
        self.aborted_by: str | None = None
        self.last_end_s = 0.0
        self._header = header
        self._started_s = started_s
        self._window_s = plan.duration_s if plan.duration_s and plan.requests is None else math.inf
        self._timeline = Timeline(self._window_s)
        self.cohorts = [Cohort(header.slo_ms, self._window_s, self._timeline) for _ in header.parts]
        gates = _gates_for(header, plan)
        self._gates = [gate for gate in gates if gate.metric != CAPACITY]
        self._capacity_gates = [gate for gate in gates if gate.metric == CAPACITY]
        self._budgets = [Budget(gate, plan, self._part_of(gate)) for gate in self._gates if gate.abort]
        self._begun = 0
        self._first_send_s, self._last_send_s = math.inf, 0.0
        self._sent = self._sent_in_window = 0
        self._busy_s = self._busy_in_window_s = 0.0
        self._turnaround_ms = 0.0
        self._turnarounds = 0

    def add(self, record: Record) -> None:
        end_s = record.sent_s + record.e2e_ms / 1000
        cohort = self.cohorts[record.part]
        row = cohort.add(record, end_s)
        self._timeline.add_request(record, end_s)
        self._begun = max(self._begun, record.number)
        self.last_end_s = max(self.last_end_s, end_s)
        if record.outcome != "dropped":
            self._add_send(record.sent_s, end_s)
        # A user pauses after a request that found no server, and that is neither our time nor the server's.
        if record.turnaround_ms is not None and not (record.status is None and record.outcome in _UNSENT):
            self._turnaround_ms += record.turnaround_ms
            self._turnarounds += 1
        for budget in self._budgets:
            budget.add(record, row, row is not None and cohort.meets_slo(row))

    def lost_gate(self, elapsed_s: float) -> str | None:
        begun = max(self._begun + 1, self._sent)
        return next((budget.gate.rule for budget in self._budgets if budget.is_spent(begun, elapsed_s)), None)

    def close(self, end: StageEnd, position: int) -> JudgedStage:
        whole = Cohort.together(self.cohorts)
        judged = JudgedStage(self._figures(whole, end), capacity_gates=self._capacity_gates)
        stage = judged.stage
        if behind := fell_behind(stage, self._turnaround_ms / max(1, self._turnarounds)):
            stage.generator.kept_up = False
            judged.problems.append(behind)
        judged.problems += _own_failures(stage, end)
        for gate in self._gates:
            part = self._part_of(gate) if stage.parts else None
            figures, cohort = (stage, whole) if part is None else (stage.parts[part], self.cohorts[part])
            evidence = Evidence(stage, figures, cohort, end.lost_workers, self.aborted_by, end.server_gone)
            judgement = judge_gate(gate, position, evidence)
            judged.gates.append(judgement.result)
            if judgement.problem:
                judged.problems.append(judgement.problem)
            # Every run has the default gate, so short smoke runs would all carry this warning.
            if judgement.warning and gate.rule != DEFAULT_RULE:
                judged.warnings.append(judgement.warning)
        if judged.missed or (stage.sweep is not None and stage.queue_growth_ms_per_s):
            stage.verdict = "fail"
        elif self._was_one_burst(stage):
            stage.verdict = "invalid"
            judged.problems.append(_one_burst(stage))
        elif judged.problems or stage.stopped_early or not all(gate.passed for gate in judged.gates):
            stage.verdict = "invalid"
        for part_of_mix, cohort, figures in zip(self._header.parts, self.cohorts, stage.parts or [stage], strict=True):
            label = f"{stage.name}, {part_of_mix.name}" if stage.parts else stage.name
            judged.warnings += cautions.about_part(label, part_of_mix, figures, cohort.sums, stage)
        judged.warnings += cautions.about_stage(stage)
        return judged

    def _was_one_burst(self, stage: Stage) -> bool:
        """A rate step that is over before any reply ends never fills the server, so it would pass at any rate."""
        if stage.sweep is None or not self.plan.rate or stage.stopped_early:
            return False
        sending_s = self.plan.duration_s or stage.requests.total / self.plan.rate
        return sending_s < cautions.fastest_reply_s(stage)

    def _add_send(self, sent_s: float, end_s: float) -> None:
        self._first_send_s = min(self._first_send_s, sent_s)
        self._last_send_s = max(self._last_send_s, sent_s)
        self._sent += 1
        self._busy_s += end_s - sent_s
        if sent_s < self._window_s:
            self._sent_in_window += 1
            self._busy_in_window_s += min(end_s, self._window_s) - sent_s

    def _part_of(self, gate: Gate) -> int | None:
        return None if gate.part is None else [part.name for part in self._header.parts].index(gate.part)

    def _figures(self, whole: Cohort, end: StageEnd) -> Stage:
        plan, parts, slo_ms = self.plan, self._header.parts, self._header.slo_ms
        whole_run = Period(max(0.0, self.last_end_s - self._first_send_s), is_window=False)
        # A window that was cut short would be divided by time in which nothing was sent.
        ran_window = self._window_s < math.inf and (end.stopped_s is None or end.stopped_s >= self._window_s)
        period = Period(self._window_s, is_window=True) if ran_window else whole_run
        item_names = {part.item_name for part in parts}
        stage = Stage(
            **dict(summarise(plan.name, whole, period, slo_ms, item_names.pop() if len(item_names) == 1 else None))
        )
        if len(parts) > 1:
            each = zip(parts, self.cohorts, strict=True)
            stage.parts = [summarise(part.name, cohort, period, slo_ms, part.item_name) for part, cohort in each]
        stage.journal_stage, stage.sweep, stage.users, stage.rate = plan.index, plan.sweep, plan.users, plan.rate
        if plan.rate is not None and plan.end_rate is not None:
            stage.rate = (plan.rate + plan.end_rate) / 2
        stage.started_s, stage.duration_s = round(self._started_s, 3), round(period.seconds, 6)
        stage.rate_basis = "window" if ran_window else "whole-run"
        stage.stopped_early = end.stopped_s is not None
        stage.sent_per_s = period.rate(self._sent, self._sent_in_window)
        if plan.users is None and not ran_window:
            stage.sent_per_s = ratio(self._sent - 1, self._last_send_s - self._first_send_s)
        stage.mean_concurrency = period.rate(self._busy_s, self._busy_in_window_s)
        stage.timeline = self._timeline.seconds(whole.rows)
        if plan.users is None and plan.arrivals != "trace":
            stage.queue_growth_ms_per_s = max(filter(None, map(queue_growth_ms_per_s, whole.rows)), default=None)
        stage.generator = self._health(end)
        if end.server:
            stage.server = ServerMetrics.model_validate(end.server)
            if stage.output_tokens is not None:
                stage.tokens_per_joule = ratio(stage.output_tokens, stage.server.summary.get("gpu_energy_j", 0))
        return stage

    def _health(self, end: StageEnd) -> GeneratorHealth:
        waiting_s = self._turnaround_ms / 1000
        cycle_s = waiting_s + self._busy_s + self.plan.think_s * self._turnarounds
        return GeneratorHealth(
            cpu_share=end.cpu_share,
            loop_delay_p99_ms=end.loop_delay_p99_ms,
            merged_read_share=end.merged_read_share,
            timestamps=end.timestamps,
            turnaround_share=ratio(waiting_s, cycle_s) if self._turnarounds else None,
        )


def _gates_for(header: RunHeader, plan: StagePlan) -> list[Gate]:
    gates = [parse_gate(rule) for rule in dict.fromkeys((*header.gates, *plan.gates))]
    has_own = any(gate.metric == "error_rate" and gate.part is None for gate in gates)
    return gates if has_own else [*gates, _DEFAULT_GATE]


def _one_burst(stage: Stage) -> Notice:
    message = f"{stage.name}: sending was over before a reply could end, so the step cannot show that this rate lasts."
    return Notice(code=TOO_SHORT, message=message, remedy="Give each step a `duration` of 20 times a reply's.")


def _own_failures(stage: Stage, end: StageEnd) -> list[Notice]:
    problems = []
    if end.lost_workers:
        lost = "a worker was lost" if end.lost_workers == 1 else f"{end.lost_workers} workers were lost"
        message = f"{stage.name}: {lost}, so part of the load was not sent or not recorded."
        remedy = "Look at the worker's output and its machine's memory and network, then run again."
        problems.append(Notice(code="worker-lost", message=message, remedy=remedy))
    if ours := stage.requests.failed.get("client"):
        cause = next(group.message for group in stage.failures if group.outcome == "client")
        message = f"{stage.name}: {ours:,} of the requests failed on this machine, not on the server: {cause}"
        remedy = "If files or ports ran out, raise `ulimit -n`, reuse connections, or use workers on more machines."
        problems.append(Notice(code="client-failures", message=message, remedy=remedy))
    return problems
