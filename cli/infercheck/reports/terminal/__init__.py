"""The report that a command prints. The verdict comes last, so that it is on screen when the output stops."""

from infercheck.reports import findings, load_summary
from infercheck.reports.plan import headline as plan_headline
from infercheck.reports.terminal.load import write_load
from infercheck.reports.terminal.page import Page
from infercheck.reports.terminal.plan import write_plan
from infercheck.reports.terminal.probe import write_probe
from infercheck.reports.terminal.probe_summary import write_probe_summary
from infercheck.reports.terminal.ranking import write_ranking
from infercheck.reports.text import compared_runs
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.probe import ProbeResult
from infercheck.results.ranking.model import Ranking
from infercheck.results.store import Reportable

SCREEN_LINES = 60
_MOST_NOTICES = 2
_LINES_OF_A_NOTICE = 3


def render_probe_summary(
    result: ProbeResult, width: int = 80, colour: bool = False, saved_in: str | None = None
) -> str:
    """At most one screen, whatever was found."""
    page, ending = Page(width, colour), Page(width, colour)
    for label, notices, style in (("Warning  ", result.warnings, "yellow"), ("Problem  ", result.problems, "red")):
        for notice in notices[:_MOST_NOTICES]:
            ending.notice(label, notice, style, _LINES_OF_A_NOTICE)
        if more := notices[_MOST_NOTICES:]:
            ending.paragraph(f"and {len(more)} more", len(label), "dim")
    _end(ending, result, findings.headline(result), saved_in)
    write_probe_summary(page, result, saved_in, SCREEN_LINES - len(ending) - 1)
    page.gap()
    page.extend(ending)
    return str(page)


def render_terminal(result: Reportable, width: int = 80, colour: bool = False, saved_in: str | None = None) -> str:
    page = Page(width, colour)
    if isinstance(result, Ranking):
        write_ranking(page, result)
        headline = None
    elif isinstance(result, ProbeResult):
        write_probe(page, result, saved_in)
        headline = findings.headline(result)
    elif result.kind == "plan":
        write_plan(page, result)
        headline = plan_headline(result)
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
    _end(page, result, headline, saved_in)
    return str(page)


def _end(page: Page, result: Reportable, headline: str | None, saved_in: str | None) -> None:
    if saved_in is not None:
        page.gap()
        page.spans(("Saved in ", "dim"), (saved_in, None))
    if result.compared:
        page.gap()
        page.paragraph(compared_runs(result))
    if headline is not None:
        page.verdict(result.verdict, headline)
