"""Compares embeddings, for both commands."""

import math
from collections.abc import Sequence

SAME_TEXT_COSINE = 0.97
"""Padding and batched kernels move a vector by much less than this, even with 8-bit weights."""


def cosine(first: Sequence[float], second: Sequence[float]) -> float:
    """It is 0 for vectors that cannot be compared."""
    size = math.hypot(*first) * math.hypot(*second)
    if len(first) != len(second) or not 0 < size < math.inf:
        return 0.0
    return sum(a * b for a, b in zip(first, second, strict=True)) / size
