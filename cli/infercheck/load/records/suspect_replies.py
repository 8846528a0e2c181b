"""Decides on the replies that look broken, but that a healthy model may write now and then.

Real text is sometimes repetitive, and a small model sometimes loops. The server is blamed only if the same defect comes
on unrelated prompts, so such a reply waits for others.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from infercheck.load.records.format import Record, SampleMark, Suspicion
from infercheck.results.outcomes import Outcome

_FEWEST_PROMPTS, _LEAST_SHARE = 3, 0.02
_PLAIN_PROMPTS, _PLAIN_SHARE = 8, 0.2
"""This much evidence need not wait for the end of the stage."""
_MOST_HELD = 2000


@dataclass
class _Evidence:
    held: list[tuple[Record, Suspicion]] = field(default_factory=list)
    prompts: set[int] = field(default_factory=set)
    count: int = 0
    is_confirmed: bool = False


class SuspectReplies:
    def __init__(self) -> None:
        self._replies: Counter[int] = Counter()
        self._evidence: defaultdict[tuple[int, str], _Evidence] = defaultdict(_Evidence)
        self._samples: list[SampleMark] = []

    def decided(self, records: Iterable[Record]) -> list[Record]:
        """Returns the records whose outcome is final, which may include some that were held back earlier."""
        ready = []
        for record in records:
            self._replies[record.part] += record.outcome == Outcome.OK
            suspicion, record.suspicion = record.suspicion, None
            if suspicion is None:
                ready.append(record)
                continue
            evidence = self._evidence[record.part, suspicion.defect]
            evidence.held.append((record, suspicion))
            evidence.count += 1
            if len(evidence.prompts) < _PLAIN_PROMPTS:
                evidence.prompts.add(suspicion.prompt)
            self._weigh(record.part, evidence, _PLAIN_PROMPTS, _PLAIN_SHARE)
            if evidence.is_confirmed or len(evidence.held) >= _MOST_HELD:
                ready += self._released(record.part, evidence)
        return ready

    def release(self) -> list[Record]:
        """Decides on every record that is still held, and starts afresh for the next stage."""
        records = [each for (part, _), evidence in self._evidence.items() for each in self._released(part, evidence)]
        self._evidence.clear()
        self._replies.clear()
        return records

    def take_samples(self) -> list[SampleMark]:
        """Those of the replies that have been found broken."""
        samples, self._samples = self._samples, []
        return samples

    def _weigh(self, part: int, evidence: _Evidence, prompts: int, share: float) -> None:
        evidence.is_confirmed |= len(evidence.prompts) >= prompts and evidence.count >= share * self._replies[part]

    def _released(self, part: int, evidence: _Evidence) -> list[Record]:
        self._weigh(part, evidence, _FEWEST_PROMPTS, _LEAST_SHARE)
        held, evidence.held = evidence.held, []
        for record, suspicion in held if evidence.is_confirmed else ():
            record.outcome, record.message = Outcome.INVALID_OUTPUT, suspicion.message
            self._samples += filter(None, [suspicion.sample])
        return [record for record, _ in held]
