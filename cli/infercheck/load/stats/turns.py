"""Latency and cache hits for each turn of a stage's conversations."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field

from infercheck.load.records.format import Record
from infercheck.load.stats.percentiles import Samples
from infercheck.load.stats.summary import ratio
from infercheck.results.load import TurnFigures
from infercheck.results.outcomes import Outcome


@dataclass
class _Turn:
    prompt_tokens: int = 0
    with_prompt_tokens: int = 0
    cached_tokens: int | None = None
    ttft_ms: "array[float]" = field(default_factory=lambda: array("d"))
    e2e_ms: "array[float]" = field(default_factory=lambda: array("d"))


class TurnStats:
    def __init__(self) -> None:
        self._turns: defaultdict[int, _Turn] = defaultdict(_Turn)

    def add(self, record: Record) -> None:
        if record.outcome != Outcome.OK:
            return
        turn = self._turns[record.turn]
        turn.e2e_ms.append(record.e2e_ms)
        if record.ttft_ms is not None:
            turn.ttft_ms.append(record.ttft_ms)
        if record.prompt_tokens is not None:
            turn.prompt_tokens += record.prompt_tokens
            turn.with_prompt_tokens += 1
        if record.cached_tokens is not None:
            turn.cached_tokens = (turn.cached_tokens or 0) + record.cached_tokens

    def figures(self) -> list[TurnFigures]:
        """Empty unless some conversation went past its first turn."""
        return [_figures(number, turn) for number, turn in sorted(self._turns.items())] if any(self._turns) else []


def _figures(number: int, turn: _Turn) -> TurnFigures:
    return TurnFigures(
        turn=number + 1,
        requests=len(turn.e2e_ms),
        prompt_tokens_mean=ratio(turn.prompt_tokens, turn.with_prompt_tokens),
        cached_share=None if turn.cached_tokens is None else ratio(turn.cached_tokens, turn.prompt_tokens),
        ttft_ms=Samples.of(turn.ttft_ms).distribution(),
        e2e_ms=Samples.of(turn.e2e_ms).distribution(),
    )
