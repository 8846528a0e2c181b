"""Compares a result with an earlier one."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import TypeVar

from infercheck.errors import InputError
from infercheck.results.base import ComparedRuns
from infercheck.results.compare_load import compare_load
from infercheck.results.compare_probe import compare_probe
from infercheck.results.load import LoadResult
from infercheck.results.probe import ProbeResult
from infercheck.results.run_names import engines_of, run_names

MIN_EFFECT = 0.1

R = TypeVar("R", bound=ProbeResult | LoadResult)


def against_baseline(
    baseline: ProbeResult | LoadResult,
    current: R,
    min_effect: float = MIN_EFFECT,
    paths: Sequence[PurePath | None] = (None, None),
) -> R:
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
    before, after = run_names([baseline, current], paths)
    compared.compared = ComparedRuns(
        baseline=before,
        baseline_started_at=baseline.started_at,
        current=after,
        baseline_engine=engines_of(baseline),
        current_engine=engines_of(current),
    )
    return compared  # type: ignore[return-value]
