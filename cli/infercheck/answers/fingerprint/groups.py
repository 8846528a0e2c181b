"""Sorts the answers to one repeated request into groups. Replicas that disagree give a few tight groups, far apart."""

from collections.abc import Sequence
from dataclasses import dataclass

from infercheck.answers.fingerprint.distance import Method, distance
from infercheck.results.fingerprint import Answer

_MOST_GROUPS = 4
_TIGHTNESS = 4
"""The members of a group lie this many times nearer to each other than the farthest answers do."""


@dataclass(frozen=True)
class Split:
    groups: list[list[int]]
    """The indexes of each group's answers, with the largest group first."""
    gap: float
    """The distance between the two largest groups."""

    def lasts(self) -> bool:
        """Whether the second group keeps coming. One that dies out was the replicas' prefix caches warming up."""
        half = sum(map(len, self.groups)) / 2
        late = [sum(index >= half for index in group) for group in self.groups[:2]]
        return len(self.groups[1]) > 1 and all(
            3 * count >= len(group) for count, group in zip(late, self.groups, strict=False)
        )


def find_split(method: Method, answers: Sequence[Answer], least_gap: float) -> Split | None:
    """None if the answers agree, or if they scatter, as they do under sampling and batching noise."""

    def apart(one: int, other: int) -> float:
        return distance(method, [(answers[one], answers[other])])

    widest = max((apart(one, other) for one in range(len(answers)) for other in range(one)), default=0.0)
    if widest <= least_gap:
        return None
    groups: list[list[int]] = []
    for index in range(len(answers)):
        nearest = min(groups, key=lambda group: apart(group[0], index), default=None)
        if nearest and apart(nearest[0], index) <= widest / _TIGHTNESS:
            nearest.append(index)
        else:
            groups.append([index])
    groups.sort(key=len, reverse=True)
    if not 2 <= len(groups) <= _MOST_GROUPS or (gap := apart(groups[0][0], groups[1][0])) <= least_gap:
        return None
    return Split(groups, gap)
