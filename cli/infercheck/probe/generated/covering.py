"""Chooses few requests in which every pair of features meets. The same features always give the same requests."""

import random
from collections.abc import Iterable, Iterator, Sequence

from infercheck.probe.generated.features import Feature, Hides, Row, as_sent, hidden_by

_SHARE_OF_UNUSUAL_DRAWS = 0.35
_OWN_PAIR_WEIGHT = 100
"""A row is built around one feature, whose pairs come first. That keeps a costly feature to few rows."""


class Covering:
    """A greedy covering array that can be planned again when some features turn out not to go together.

    A row counts for a pair only if nothing else in it hides more than the pair itself does. A costly feature cannot
    have that many rows, so its pairs count wherever some content is left to judge.

    Sets of features are held as the bits of an integer, since planning tries each feature at each step of each row.
    """

    def __init__(self, features: Sequence[Feature], most_tokens: int, is_frugal: bool = False) -> None:
        """A frugal array has fewer rows, since any row counts for all the pairs in it."""
        self._features = sorted(features, key=lambda each: (-each.tokens * each.is_costly, -hidden_by(as_sent(each))))
        self._most_tokens = most_tokens
        self._places = {feature: place for place, feature in enumerate(self._features)}
        self._sent_with = [self._bits(as_sent(feature)) for feature in self._features]
        self._rivals = [
            self._bits(other for other in features if other is not each and each.slot and other.slot == each.slot)
            for each in self._features
        ]
        self._costly = self._bits(feature for feature in features if feature.is_costly)
        self._is_frugal = is_frugal
        self._hiding = {
            level: self._bits(each for each in features if hidden_by(as_sent(each)) is level) for level in Hides
        }
        self._forbidden: list[int] = []
        # For each feature, those that it has yet to meet. It meets itself in any row.
        self._open = [(1 << len(features)) - 1] * len(features)

    def forbid(self, row: Row) -> None:
        """No later row will hold all of these features."""
        if row <= self._places.keys():
            self._forbidden.append(self._bits(row))

    def mark_covered(self, row: Row) -> None:
        self._close(self._open, self._bits(feature for feature in row if feature in self._places))

    def plan(self) -> list[Row]:
        """Rows that cover every pair which is still open and can be sent."""
        unmet, rows = list(self._open), []
        for first in range(len(self._features)):
            while unmet[first]:
                second = next(_places_in(unmet[first]))
                seed = self._sent_with[first] | self._sent_with[second]
                if self._is_allowed(seed):
                    rows.append(self._grown(seed, first, unmet))
                    self._close(unmet, rows[-1])
                unmet[first] &= ~(1 << second)
                unmet[second] &= ~(1 << first)
        return [self._row(bits) for bits in rows]

    def draw(self, chance: random.Random) -> Row:
        """A row of any depth, for exploring."""
        bits, count = 0, len(self._features)
        for place in chance.sample(range(count), chance.randint(min(3, count), count)):
            is_usual = (self._hiding[Hides.NOTHING] & ~self._costly) >> place & 1
            is_wanted = is_usual or chance.random() < _SHARE_OF_UNUSUAL_DRAWS
            if is_wanted and self._fits(bits | self._sent_with[place]):
                bits |= self._sent_with[place]
        return self._row(bits)

    def _grown(self, row: int, first: int, unmet: list[int]) -> int:
        most = max(self._level(row), Hides.THE_ANSWER if row & self._costly else Hides.NOTHING)
        barred = sum(bits for level, bits in self._hiding.items() if level > most and not self._is_frugal)

        def gain(place: int) -> int:
            added = self._sent_with[place] & ~row
            if added & barred:
                return 0
            pairs = sum((unmet[each] & self._counting(each, row | added)).bit_count() for each in _places_in(added))
            return pairs + _OWN_PAIR_WEIGHT * (unmet[first] & added).bit_count()

        while True:
            gains = sorted((-gain(place), place) for place in range(len(self._features)))
            larger = (row | self._sent_with[place] for loss, place in gains if loss)
            if (best := next(filter(self._fits, larger), None)) is None:
                return row
            row = best

    def _counting(self, place: int, row: int) -> int:
        """The features whose pairs with this one the row counts for."""
        level = self._level(row)
        counting = self._hiding[level] | (0 if level is Hides.ALL_CONTENT else self._costly)
        return row if self._is_frugal or counting >> place & 1 else row & counting

    def _level(self, row: int) -> Hides:
        return next((level for level in reversed(Hides) if row & self._hiding[level]), Hides.NOTHING)

    def _close(self, unmet: list[int], row: int) -> None:
        for place in _places_in(row):
            unmet[place] &= ~self._counting(place, row)

    def _is_allowed(self, row: int) -> bool:
        has_rivals = any(self._rivals[place] & row for place in _places_in(row))
        return not has_rivals and all(forbidden & ~row for forbidden in self._forbidden)

    def _fits(self, row: int) -> bool:
        tokens = sum(self._features[place].tokens for place in _places_in(row))
        return tokens <= self._most_tokens and self._is_allowed(row)

    def _bits(self, features: Iterable[Feature]) -> int:
        return sum(1 << self._places[feature] for feature in features)

    def _row(self, bits: int) -> Row:
        return frozenset(self._features[place] for place in _places_in(bits))


def _places_in(bits: int) -> Iterator[int]:
    while bits:
        yield (bits & -bits).bit_length() - 1
        bits &= bits - 1
