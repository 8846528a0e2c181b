"""A ranking or a trend in the terminal. It opens with its conclusion."""

from infercheck.reports import ranking, trend
from infercheck.reports.load_summary import hardware
from infercheck.reports.terminal.page import Page
from infercheck.reports.text import listing, moment
from infercheck.results.ranking.model import Ranking, RunSummary


def write_ranking(page: Page, result: Ranking) -> None:
    page.paragraph(result.summary, style="bold")
    for remark in result.remarks:
        page.paragraph(remark)
    page.heading("Runs")
    width = min(max(len(run.name) for run in result.runs), 28)
    for run in result.runs:
        page.labelled(f"  {run.name:<{width}}  ", _describe(run), None)
    for workload in result.workloads:
        page.heading(f"Workload {workload.workload.name}")
        page.table(ranking.standings_table([workload]))
        for note in ranking.workload_notes(workload):
            page.paragraph(note, 2, "dim")
    if result.workloads:
        page.gap()
        page.paragraph(ranking.caption(result), style="dim")
    if result.trend:
        for scope, series in trend.by_scope(result.trend).items():
            page.heading(trend.title(scope, series))
            page.table(trend.table(result, series))
        page.gap()
        for line in trend.shift_lines(result, result.trend):
            page.paragraph(line)


def _describe(run: RunSummary) -> str:
    gpus = hardware(run.gpus, run.gpu_hour_price)
    tags = (f"{key}={value}" for key, value in run.tags.items())
    facts = (run.verdict, moment(run.started_at), listing(run.models, 2), gpus, *tags)
    return ", ".join(filter(None, facts))
