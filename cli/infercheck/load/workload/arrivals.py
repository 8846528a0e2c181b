"""Computes the send times of an open loop from the plan and the seed alone, without a clock."""

import math
from collections.abc import Iterator
from itertools import chain
from random import Random

from infercheck.load.plan import StagePlan


def arrival_offsets(plan: StagePlan, seed: int) -> Iterator[float]:
    """Seconds from the start of the stage, in order."""
    first_rate = plan.rate or 0.0
    last_rate = first_rate if plan.end_rate is None else plan.end_rate
    mean_rate = (first_rate + last_rate) / 2
    count = plan.requests or max(1, round(mean_rate * (plan.duration_s or 0)))
    span_s = plan.duration_s or count / mean_rate
    random = Random(f"{seed} {plan.index}")
    if plan.arrivals == "constant":
        positions: Iterator[float] = (number / count for number in range(count))
    elif plan.requests:
        # Its rate is measured from the first request to the last, so those two stand where constant ones would.
        last = (count - 1) / count
        between = (last * position for position in _random_positions(count - 2, plan.burstiness, random))
        positions = chain([0.0], between, [last] if last else [])
    else:
        positions = _random_positions(count, plan.burstiness, random)
    last_moment_s = math.nextafter(span_s, 0)
    for position in positions:
        # Solves for the time by which this share of the area under the rate's straight line has passed.
        rate_then = math.sqrt(first_rate**2 + position * (last_rate**2 - first_rate**2))
        yield min(last_moment_s, span_s * position * 2 * mean_rate / (first_rate + rate_then)) if position else 0.0


def _random_positions(count: int, shape: float, random: Random) -> Iterator[float]:
    """Random positions from 0 to 1 with gamma gaps, so that even a short stage has exactly the requested rate.

    Each gap's share of the remainder has a beta distribution, so they can be drawn one at a time.
    """
    position = 0.0
    for remaining in range(count, 0, -1):
        position += (1 - position) * random.betavariate(shape, shape * remaining)
        yield position
