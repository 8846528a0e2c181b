"""The report that a command prints. The verdict comes last, so that it is on screen when the output stops."""

from infercheck.reports import findings, load_summary
from infercheck.reports.terminal.load import write_load
from infercheck.reports.terminal.page import Page
from infercheck.reports.terminal.probe import write_probe
from infercheck.reports.terminal.ranking import write_ranking
from infercheck.reports.text import compared_runs
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.probe import ProbeResult
from infercheck.results.ranking.model import Ranking
from infercheck.results.store import Reportable


def render_terminal(result: Reportable, width: int = 80, colour: bool = False, saved_in: str | None = None) -> str:
    page = Page(width, colour)
    if isinstance(result, Ranking):
        write_ranking(page, result)
        headline = None
    elif isinstance(result, ProbeResult):
        write_probe(page, result, saved_in)
        headline = findings.headline(result)
    else:
        write_load(page, result)
        headline = load_summary.headline(result)
    # The last lines are the ones in view, so the minor warnings come first.
    # That a gate was met by few samples changes no decision, so only the saved reports say it.
    for warning in sorted(result.warnings, key=load_summary.is_minor, reverse=True):
        if warning.code != NoticeCode.WIDE_BOUNDS:
            page.notice("Warning  ", warning, "dim" if load_summary.is_minor(warning) else "yellow")
    for problem in result.problems:
        page.notice("Problem  ", problem, "red")
    if saved_in is not None:
        page.gap()
        page.spans(("Saved in ", "dim"), (saved_in, None))
    if result.compared:
        page.gap()
        page.paragraph(compared_runs(result))
    if headline is not None:
        page.verdict(result.verdict, headline)
    return str(page)
