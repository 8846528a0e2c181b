"""A ranking as sentences and tables, for every report."""

from collections.abc import Iterator

from infercheck.reports import trend
from infercheck.reports.text import UNKNOWN, Table, amount, count, figure, listing, moment, price
from infercheck.results.ranking.model import Basis, Ranking, Standing, Step, WorkloadRanking

TABLE_TITLE = "Capacity within the gates"

_BEST: dict[Basis, str] = {
    "cost": "the lowest cost",
    "per_gpu": "the highest throughput per GPU",
    "throughput": "the highest throughput",
}
_LATENCY = {"ttft": "first token", "e2e": "end to end"}


def conclusion(ranking: Ranking) -> list[str]:
    """The summary, and then the remarks."""
    over_time = [trend.conclusion(ranking, ranking.trend)] if ranking.trend else []
    return [*_choice(ranking), *over_time] if ranking.basis else over_time


def _choice(ranking: Ranking) -> list[str]:
    """What to choose, why, and what could still change that."""
    decided = [each for each in ranking.workloads if each.winners]
    if ranking.basis is None or not ranking.workloads:
        return ["No run measured anything, so there is nothing to rank."]
    if not decided:
        return ["No run met the gates at any load, so none can be recommended."]
    leaders = [run.name for run in ranking.runs if all(run.name in _winners(each) for each in decided)]
    if len(leaders) == 1:
        sentence = _one_winner(leaders[0], decided, ranking.basis)
    elif leaders:
        sentence = (
            f"It is a tie: {_and(leaders)} share {_BEST[ranking.basis]} within the gates{_where(decided)}, "
            f"{_scores(leaders, decided, ranking.basis)}. They are too close to call, so choose on other grounds."
        )
    else:
        sentence = _split(decided, ranking.basis)
    if undecided := [each.workload.name for each in ranking.workloads if not each.winners]:
        sentence += f" No run met the gates for {listing(undecided, 2, '; ')}."
    if ranking.basis != "cost" and any(run.gpu_hour_price for run in ranking.runs):
        sentence += " This ignores cost, which is not known for every run."
    standings = [standing for each in decided for standing in each.standings if standing.capacity]
    unchecked = [standing.run for standing in standings if standing.rank == 1 and not standing.content_checked]
    if unchecked and any(standing.content_checked for standing in standings):
        sentence += (
            f" But the content of {_and(unchecked)} went unchecked, as no canary was answered rightly there, while "
            "other runs answered theirs. Check its answers before you choose it."
        )
    return [sentence, *_doubts(decided, leaders[0] if len(leaders) == 1 else None, ranking.min_effect)]


def _doubts(workloads: list[WorkloadRanking], chosen: str | None, min_effect: float) -> Iterator[str]:
    rivals = [
        standing
        for each in workloads
        for standing in each.standings
        if standing.run != chosen and (standing.rank != 1 or len(each.winners) > 1)
    ]
    if (gap := max(tied.behind or 0 for each in workloads for tied in each.winners)) > min_effect:
        yield f"Longer steps could break a tie: tied runs differ by up to {gap:.0%}, which is within the noise."
    if untested := [standing.run for standing in rivals if standing.is_lower_bound]:
        yield f"Higher loads could change this, because the limit of {_and(untested)} was not always reached."
    if close := [standing.run for standing in rivals if standing.could_lead]:
        yield f"Finer steps could change this, because {_and(close)} might lead at a load between two that were tried."


def _winners(workload: WorkloadRanking) -> list[str]:
    return [standing.run for standing in workload.winners]


def _and(names: list[str]) -> str:
    *others, last = dict.fromkeys(names)
    return listing([*others, last], 3) if len(others) > 3 or not others else f"{', '.join(others)} and {last}"


def _where(workloads: list[WorkloadRanking]) -> str:
    return {1: "", 2: " in both workloads"}.get(len(workloads), f" in all {len(workloads)} workloads")


def _range(texts: list[str]) -> str:
    return texts[0] if texts[0] == texts[-1] else f"{texts[0]} to {texts[-1]}"


def _scores(names: list[str], workloads: list[WorkloadRanking], basis: Basis) -> str:
    steps = [each.capacity for workload in workloads for each in workload.winners if each.run in names]
    field = {"cost": "cost_per_million", "per_gpu": "per_s_per_gpu", "throughput": "per_s"}[basis]
    values = _range([_figure(value, basis) for value in sorted(getattr(step, field) for step in steps)])
    unit = workloads[0].unit
    return f"at {values} per million {unit}" if basis == "cost" else f"at {values} {unit} a second"


def _figure(value: float, basis: Basis) -> str:
    return price(value) if basis == "cost" else figure(value)


def _one_winner(name: str, workloads: list[WorkloadRanking], basis: Basis) -> str:
    outright = [each for each in workloads if len(each.winners) == 1]
    leads = sorted(lead for each in outright for standing in each.standings[1:2] if (lead := standing.behind))
    if not leads and len(outright) == len(workloads):
        return f"Choose {name}: no other run met the gates. It did so {_scores([name], workloads, basis)}."
    ties = len(workloads) - len(outright)
    where = f" in {len(outright)} of {len(workloads)} workloads and ties in the rest" if ties else _where(workloads)
    if not outright:
        return f"Choose {name}: it alone shares {_BEST[basis]} in every workload, {_scores([name], workloads, basis)}."
    sentence = f"Choose {name}: within the gates it has {_BEST[basis]}{where}, {_scores([name], workloads, basis)}."
    if leads:
        shares = _range([f"{lead / (1 + lead) if basis == 'cost' else lead:.0%}" for lead in leads])
        rivals = {each.standings[1].run for each in outright if each.standings[1].behind}
        rival = rivals.pop() if len(rivals) == 1 else "the next best"
        sentence += f" {'Where it leads, that' if ties else 'That'} is {shares} "
        sentence += f"{'less' if basis == 'cost' else 'more'} than {rival}."
    return sentence


def _split(workloads: list[WorkloadRanking], basis: Basis) -> str:
    won: dict[str, list[str]] = {}
    for each in workloads:
        tie = " (a tie)" if len(each.winners) > 1 else ""
        won.setdefault(_and(sorted(_winners(each))) + tie, []).append(f"[{each.workload.name}]")
    parts = [f"{names} for {_and(names_won)}" for names, names_won in sorted(won.items(), key=lambda w: -len(w[1]))]
    return f"Choose by your traffic, since no run has {_BEST[basis]} in every workload: {listing(parts, 3, '; ')}."


def load_of(step: Step) -> str:
    return f"{amount(step.rate)} req/s" if step.users is None else count(step.users, "user")


def short_unit(workload: WorkloadRanking) -> str:
    return "tok/s" if workload.unit == "output tokens" else "req/s"


def standings_table(workloads: list[WorkloadRanking]) -> Table:
    """With several workloads, the first column names each row's."""
    units = listing(map(short_unit, workloads), separator=" or ")
    latencies = listing((each.latency for each in workloads), separator=" or ")
    header = ["workload", "run", "rank", "capacity", units, "per GPU", "per user", f"{latencies} p95", "cost/M"]
    rows = [[each.workload.name, *_row(each, standing)] for each in workloads for standing in each.standings]
    first = int(len(workloads) == 1)
    return Table(header[first:], [row[first:] for row in rows]).without_empty_columns()


def _row(workload: WorkloadRanking, standing: Standing) -> list[str]:
    if (step := standing.capacity) is None:
        return [standing.run, UNKNOWN, "none", *[UNKNOWN] * 5]
    is_tied = sum(other.rank == standing.rank for other in workload.standings) > 1
    return [
        standing.run,
        f"{standing.rank} (tie)" if is_tied else str(standing.rank),
        ("\u2265 " if standing.is_lower_bound else "") + load_of(step),
        *map(figure, (step.per_s, step.per_s_per_gpu, step.per_s_per_user, step.latency_p95_ms)),
        price(step.cost_per_million),
    ]


def caption(ranking: Ranking) -> str:
    standings = [standing for each in ranking.workloads for standing in each.standings]
    first = ranking.workloads[0]
    gates = listing((rule for each in ranking.workloads for rule in each.gates), 6)
    sentences = [
        f"Each run is shown at its capacity under these gates: {gates}." if gates else "",
        f"Runs tie if they differ by less than the noise or {ranking.min_effect:.0%}.",
        "The sign \u2265 means that no higher load is known to miss the gates."
        if any(standing.is_lower_bound for standing in standings)
        else "",
        f"The latency ({_LATENCY[first.latency]}) is in ms.",
        f"The cost is for a million {first.unit} with the GPUs always at that load, in the currency of their price."
        if any(run.gpu_hour_price for run in ranking.runs)
        else "",
    ]
    return " ".join(filter(None, sentences))


def workload_notes(workload: WorkloadRanking) -> list[str]:
    """The frontier in words, and why each unranked run is so."""
    frontier = [
        f"{standing.run} at {listing(loads)}"
        for standing in workload.standings
        if (loads := [load_of(step) for step in standing.steps if step.on_frontier])
    ]
    return [f"On the frontier: {'; '.join(frontier)}."] * bool(frontier) + [
        f"{standing.run} is not ranked: at {load_of(standing.steps[0])}, its lowest load, {_reason(standing.steps[0])}."
        for standing in workload.standings
        if standing.capacity is None
    ]


def _reason(step: Step) -> str:
    reason = step.excluded or ""
    return f"it {reason}" if reason.startswith("missed") else reason


def runs_table(ranking: Ranking) -> Table:
    rows = [
        [
            *(run.name, moment(run.started_at), listing(run.models, 2), amount(run.gpus), amount(run.gpu_hour_price)),
            ", ".join(f"{key}={value}" for key, value in run.tags.items()),
            run.verdict,
        ]
        for run in ranking.runs
    ]
    return Table(["run", "started", "model", "GPUs", "price/h", "tags", "verdict"], rows).without_empty_columns()
