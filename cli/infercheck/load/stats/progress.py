"""The progress line."""

from collections import Counter, deque
from collections.abc import Sequence

from infercheck.load.plan import StagePlan
from infercheck.load.records.format import Record
from infercheck.load.stats.percentiles import nearest_rank
from infercheck.load.stats.table import output_tokens
from infercheck.results.outcomes import Outcome

_RECENT_REQUESTS = 200


class Progress:
    def __init__(self, plan: StagePlan) -> None:
        self._plan = plan
        self._outcomes: Counter[str] = Counter()
        self._tokens = 0
        self._recent: deque[tuple[float | None, float]] = deque(maxlen=_RECENT_REQUESTS)

    def add(self, records: Sequence[Record]) -> None:
        for record in records:
            self._outcomes[record.outcome] += 1
            if record.outcome == Outcome.OK:
                self._tokens += output_tokens(record) or 0
                self._recent.append((record.ttft_ms, record.e2e_ms))

    def line(self, elapsed_s: float) -> str:
        """Its latency is the median of the latest successes."""
        plan, finished, ok = self._plan, self._outcomes.total(), self._outcomes[Outcome.OK]
        if plan.requests:
            reached = f"{finished:,}/{plan.requests:,}"
        elif plan.duration_s and elapsed_s > plan.duration_s:
            reached = "draining"
        else:
            reached = f"{elapsed_s:.0f}" + (f"/{plan.duration_s:.10g} s" if plan.duration_s else " s")
        words = [
            f"{plan.name}: {reached}",
            f"{ok:,} ok",
            f"{finished - ok - self._outcomes[Outcome.CANCELLED]:,} failed",
        ]
        if self._tokens and elapsed_s > 0:
            words.append(f"{self._tokens / elapsed_s:,.0f} tok/s")
        if (ttft_ms := nearest_rank((ttft for ttft, _ in self._recent if ttft is not None), 50)) is not None:
            words.append(f"ttft {ttft_ms:,.0f} ms")
        elif (e2e_ms := nearest_rank((e2e for _, e2e in self._recent), 50)) is not None:
            words.append(f"e2e {e2e_ms:,.0f} ms")
        return ", ".join(words)
