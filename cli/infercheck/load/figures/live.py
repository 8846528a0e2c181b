"""Figures for the progress line."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from infercheck.load.figures.rows import output_tokens
from infercheck.load.figures.samples import nearest_rank
from infercheck.load.plan import StagePlan
from infercheck.load.records import Record

_RECENT_REQUESTS = 200


@dataclass(frozen=True)
class LiveFigures:
    plan: StagePlan
    elapsed_s: float
    ok: int
    failed: int
    finished: int
    output_tokens: int
    ttft_p50_ms: float | None
    """Of the latest successes, as is `e2e_p50_ms`."""
    e2e_p50_ms: float | None

    def __str__(self) -> str:
        plan = self.plan
        if plan.requests:
            progress = f"{self.finished:,}/{plan.requests:,}"
        else:
            progress = f"{self.elapsed_s:.0f}" + (f"/{plan.duration_s:.10g} s" if plan.duration_s else " s")
        words = [f"{plan.name}: {progress}", f"{self.ok:,} ok", f"{self.failed:,} failed"]
        if self.output_tokens and self.elapsed_s > 0:
            words.append(f"{self.output_tokens / self.elapsed_s:,.0f} tok/s")
        if self.ttft_p50_ms is not None:
            words.append(f"ttft {self.ttft_p50_ms:,.0f} ms")
        elif self.e2e_p50_ms is not None:
            words.append(f"e2e {self.e2e_p50_ms:,.0f} ms")
        return ", ".join(words)


class Progress:
    def __init__(self, plan: StagePlan) -> None:
        self._plan = plan
        self._ok = self._cancelled = self._finished = self._tokens = 0
        self._recent: deque[tuple[float | None, float]] = deque(maxlen=_RECENT_REQUESTS)

    def add(self, records: Sequence[Record]) -> None:
        self._finished += len(records)
        for record in records:
            if record.outcome == "ok":
                self._ok += 1
                self._tokens += output_tokens(record) or 0
                self._recent.append((record.ttft_ms, record.e2e_ms))
            elif record.outcome == "cancelled":
                self._cancelled += 1

    def at(self, elapsed_s: float) -> LiveFigures:
        failed = self._finished - self._ok - self._cancelled
        ttft_ms = nearest_rank((ttft for ttft, _ in self._recent if ttft is not None), 50)
        e2e_ms = nearest_rank((e2e for _, e2e in self._recent), 50)
        return LiveFigures(self._plan, elapsed_s, self._ok, failed, self._finished, self._tokens, ttft_ms, e2e_ms)
