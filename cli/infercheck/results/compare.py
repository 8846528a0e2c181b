"""Compares a result with an earlier one."""

from typing import TypeVar

from infercheck.errors import InputError
from infercheck.results.compare_load import compare_load
from infercheck.results.compare_probe import compare_probe
from infercheck.results.load import LoadResult
from infercheck.results.probe import ProbeResult

MIN_EFFECT = 0.1

R = TypeVar("R", bound=ProbeResult | LoadResult)


def against_baseline(baseline: ProbeResult | LoadResult, current: R, min_effect: float = MIN_EFFECT) -> R:
    """A copy of `current` with the differences marked and the verdict that follows from them."""
    compared = current.model_copy(deep=True)
    if isinstance(baseline, ProbeResult) and isinstance(compared, ProbeResult):
        compare_probe(baseline, compared)
    elif isinstance(baseline, LoadResult) and isinstance(compared, LoadResult):
        compare_load(baseline, compared, min_effect)
    else:
        raise InputError(
            f"the baseline is a {baseline.kind} result, and cannot be compared with a {current.kind} result"
        )
    return compared  # type: ignore[return-value]
