"""What the gaps of a stream that was read in batches can tell.

All events of a batch have the time of its last one. So the first of them has a gap as long as the whole batch, and the
others have a gap of 0.
"""

from itertools import compress, pairwise


def longest_exact_gap_us(gaps_us: list[int]) -> int:
    """Of the events that were read alone, as the one after any long stall is."""
    return max(compress(gaps_us, [*gaps_us[1:], 1]), default=0)


def spread_evenly(gaps_us: list[int]) -> list[int]:
    """Shares the time of each batch among its events."""
    edges = [*compress(range(len(gaps_us)), gaps_us), len(gaps_us)]
    even = gaps_us[: edges[0]]
    for start, end in pairwise(edges):
        even += [gaps_us[start] // (end - start)] * (end - start)
    return even
