"""Sorts the answers to one repeated request into groups. Replicas that disagree give a few tight groups, far apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, product
from statistics import fmean

from infercheck.answers.fingerprint.distance import Method, distance
from infercheck.results.fingerprint import Answer

_MOST_GROUPS = 4
_TIGHTNESS = 4
"""Neighbours in a group lie this many times nearer to each other than the farthest answers do."""
_SPACE_OVER_SPREAD = 2
"""The empty space between two groups, over the mean distance within groups. Noise leaves smaller holes by chance."""
_SPACE_OVER_SPREAD_OF_A_FEW = 4
"""A few answers that lie apart may be the tail of the noise, where holes are wider."""
_A_FEW = 3


@dataclass(frozen=True)
class Split:
    groups: list[list[int]]
    """The indexes of each group's answers, with the largest group first."""
    gap: float
    """The mean distance between the two largest groups."""

    def lasts(self) -> bool:
        """Whether the second group keeps coming. One that dies out was the replicas' prefix caches warming up."""
        half = sum(map(len, self.groups)) / 2
        late = [sum(index >= half for index in group) for group in self.groups[:2]]
        return len(self.groups[1]) > 1 and all(
            3 * count >= len(group) for count, group in zip(late, self.groups, strict=False)
        )


def find_split(method: Method, answers: Sequence[Answer], least_gap: float) -> Split | None:
    """None if the answers agree, or if they scatter, as they do under sampling and batching noise."""
    distances = {
        (one, other): distance(method, [(answers[one], answers[other])])
        for one, other in combinations(range(len(answers)), 2)
    }

    def apart(one: int, other: int) -> float:
        return distances[min(one, other), max(one, other)]

    reach = max(distances.values(), default=0.0) / _TIGHTNESS
    groups = _linked(len(answers), lambda one, other: apart(one, other) <= reach)
    if not 2 <= len(groups) <= _MOST_GROUPS:
        return None
    between = [apart(*pair) for pair in product(*groups[:2])]
    spread = fmean([apart(*pair) for group in groups for pair in combinations(group, 2)] or [0])
    margin = _SPACE_OVER_SPREAD if len(groups[1]) > _A_FEW else _SPACE_OVER_SPREAD_OF_A_FEW
    if (gap := fmean(between)) <= least_gap or min(between) < margin * spread:
        return None
    return Split(groups, gap)


def _linked(count: int, are_neighbours: Callable[[int, int], bool]) -> list[list[int]]:
    """Single-linkage groups, the largest first. Groups of a fixed radius would cut even smooth noise into pieces."""
    groups: list[list[int]] = []
    for index in range(count):
        near = [group for group in groups if any(are_neighbours(member, index) for member in group)]
        groups = [*(group for group in groups if group not in near), sorted(chain(*near, [index]))]
    return sorted(groups, key=lambda group: (-len(group), group[0]))
