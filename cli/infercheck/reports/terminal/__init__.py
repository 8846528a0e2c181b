"""The report that a command prints. The verdict comes last, so that it is on screen when the output stops."""

from infercheck.reports import findings, load_summary
from infercheck.reports.terminal.load import write_load
from infercheck.reports.terminal.page import Page
from infercheck.reports.terminal.probe import write_probe
from infercheck.results.probe import ProbeResult
from infercheck.results.store import AnyResult


def render_terminal(result: AnyResult, width: int = 80, colour: bool = False, saved_in: str | None = None) -> str:
    page = Page(width, colour)
    if isinstance(result, ProbeResult):
        write_probe(page, result, saved_in)
        headline = findings.headline(result)
    else:
        write_load(page, result)
        headline = load_summary.headline(result)
    for warning in result.warnings:
        page.notice("Warning  ", warning, "yellow")
    for problem in result.problems:
        page.notice("Problem  ", problem, "red")
    if saved_in is not None:
        page.gap()
        page.spans(("Saved in ", "dim"), (saved_in, None))
    page.verdict(result.verdict, headline)
    return str(page)
