"""Finds the workloads that runs share, ranks each, and warns of what makes the contest uneven."""

from collections.abc import Iterator, Mapping

from infercheck.errors import InputError
from infercheck.results.base import Notice
from infercheck.results.load import LoadResult, StageResult, StageWorkload
from infercheck.results.metrics import CAPACITY, LATENCIES
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.ranking.model import Basis, Ranking
from infercheck.results.ranking.standings import Entrant, rank_workload
from infercheck.results.ranking.steps import gates_of, rule_key

_MOST_NAMED = 4


def add_ranks(ranking: Ranking, runs: Mapping[str, LoadResult]) -> None:
    """Every stage must name its workload, which those of release 0.1 do only once it has been filled in."""
    measured = {name: result for name, result in runs.items() if result.stages}
    workloads: dict[str, StageWorkload] = {}
    stages: dict[str, dict[str, dict[int, StageResult]]] = {}
    for name, result in measured.items():
        for position, stage in enumerate(result.stages):
            if stage.workload and not stage.superseded:
                workloads.setdefault(stage.workload.id, stage.workload)
                stages.setdefault(stage.workload.id, {}).setdefault(name, {})[position] = stage
    if measured and not any(len(senders) == len(measured) for senders in stages.values()):
        raise _nothing_in_common(measured)
    ranking.basis = basis = _basis(measured)
    for key, senders in stages.items():
        if len(senders) >= min(2, len(measured)):
            entrants = [Entrant(name, runs[name], its_stages) for name, its_stages in senders.items()]
            ranking.workloads.append(rank_workload(workloads[key], entrants, basis, ranking.min_effect))
    for name in measured:
        if unsent := [workloads[key].name for key, senders in stages.items() if name not in senders]:
            ranking.warnings.append(_uneven(f"{name} did not send every workload. It lacks {_names(unsent, '; ')}."))
    ranking.warnings += [*_troubled_runs(runs), *_uneven_terms(measured, basis)]
    ranked = [standing for each in ranking.workloads for standing in each.standings if standing.capacity]
    if unchecked := [standing.run for standing in ranked if not standing.content_checked]:
        message = (
            f"The content of {_names(unchecked)} went unchecked, as no canary was answered at the step that counts."
        )
        remedy = "A fast run may be a broken one. Check its answers with `infercheck probe`."
        ranking.warnings.append(Notice(code=NoticeCode.UNCHECKED_CONTENT, message=message, remedy=remedy))


def _basis(runs: Mapping[str, LoadResult]) -> Basis:
    if all(result.gpus and result.gpu_hour_price for result in runs.values()):
        return "cost"
    return "per_gpu" if all(result.gpus for result in runs.values()) else "throughput"


def _nothing_in_common(runs: Mapping[str, LoadResult]) -> InputError:
    sent = {name: [stage.workload.name for stage in result.stages if stage.workload] for name, result in runs.items()}
    listed = "".join(f"\n  {name}: {_names(workloads, '; ')}" for name, workloads in sent.items())
    hint = "Run the same scenario against each configuration. The model, the URL and the loads may differ."
    if set.intersection(*map(set, sent.values())):
        hint = f"Workloads of equal lengths differ in another key, such as stream, extra or a file's content. {hint}"
    return InputError(f"these results have no workload in common:{listed}", hint)


def _troubled_runs(runs: Mapping[str, LoadResult]) -> Iterator[Notice]:
    for name, result in runs.items():
        problem = next((each.message for each in result.problems if each.code != NoticeCode.NO_CAPACITY), "")
        if not result.stages:
            yield _uneven(f"{name} measured nothing, so it is not ranked. {problem}".rstrip())
        elif problem:
            yield _uneven(f"{name} is ranked only by its steps that met the gates, and had a problem. {problem}")


def _uneven_terms(runs: Mapping[str, LoadResult], basis: Basis) -> Iterator[Notice]:
    results = list(runs.values())
    if basis == "throughput":
        lacking = _names([name for name, result in runs.items() if not result.gpus])
        message = f"The ranks ignore the size of each server, because no GPU count is known for {lacking}."
        yield _uneven(message, "Give each run --gpus, and --gpu-hour-price to rank by cost.")
    elif basis == "per_gpu" and any(result.gpu_hour_price for result in results):
        lacking = _names([name for name, result in runs.items() if not result.gpu_hour_price])
        message = f"The ranks ignore cost, because no price is known for {lacking}."
        yield _uneven(message, "Give each run --gpu-hour-price.")
    gates = [gates_of(result, range(len(result.stages))) for result in results]
    if len({frozenset(map(rule_key, each)) for each in gates}) > 1:
        yield _uneven("The runs had different gates, so each was also held to the gates of the others.")
    if rules := [gate.rule for result in results for gate in result.gates if gate.metric == CAPACITY]:
        yield _uneven(f"The ranks do not apply gates on capacity, such as '{rules[0]}'. Compare the capacities below.")
    if any(result.slo_ms != results[0].slo_ms for result in results):
        message = "The runs had different `slo` limits, and each one's attainment was measured against its own."
        yield _uneven(message, "Run them again with the same `slo`.")
    if gates and not any(gate.metric in (*LATENCIES, "attainment", "goodput_per_s") for each in gates for gate in each):
        message = "No run had a limit on latency, so a load counts however long its users waited."
        yield _uneven(message, "Give the runs a gate such as 'ttft.p95 < 500ms'.")
    if len({tuple(target.model for target in result.targets) for result in results}) > 1:
        yield _uneven(
            "The runs used different models. Their tokens may differ in length, and their answers in quality."
        )


def _uneven(message: str, remedy: str | None = None) -> Notice:
    return Notice(code=NoticeCode.UNEVEN_RANKING, message=message, remedy=remedy)


def _names(names: list[str], separator: str = ", ") -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MOST_NAMED
    return separator.join(distinct[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
