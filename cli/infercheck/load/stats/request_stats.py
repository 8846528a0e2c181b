"""Running totals of the requests of one stage, for one part of the mix or for all together."""

from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from math import isnan

from infercheck.load.records.format import Record
from infercheck.load.stats.batched_gaps import longest_exact_gap_us
from infercheck.load.stats.failures import FailureGroups
from infercheck.load.stats.latency_rows import COLUMNS, Row, Rows, defined, output_tokens, row_of, send_lag_ms
from infercheck.load.stats.percentiles import GapHistogram, Samples
from infercheck.load.stats.timeline import Timeline
from infercheck.results.outcomes import Outcome

# An unstreamed answer is all delivered at its end; a reply with no gaps has no stall and no tpot to break a limit.
_FIRST_OUTPUTS = (COLUMNS["ttft"], COLUMNS["ttfo"])

BURST_US = 200
"""A mean gap between events below this is too short for any model: the stream arrived all at once."""
BURST_EVENTS = 8
_JOINED_TOKENS = 16


@dataclass(slots=True)
class Sums:
    """Totals over successful requests. A `with_` field counts the requests for which that figure is known."""

    prompt_tokens: int = 0
    prompt_tokens_squared: int = 0
    with_prompt_tokens: int = 0
    output_tokens: int = 0
    output_tokens_squared: int = 0
    with_output_tokens: int = 0
    with_estimated_tokens: int = 0
    with_prompt_usage_fault: int = 0
    with_output_usage_fault: int = 0
    hidden_reasoning_tokens: int = 0
    untimed_streams: int = 0
    """Streams whose text holds an unknown share of the tokens that the server counted."""
    cached_tokens: int = 0
    with_cached_tokens: int = 0
    items: int = 0
    audio_s: float = 0
    asked_prompt_tokens: int = 0
    with_asked_prompt_tokens: int = 0
    asked_output_tokens: int = 0
    with_asked_output_tokens: int = 0
    streamed_tokens: int = 0
    events: int = 0
    batched_streams: int = 0
    long_streams: int = 0
    burst_streams: int = 0
    within_slo: int = 0
    window_requests: int = 0
    window_prompt_tokens: int = 0
    window_output_tokens: float = 0
    window_items: int = 0
    window_audio_s: float = 0
    window_reply_tokens: int = 0
    """The output tokens of the replies that ended within the window."""


class RequestStats:
    def __init__(self, slo_ms: Mapping[str, float], window_s: float, timeline: Timeline) -> None:
        self.outcomes: Counter[str] = Counter()
        self.finishes: Counter[str] = Counter()
        self.usage_faults: dict[str, str] = {}
        """The first count that was not believed, for the prompt and for the output."""
        self.failures = FailureGroups()
        self.sums = Sums()
        self.rows = [Rows()]
        self.generates = False
        self._gaps = GapHistogram()
        self._stalls = GapHistogram()
        """Each stream's longest gap with its weight, for when only a sample of streams has one."""
        self._unjudged = {"connect": array("d"), "send_lag": array("d")}
        self._limits = [(COLUMNS[name], limit) for name, limit in slo_ms.items()]
        self._window_s = window_s
        self._timeline = timeline

    @classmethod
    def together(cls, parts: Sequence["RequestStats"]) -> "RequestStats":
        if len(parts) == 1:
            return parts[0]
        whole = cls({}, parts[0]._window_s, parts[0]._timeline)
        whole.rows = [rows for part in parts for rows in part.rows]
        whole.generates = any(part.generates for part in parts)
        whole.sums = Sums(*(sum(getattr(part.sums, total.name) for part in parts) for total in fields(Sums)))
        for part in parts:
            whole.outcomes.update(part.outcomes)
            whole.finishes.update(part.finishes)
            whole.failures.merge(part.failures.by_count())
            whole._gaps.merge(part._gaps)
            whole._stalls.merge(part._stalls)
            for name, values in part._unjudged.items():
                whole._unjudged[name].extend(values)
        return whole

    def add(self, record: Record, end_s: float) -> Row | None:
        """Returns the latencies of a success."""
        self.outcomes[record.outcome] += 1
        if record.finish:
            self.finishes[record.finish.value] += 1
        self.generates = self.generates or bool(record.asked_output_tokens or output_tokens(record))
        if record.connect_ms is not None:
            self._unjudged["connect"].append(record.connect_ms)
        # The time that a failed attempt to connect took is not the generator's lag.
        if record.outcome == Outcome.OK or record.status is not None or record.e2e_ms > 0:
            self._unjudged["send_lag"].append(send_lag_ms(record))
        if record.outcome == Outcome.OK:
            return self._add_success(record, end_s)
        if record.outcome != Outcome.CANCELLED:
            self.failures.add(record)
        return None

    def meets_slo(self, row: Row) -> bool:
        for column, limit in self._limits:
            value = row[column]
            if isnan(value) and column in _FIRST_OUTPUTS:
                if not isnan(row.ttft):
                    return False
                value = row.e2e
            if value > limit:
                return False
        return True

    def samples(self, latency: str) -> Samples:
        if latency == "itl":
            return self._gaps.samples()
        if latency == "max_stall" and self.sums.batched_streams:
            return self._stalls.samples()
        if latency in self._unjudged:
            return Samples.of(self._unjudged[latency])
        return Samples.of(defined(chain.from_iterable(rows.column(latency) for rows in self.rows)))

    def _add_success(self, record: Record, end_s: float) -> Row:
        sums, gaps_us, tokens = self.sums, record.gaps_us, output_tokens(record)
        streaming_us, weight = sum(gaps_us), record.gap_weight
        stall_us = max(gaps_us, default=0) if weight else longest_exact_gap_us(gaps_us)
        row = row_of(record, tokens, streaming_us, stall_us)
        self.rows[0].add(row)
        sums.within_slo += self.meets_slo(row)
        sums.batched_streams += not weight
        if gaps_us:
            self._gaps.add(gaps_us, streaming_us, stall_us, weight)
            self._stalls.add([stall_us], stall_us, stall_us, weight)
        streamed_tokens = (tokens or 0) if record.streamed_tokens is None else record.streamed_tokens
        # A gateway that holds a stream back may also join it into one event.
        steps = max(len(gaps_us), streamed_tokens - 1 if streamed_tokens >= _JOINED_TOKENS else 0)
        if record.ttft_ms is not None and steps + 1 >= BURST_EVENTS:
            sums.long_streams += 1
            sums.burst_streams += streaming_us < min(BURST_US * max(len(gaps_us), 1), record.e2e_ms * 50)
        if tokens:
            sums.output_tokens += tokens
            sums.output_tokens_squared += tokens * tokens
            sums.with_output_tokens += 1
            sums.with_estimated_tokens += not record.output_tokens
            sums.window_output_tokens += self._timeline.add_tokens(record, tokens, streaming_us)
            if record.ttft_ms is not None and record.output_tokens and streamed_tokens:
                sums.streamed_tokens += streamed_tokens
                sums.events += len(gaps_us) + 1
        if end_s < self._window_s:
            sums.window_requests += 1
            sums.window_reply_tokens += tokens or 0
            sums.window_prompt_tokens += record.prompt_tokens or 0
            sums.window_items += record.items or 0
            sums.window_audio_s += record.audio_s or 0
        self._add_lengths(record)
        self._add_doubts(record)
        return row

    def _add_doubts(self, record: Record) -> None:
        sums = self.sums
        sums.hidden_reasoning_tokens += record.hidden_reasoning_tokens
        sums.untimed_streams += record.streamed_tokens == 0 and not record.hidden_reasoning_tokens
        if record.prompt_usage_fault:
            sums.with_prompt_usage_fault += 1
            self.usage_faults.setdefault("prompt", record.prompt_usage_fault)
        if record.output_usage_fault:
            sums.with_output_usage_fault += 1
            self.usage_faults.setdefault("output", record.output_usage_fault)

    def _add_lengths(self, record: Record) -> None:
        sums = self.sums
        sums.items += record.items or 0
        sums.audio_s += record.audio_s or 0
        if record.prompt_tokens is not None:
            sums.prompt_tokens += record.prompt_tokens
            sums.prompt_tokens_squared += record.prompt_tokens * record.prompt_tokens
            sums.with_prompt_tokens += 1
        if record.cached_tokens is not None:
            sums.cached_tokens += record.cached_tokens
            sums.with_cached_tokens += 1
        if record.asked_prompt_tokens is not None:
            sums.asked_prompt_tokens += record.asked_prompt_tokens
            sums.with_asked_prompt_tokens += 1
        if record.asked_output_tokens is not None:
            sums.asked_output_tokens += record.asked_output_tokens
            sums.with_asked_output_tokens += 1
