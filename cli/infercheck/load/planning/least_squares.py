"""Non-negative least squares for a handful of unknowns. NumPy has none, and SciPy is larger than this program."""

import math
from collections.abc import Sequence
from operator import mul

Equation = tuple[Sequence[float], float]
"""The factor of each unknown, and what their sum should be."""

_RIDGE = 1e-7
"""Unknowns that the equations cannot tell apart share the effect, instead of making the system singular."""
_NO_GAIN = 1e-10


def solve_non_negative(equations: Sequence[Equation]) -> list[float]:
    """Lawson and Hanson's method, on the normal equations."""
    columns = list(zip(*(factors for factors, _ in equations), strict=True))
    norms = [math.hypot(*column) or 1 for column in columns]
    scaled = [[value / norm for value in column] for column, norm in zip(columns, norms, strict=True)]
    gram = [[sum(map(mul, one, other)) + _RIDGE * (one is other) for other in scaled] for one in scaled]
    targets = [target for _, target in equations]
    moments = [sum(map(mul, column, targets)) for column in scaled]
    x, free = [0.0] * len(columns), list[int]()
    for _ in range(4 * len(columns)):
        gains = [(moments[i] - sum(map(mul, gram[i], x)), i) for i in range(len(x)) if i not in free]
        gain, best = max(gains, default=(0, 0))
        if gain < _NO_GAIN:
            break
        free.append(best)
        while free:
            trial = _solve([[*(gram[i][j] for j in free), moments[i]] for i in free])
            blocked = [(x[i] / (x[i] - value or 1), i) for i, value in zip(free, trial, strict=True) if value <= 0]
            share, dropped = min(blocked, default=(1, -1))
            for i, value in zip(free, trial, strict=True):
                x[i] += share * (value - x[i])
            if not blocked:
                break
            x[dropped] = 0
            free.remove(dropped)
    return [max(value, 0) / norm for value, norm in zip(x, norms, strict=True)]


def _solve(rows: list[list[float]]) -> list[float]:
    """Each row ends with its target. The matrix is positive definite, so it needs no pivoting."""
    for index, pivot in enumerate(rows):
        pivot[:] = [value / pivot[index] for value in pivot]
        for row in rows:
            if row is not pivot:
                row[:] = [value - row[index] * other for value, other in zip(row, pivot, strict=True)]
    return [row[-1] for row in rows]
