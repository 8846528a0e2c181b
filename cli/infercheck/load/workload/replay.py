"""A trace's rows as a stage sends them: scaled in time, spread, and made to fit the context."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from infercheck.discovery.server import ContextLimit
from infercheck.inputs.traffic.entry import Entry
from infercheck.load.scenario.model import Scenario
from infercheck.load.scenario.stage import StageConfig
from infercheck.load.workload.mix import Mix
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.own_requests import can_carry

_LARGEST_GROUP = 100_000


class Destination(NamedTuple):
    """One part of the mix, as discovery found it."""

    protocol: Protocol
    model: str
    limit: ContextLimit | None


class Replay:
    def __init__(self, scenario: Scenario, destinations: Sequence[Destination]) -> None:
        self._mix, self._destinations = Mix(scenario), destinations
        models = [each.model for each in destinations]
        self._part_by_model = {model: part for part, model in enumerate(models) if models.count(model) == 1}

    def rows(self, stage: StageConfig, counts: Counter[str] | None = None) -> Iterator[tuple[float, int, Entry]]:
        """Yields each row to send, with its time and its part. `counts` records the rows skipped or clamped."""
        return islice(self._fitted(stage, Counter() if counts is None else counts), stage.requests)

    def _fitted(self, stage: StageConfig, counts: Counter[str]) -> Iterator[tuple[float, int, Entry]]:
        trace = stage.trace
        assert trace is not None
        timed = ((entry.at_s or 0.0, entry) for entry in trace.timeline)
        for offset_s, entry in _spread(timed) if trace.spread else timed:
            offset_s /= trace.speed
            if stage.duration and offset_s >= stage.duration:
                counts["late"] += 1
                return
            part = self._part_by_model.get(entry.model or "", self._mix.part_of(counts["sent"]))
            protocol, _, limit = self._destinations[part]
            if entry.route and not can_carry(protocol, entry.route, entry.has_text):
                counts["route"] += 1
                continue
            if entry.is_empty:
                counts["empty"] += 1
                continue
            prompt, output = entry.prompt_tokens or 0, entry.output_tokens or 0
            if limit and (prompt + output > limit.tokens or prompt > limit.for_prompt):
                # The user's own text is never cut, so only its answer can be shortened.
                if trace.too_long == "skip" or (entry.has_text and prompt >= min(limit.tokens, limit.for_prompt + 1)):
                    counts["skip"] += 1
                    continue
                counts["clamp"] += 1
                output = min(output, max(1 if entry.has_text else limit.tokens // 2, limit.tokens - prompt))
                prompt = min(prompt, limit.tokens - output, limit.for_prompt)
                entry = entry._replace(prompt_tokens=prompt, output_tokens=output)
            counts["sent"] += 1
            yield offset_s, part, entry


def _spread(rows: Iterator[tuple[float, Entry]]) -> Iterator[tuple[float, Entry]]:
    group: list[Entry] = []
    began_s = gap_s = 0.0
    for offset_s, entry in rows:
        if group and (offset_s > began_s or len(group) == _LARGEST_GROUP):
            gap_s = offset_s - began_s
            yield from _spaced(group, began_s, gap_s)
            group = []
        began_s = offset_s
        group.append(entry)
    yield from _spaced(group, began_s, gap_s)


def _spaced(group: list[Entry], began_s: float, gap_s: float) -> Iterator[tuple[float, Entry]]:
    return ((began_s + gap_s * place / len(group), entry) for place, entry in enumerate(group))
