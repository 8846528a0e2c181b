"""What the gaps of a stream that was read in batches can tell.

All events of a batch have the time of its last one. So the first of them has a gap as long as the whole batch, and the
others have a gap of 0.
"""

from bisect import bisect_left, bisect_right
from itertools import compress
from math import ceil


def longest_exact_gap_us(gaps_us: list[int]) -> int:
    """Of the events that were read alone, as the one after any long stall is."""
    return max(compress(gaps_us, [*gaps_us[1:], 1]), default=0)


def events_before(times_us: list[int], moment_us: float) -> int:
    """How many of the stream's events came earlier, if the events of each batch shared its time evenly."""
    earlier = bisect_left(times_us, moment_us)
    if not 0 < earlier < len(times_us):
        return earlier
    start_us, end_us = times_us[earlier - 1 : earlier + 1]
    batch = bisect_right(times_us, end_us, earlier) - earlier
    return earlier + ceil(batch * (moment_us - start_us) / (end_us - start_us)) - 1
