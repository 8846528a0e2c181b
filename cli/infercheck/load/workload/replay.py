"""A trace's rows as a stage sends them: scaled in time, spread, and made to fit the context."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from infercheck.discovery.server import ContextLimit
from infercheck.inputs.traces import TraceRow, read_trace
from infercheck.load.scenario.stage import StageConfig

_LARGEST_GROUP = 100_000


def replay(
    stage: StageConfig, limit_of: Callable[[int], ContextLimit | None], counts: Counter[str] | None = None
) -> Iterator[TraceRow]:
    """Yields the rows to send. `limit_of` gives a request's context limit; `counts` records rows skipped or clamped."""
    return islice(_fitted(stage, limit_of, Counter() if counts is None else counts), stage.requests)


def _fitted(
    stage: StageConfig, limit_of: Callable[[int], ContextLimit | None], counts: Counter[str]
) -> Iterator[TraceRow]:
    trace = stage.trace
    assert trace is not None
    rows = read_trace(trace.file, trace.unit_s)
    for offset_s, prompt, output, hash_ids in _spread(rows) if trace.spread else rows:
        offset_s /= trace.speed
        if stage.duration and offset_s >= stage.duration:
            counts["late"] += 1
            return
        # BurstGPT records a failed request with no tokens.
        if not (prompt and output):
            counts["empty"] += 1
            continue
        limit = limit_of(counts["sent"])
        if limit and (prompt + output > limit.tokens or prompt > limit.for_prompt):
            counts[trace.too_long] += 1
            if trace.too_long == "skip":
                continue
            output = min(output, max(limit.tokens // 2, limit.tokens - prompt))
            prompt = min(prompt, limit.tokens - output, limit.for_prompt)
        counts["sent"] += 1
        yield TraceRow(offset_s, prompt, output, hash_ids)


def _spread(rows: Iterator[TraceRow]) -> Iterator[TraceRow]:
    group: list[TraceRow] = []
    gap_s = 0.0
    for row in rows:
        if group and (row.offset_s > group[0].offset_s or len(group) == _LARGEST_GROUP):
            gap_s = row.offset_s - group[0].offset_s
            yield from _spaced(group, gap_s)
            group = []
        group.append(row)
    yield from _spaced(group, gap_s)


def _spaced(group: list[TraceRow], gap_s: float) -> Iterator[TraceRow]:
    for place, row in enumerate(group):
        yield row._replace(offset_s=row.offset_s + gap_s * place / len(group)) if place else row
