"""How far two runs of the same system can differ by chance."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist, fmean, variance

FEWEST_BLOCKS = 4
_MOST_CORRELATION = 0.6


def between_blocks(before: Sequence[float], after: Sequence[float], chance: float) -> float:
    """The difference that two runs exceed with probability `chance`, by Welch's test on their blocks."""
    variances = [_variance_of_mean(blocks) for blocks in (before, after)]
    if not any(variances):
        return 0.0
    freedom = sum(variances) ** 2 / (variances[0] ** 2 / (len(before) - 1) + variances[1] ** 2 / (len(after) - 1))
    return t_quantile(chance, freedom) * math.sqrt(sum(variances))


def between_shares(failed: int, of: int, other_of: int, chance: float) -> tuple[float, float]:
    """The range of shares that a run of `other_of` requests shows by chance, after `failed` in `of`.

    Anscombe's arcsine makes a share's variance independent of the share, so this holds at zero failures too.
    """
    angle = math.asin(math.sqrt((failed + 3 / 8) / (of + 3 / 4)))
    reach = _z(chance) * math.sqrt(1 / (4 * of + 2) + 1 / (4 * other_of + 2))
    low, high = (math.sin(min(max(edge, 0), math.pi / 2)) ** 2 for edge in (angle - reach, angle + reach))
    return (low * (other_of + 3 / 4) - 3 / 8) / other_of, (high * (other_of + 3 / 4) - 3 / 8) / other_of


def t_quantile(chance: float, freedom: float) -> float:
    """The value that Student's t exceeds with probability `chance`; a closed form, good from 3 degrees of freedom."""
    return math.sqrt(freedom * math.expm1(_z(chance) ** 2 * (freedom - 1.5) / (freedom - 1) ** 2))


def _z(chance: float) -> float:
    return -NormalDist().inv_cdf(chance)


def _variance_of_mean(blocks: Sequence[float]) -> float:
    spread = variance(blocks)
    if not spread:
        return 0.0
    # A queue remembers: when a slow block tends to follow a slow one, the blocks say less than their number suggests.
    mean = fmean(blocks)
    correlation = sum((a - mean) * (b - mean) for a, b in pairwise(blocks)) / (spread * (len(blocks) - 1))
    correlation = min(max(correlation, 0), _MOST_CORRELATION)
    return spread / len(blocks) * (1 + correlation) / (1 - correlation)
