"""Which part of the mix a request belongs to."""

from bisect import bisect_right
from itertools import accumulate

from infercheck.load.scenario.model import Scenario
from infercheck.load.workload.draws import PART, evenly


class Mix:
    def __init__(self, scenario: Scenario) -> None:
        self._seed = scenario.seed
        self._bounds = list(accumulate(part.share for part in scenario.parts))[:-1]

    def part_of(self, number: int) -> int:
        return bisect_right(self._bounds, evenly(PART, self._seed, number)) if self._bounds else 0
