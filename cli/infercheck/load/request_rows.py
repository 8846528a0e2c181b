"""The records of a run as flat rows, one for each request."""

from collections.abc import Iterator
from math import isnan
from pathlib import Path
from typing import Any

from infercheck.load.records.format import Mark, Record, RunHeader, StageBegin
from infercheck.load.records.reading import read_records
from infercheck.load.stats.table import row_of
from infercheck.results.outcomes import Outcome

COLUMNS = (
    *("sent_at", "request_id", "stage", "warmup", "part", "number", "turn", "worker", "outcome", "status", "finish"),
    *("scheduled_s", "sent_s", "connect_ms", "ttft_ms", "ttfo_ms", "tpot_ms", "max_stall_ms", "e2e_ms"),
    *("prompt_tokens", "cached_tokens", "output_tokens", "asked_prompt_tokens", "asked_output_tokens", "message"),
)


def request_rows(path: Path) -> Iterator[dict[str, Any]]:
    """A file that holds no records is refused at once, and not when the first row is asked for."""
    return _rows(*read_records(path))


def _rows(header: RunHeader, lines: Iterator[Record | Mark]) -> Iterator[dict[str, Any]]:
    stages: dict[int, StageBegin] = {}
    for line in lines:
        if isinstance(line, StageBegin):
            stages[line.plan.index] = line
        elif isinstance(line, Record):
            row = {name: getattr(line, name, None) for name in COLUMNS} | {"part": header.parts[line.part].name}
            if stage := stages.get(line.stage):
                row |= {"stage": stage.plan.name, "warmup": stage.plan.warmup}
            yield row | _derived(line)


def _derived(record: Record) -> dict[str, float | None]:
    """Computed as for the result, which counts only successes."""
    if record.outcome != Outcome.OK:
        return {}
    row = row_of(record)
    latencies = {"tpot_ms": row.tpot, "max_stall_ms": row.max_stall}
    return {name: None if isnan(value) else round(value, 3) for name, value in latencies.items()}
