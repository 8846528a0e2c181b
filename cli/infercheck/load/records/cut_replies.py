"""Finds the replies that were cut although they claim a proper ending.

A gateway such as LiteLLM ends a stream that broke upstream with the finish reason `stop`. Only the length gives it
away, and only if the server forces lengths as asked. One reply cannot show that, so a short one waits for others.
"""

from collections import defaultdict
from collections.abc import Iterable

from infercheck.load.records.format import ForcedLength, Record
from infercheck.results.outcomes import Outcome

_WELL_SHORT = 0.8
_FEWEST_FULL = 3
_SETTLED_SHORT_REPLIES = 8
_SETTLED_REPLIES = 32


class CutReplies:
    """What one stage has shown about a part of the mix still counts in the next, where most replies may be cut."""

    def __init__(self) -> None:
        self._parts: defaultdict[int, _PartEvidence] = defaultdict(_PartEvidence)

    def decided(self, records: Iterable[Record]) -> list[Record]:
        """Returns the records whose outcome is final, which may include some that were held back earlier."""
        ready = []
        for record in records:
            length, record.forced_length = record.forced_length, None
            if length is None or record.outcome != Outcome.OK:
                ready.append(record)
            else:
                ready += self._parts[record.part].add(record, length)
        return ready

    def release(self) -> list[Record]:
        """Decides on every record that is still held, as at the end of a stage."""
        return [record for part in self._parts.values() for record in part.release()]


class _PartEvidence:
    def __init__(self) -> None:
        self._held: list[tuple[Record, ForcedLength]] = []
        self._full = self._full_mid_sentence = self._short = self._short_mid_sentence = 0
        self._longest_full = 0
        self._has_forced_lengths = False

    def add(self, record: Record, length: ForcedLength) -> list[Record]:
        if length.got >= length.asked - 1:
            self._full += 1
            self._full_mid_sentence += length.mid_sentence
            self._longest_full = max(self._longest_full, length.got)
            return [record]
        self._short += 1
        self._short_mid_sentence += length.mid_sentence
        if length.got >= _WELL_SHORT * length.asked:
            return [record]
        self._held.append((record, length))
        is_settled = self._full + self._short >= _SETTLED_REPLIES and self._short >= _SETTLED_SHORT_REPLIES
        return self.release() if is_settled else []

    def release(self) -> list[Record]:
        # A server that ignores the option lets the model stop by itself, which it does at the end of a sentence.
        model_stops = self._full_mid_sentence > 0 and 2 * self._short_mid_sentence <= self._short
        mostly_full = self._full >= max(_FEWEST_FULL, 0.9 * self._short)
        self._has_forced_lengths |= mostly_full and not (self._short and model_stops)
        held, self._held = self._held, []
        for record, length in held:
            if self._has_forced_lengths and not model_stops and length.got < self._longest_full - 1:
                record.outcome = Outcome.TRUNCATED
                record.message = (
                    f"the reply stopped after {length.got} of {length.asked} forced tokens with the finish reason "
                    f"{record.finish or 'missing'}, while other replies reach the forced length"
                )
        return [record for record, _ in held]
