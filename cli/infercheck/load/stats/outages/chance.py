"""Whether failures lie closer together than the failure rate in the rest of the stage explains."""

import math

_FALSE_ALARM_CHANCE = 0.002
"""Bursts of every size are tried, and each size has this chance. Together they stay under 1% for a stage."""


def is_beyond_chance(failures: int, exposed: int, all_failures: int, all_requests: int, odds: float = 1) -> bool:
    """`failures` of `exposed` successive requests failed, beginning with the first.

    `odds` is how many times likelier some other sign makes one cause than chance.
    """
    failed_elsewhere, elsewhere = all_failures - failures, all_requests - exposed
    # A few failures elsewhere give only a rough rate, so each failure of the burst raises the estimate for the next.
    log_all_fail = sum(math.log((failed_elsewhere + seen + 0.5) / (elsewhere + seen + 1)) for seen in range(failures))
    log_ways = math.lgamma(exposed) - math.lgamma(failures) - math.lgamma(exposed - failures + 1)
    return log_ways + log_all_fail + math.log(elsewhere + 1) < math.log(odds * _FALSE_ALARM_CHANCE)
