"""Decides whether many results are ranked, followed over time, or both."""

from collections.abc import Mapping

from infercheck.errors import InputError
from infercheck.results.compare import MIN_EFFECT
from infercheck.results.load import LoadResult
from infercheck.results.probe import ProbeResult
from infercheck.results.ranking.model import Ranking, RunSummary
from infercheck.results.ranking.ranks import add_ranks
from infercheck.results.ranking.trend import load_trend, probe_trend

MIN_EFFECT_OF_A_RANK = 0.05
"""Lower than for a regression: a false one fails a build, while a few percent of a GPU bill are worth knowing."""


def build_ranking(
    runs: Mapping[str, ProbeResult | LoadResult], min_effect: float | None, rank: bool, trend: bool
) -> Ranking:
    """If neither `rank` nor `trend` is asked for, the runs decide."""
    if len({result.kind for result in runs.values()}) > 1:
        probe = next(name for name, result in runs.items() if result.kind == "probe")
        raise InputError(f"{probe} is a probe's result, and cannot be compared with the results of load runs")
    is_of_probes = any(result.kind == "probe" for result in runs.values())
    if is_of_probes and rank:
        raise InputError("only load runs can be ranked", "Leave out --rank to see the probes' findings over time.")
    if not (rank or trend):
        results = [result for result in runs.values() if isinstance(result, LoadResult)]
        trend = is_of_probes or _are_repeats(results)
        # Without a name, or at several URLs, the runs may just as well be configurations that were tried in turn.
        urls = {result.targets[0].url for result in results if result.targets}
        rank = not is_of_probes and not (trend and results[0].name and len(urls) <= 1)
    if trend:
        runs = dict(sorted(runs.items(), key=lambda run: run[1].started_at.timestamp()))
    usual_effect = MIN_EFFECT_OF_A_RANK if rank else MIN_EFFECT
    ranking = Ranking(
        min_effect=usual_effect if min_effect is None else min_effect, runs=[_summary(*run) for run in runs.items()]
    )
    loads = {name: result for name, result in runs.items() if isinstance(result, LoadResult)}
    if is_of_probes:
        ranking.trend = probe_trend({name: each for name, each in runs.items() if isinstance(each, ProbeResult)})
    elif trend:
        ranking.trend = load_trend(loads, MIN_EFFECT if min_effect is None else min_effect)
    if rank:
        add_ranks(ranking, loads)
    return ranking


def _are_repeats(results: list[LoadResult]) -> bool:
    """Whether the runs sent one scenario to one configuration, as far as their results tell."""
    measured = [result for result in results if result.stages]
    setups = [
        (result.workload, result.gpus, result.gpu_hour_price, result.name or [each.url for each in result.targets])
        for result in measured
    ]
    return len({result.name for result in results}) == 1 and all(setup == setups[0] for setup in setups)


def _summary(name: str, result: ProbeResult | LoadResult) -> RunSummary:
    urls = list(dict.fromkeys(target.url for target in result.targets))
    run = RunSummary(name=name, started_at=result.started_at, verdict=result.verdict, urls=urls)
    if isinstance(result, LoadResult):
        run.models = list(dict.fromkeys(target.model for target in result.targets))
        run.tags, run.gpus, run.gpu_hour_price = result.tags, result.gpus, result.gpu_hour_price
    return run
