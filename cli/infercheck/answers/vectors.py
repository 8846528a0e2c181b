"""Compares embeddings, for both commands."""

import math
from collections.abc import Sequence


def cosine(first: Sequence[float], second: Sequence[float]) -> float:
    """It is 0 for vectors that cannot be compared."""
    size = math.hypot(*first) * math.hypot(*second)
    if len(first) != len(second) or not 0 < size < math.inf:
        return 0.0
    return sum(a * b for a, b in zip(first, second, strict=True)) / size
