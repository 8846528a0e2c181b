"""Adds up the records of one stage into its figures."""

import math

from msgspec.structs import asdict

from infercheck.load.plan import StagePlan
from infercheck.load.records.format import Record, RunHeader, StageEnd
from infercheck.load.stats.outages.activity import Span
from infercheck.load.stats.outages.tracker import OutageTracker
from infercheck.load.stats.queueing import late_rise_ms_per_s, queue_growth_ms_per_s
from infercheck.load.stats.request_stats import RequestStats, Tallies
from infercheck.load.stats.summary import Period, add_cost, ratio, summarise, turn_figures
from infercheck.load.stats.table import RequestStore, Row, output_tokens
from infercheck.load.stats.timeline import Timeline
from infercheck.load.stats.window_rates import correct_rates
from infercheck.results.load import GeneratorHealth, ServerMetrics, StageResult, StageWorkload
from infercheck.results.outcomes import Outcome

_UNSENT = (Outcome.CONNECTION, Outcome.CLIENT)
_BUSY_SHARE = 0.9


class StageStats:
    def __init__(self, header: RunHeader, plan: StagePlan, started_s: float) -> None:
        self.plan = plan
        self.last_end_s = 0.0
        self._last_own_end_s = 0.0
        self._header = header
        self._started_s = started_s
        self._window_s = plan.duration_s if plan.duration_s and plan.requests is None else math.inf
        self._timeline = Timeline(self._window_s)
        self._store = RequestStore()
        self._tallies = [Tallies() for _ in header.parts]
        self._outages = OutageTracker(header.parts)
        self._begun = 0
        self._first_own_send_s = math.inf
        self._first_send_s, self._last_send_s = math.inf, 0.0
        self._sent = self._sent_in_window = 0
        self._busy_s = self._busy_in_window_s = 0.0
        self._turnaround_ms = self._paused_s = 0.0
        self._turnarounds = 0

    def add(self, record: Record) -> Row:
        end_s = record.sent_s + record.e2e_ms / 1000
        tokens = output_tokens(record) if record.outcome == Outcome.OK else None
        row = self._store.add(record, self._timeline.add_tokens(record, tokens) if tokens else 0)
        self._tallies[record.part].add(record, row)
        self._timeline.add_request(record, end_s)
        self._outages.add(record, end_s)
        self._begun = max(self._begun, record.number)
        self.last_end_s = max(self.last_end_s, end_s)
        # One canary would otherwise lengthen a short stage by its whole duration, while the other users stand idle.
        self._last_own_end_s = max(self._last_own_end_s, end_s - record.canary_delay_ms / 1000)
        if record.outcome != Outcome.DROPPED:
            self._add_send(record.sent_s, end_s)
            self._first_own_send_s = min(self._first_own_send_s, record.sent_s - record.canary_delay_ms / 1000)
        # A user pauses after a request that found no server, and that is neither our time nor the server's.
        # Errors come back at once, so a run of them would make any generator look slow.
        is_refused = record.outcome == Outcome.HTTP_ERROR or (record.status is None and record.outcome in _UNSENT)
        if record.turnaround_ms is not None and not is_refused:
            self._turnaround_ms += record.turnaround_ms
            self._turnarounds += 1
            self._paused_s += self.plan.think_s if record.tool_pause_ms is None else record.tool_pause_ms / 1000
        return row

    @property
    def requests_begun(self) -> int:
        return max(self._begun + 1, self._sent)

    @property
    def mean_turnaround_ms(self) -> float:
        return self._turnaround_ms / max(1, self._turnarounds)

    def _add_send(self, sent_s: float, end_s: float) -> None:
        self._first_send_s = min(self._first_send_s, sent_s)
        self._last_send_s = max(self._last_send_s, sent_s)
        self._sent += 1
        self._busy_s += end_s - sent_s
        if sent_s < self._window_s:
            self._sent_in_window += 1
            self._busy_in_window_s += min(end_s, self._window_s) - sent_s

    def request_stats(self) -> tuple[RequestStats, list[RequestStats]]:
        """Of the whole stage, and of each part of its mix."""
        table = self._store.table()
        if len(self._tallies) == 1:
            whole = RequestStats(table, self._window_s, self._tallies[0])
            return whole, [whole]
        by_part, nothing = table.grouped(table.column("part")), table.where(())
        parts = [
            RequestStats(by_part.get(part, nothing), self._window_s, each) for part, each in enumerate(self._tallies)
        ]
        return RequestStats(table, self._window_s, Tallies.together(self._tallies)), parts

    def figures(self, whole: RequestStats, part_stats: list[RequestStats], end: StageEnd) -> StageResult:
        plan, parts, slo_ms = self.plan, self._header.parts, self._header.slo_ms
        whole_run = Period(max(0.0, self._last_own_end_s - self._first_own_send_s), is_window=False)
        # A window that was cut short would be divided by time in which nothing was sent.
        ran_window = self._window_s < math.inf and (end.stopped_s is None or end.stopped_s >= self._window_s)
        period = Period(self._window_s, is_window=True) if ran_window else whole_run
        item_names = {part.item_name for part in parts}
        stage = StageResult(
            **dict(summarise(plan.name, whole, period, slo_ms, item_names.pop() if len(item_names) == 1 else None))
        )
        if len(parts) > 1:
            each = zip(parts, part_stats, strict=True)
            stage.parts = [summarise(part.name, stats, period, slo_ms, part.item_name) for part, stats in each]
        stage.journal_stage, stage.sweep, stage.users, stage.rate = plan.index, plan.sweep, plan.users, plan.rate
        if self._header.workloads:
            stage.workload = StageWorkload(**asdict(self._header.workloads[0].identity))
        if plan.rate is not None and plan.end_rate is not None:
            stage.rate = (plan.rate + plan.end_rate) / 2
        stage.started_s, stage.duration_s = round(self._started_s, 3), round(period.seconds, 6)
        stage.rate_basis = "window" if ran_window else "whole-run"
        stage.stopped_early = end.stopped_s is not None
        stage.sent_per_s = period.rate(self._sent, self._sent_in_window)
        if plan.users is None and not ran_window:
            stage.sent_per_s = ratio(self._sent - 1, self._last_send_s - self._first_send_s)
        stage.mean_concurrency = period.rate(self._busy_s, self._busy_in_window_s)
        stage.timeline = self._timeline.seconds(whole.successes)
        stage.turns = turn_figures(whole.successes)
        if plan.users is None and plan.arrivals != "trace":
            growths = [queue_growth_ms_per_s(stats.successes) for stats in part_stats]
            if plan.is_repeat:
                growths += [late_rise_ms_per_s(stats.successes) for stats in part_stats]
            stage.queue_growth_ms_per_s = max(filter(None, growths), default=None)
        if ran_window:
            busy_share = (
                (self._busy_s + self._paused_s) / (plan.users * whole_run.seconds or math.inf) if plan.users else 0
            )
            correct_rates(stage, part_stats, self._window_s, whole_run.seconds if busy_share >= _BUSY_SHARE else None)
        self._outages.add_figures(stage, whole.table, [Span(*pause) for pause in end.pauses])
        add_cost(stage, self._header.gpus, self._header.gpu_hour_price)
        stage.generator = self._health(end)
        if end.server:
            stage.server = ServerMetrics.model_validate(end.server)
            if stage.output_tokens is not None:
                stage.tokens_per_joule = ratio(stage.output_tokens, stage.server.summary.get("gpu_energy_j", 0))
        return stage

    def _health(self, end: StageEnd) -> GeneratorHealth:
        waiting_s = self._turnaround_ms / 1000
        cycle_s = waiting_s + self._busy_s + self._paused_s
        return GeneratorHealth(
            cpu_share=end.cpu_share,
            loop_delay_p99_ms=end.loop_delay_p99_ms,
            merged_read_share=end.merged_read_share,
            timestamps=end.timestamps,
            turnaround_share=ratio(waiting_s, cycle_s) if self._turnarounds else None,
        )
