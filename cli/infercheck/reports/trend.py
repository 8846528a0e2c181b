"""A trend as sentences and tables, for every report."""

from infercheck.reports.text import Table, count, listing, measure, moment
from infercheck.results.ranking.model import Ranking, Series, Shift, Trend

_SHORT_NAMES = {"output_tokens_per_s": "tok/s", "requests_per_s": "req/s", "cost_per_million_output_tokens": "cost/M"}


def conclusion(ranking: Ranking, trend: Trend) -> str:
    runs = ranking.runs
    opening = f"Over {count(len(runs), 'run')} from {moment(runs[0].started_at)} to {moment(runs[-1].started_at)}"
    worse, better = ([shift for shift in trend.shifts if shift.is_worse == wanted] for wanted in (True, False))
    if trend.compared_runs < 2:
        sentence = f"{opening}, too few were complete to show a trend."
    elif shifts := worse or better:
        others = len({shift.metric for shift in shifts}) - 1
        sentence = f"{opening}, the server got {'worse' if worse else 'better'}: {_shift(ranking, shifts[0])}."
        sentence += f" The report lists {count(others, 'more such change')}." if others else ""
    else:
        sameness = "has the same findings as" if trend.of == "probe" else "shows no change beyond noise from"
        sentence = (
            f"{opening}, the latest {'' if trend.compared_runs == len(runs) else 'complete one '}{sameness} the first."
        )
    if bad := sum(run.verdict != "pass" for run in runs):
        latest = "the latest among them" if runs[-1].verdict != "pass" else "but the latest did"
        sentence += f" {bad} of the {len(runs)} did not pass, {latest}."
    return sentence


def shift_lines(ranking: Ranking, trend: Trend) -> list[str]:
    """One line for each figure, where it moved most."""
    alike: dict[tuple[str, bool], list[Shift]] = {}
    for shift in trend.shifts:
        alike.setdefault((shift.metric, shift.is_worse), []).append(shift)
    return [
        f"{'Worse' if first.is_worse else 'Better'}: {_shift(ranking, first)}"
        + (f", and likewise at {listing((each.scope for each in others), 2, '; ')}." if others else ".")
        for first, *others in alike.values()
    ]


def _shift(ranking: Ranking, shift: Shift) -> str:
    started = next((moment(run.started_at) for run in ranking.runs if run.name == shift.since), "")
    since = f"since {shift.since} of {started}"
    if ranking.trend and ranking.trend.of == "probe":
        return f"{shift.metric} has been {'found' if shift.is_worse else 'gone'} on {shift.scope} {since}"
    if shift.relative is None:
        return f"{shift.metric} at {shift.scope} has been {'worse' if shift.is_worse else 'better'} {since}"
    direction = "higher" if shift.relative > 0 else "lower"
    return f"{shift.metric} at {shift.scope} has been {direction} {since}, now by {abs(shift.relative):.0%}"


def by_scope(trend: Trend) -> dict[str, list[Series]]:
    scopes: dict[str, list[Series]] = {}
    for series in trend.series:
        scopes.setdefault(series.scope, []).append(series)
    return scopes


def title(scope: str, series: list[Series]) -> str:
    at_capacity = ", at its capacity" if any(each.metric == "capacity" for each in series) else ""
    return f"{scope[:1].upper()}{scope[1:]}{at_capacity}, over time"


def table(ranking: Ranking, series: list[Series]) -> Table:
    rows = [
        [run.name, *(measure(each.values[index], each.unit) for each in series)]
        for index, run in enumerate(ranking.runs)
    ]
    return Table(["run", *(_SHORT_NAMES.get(each.metric, each.metric) for each in series)], rows)
