"""What `probe` prints by default: one screen, with what the reader can act on first."""

from typing import NamedTuple

from infercheck.reports import findings, probe_notes
from infercheck.reports.causes import Group, group
from infercheck.reports.clients import hurt_by
from infercheck.reports.terminal.matrix import MARKS
from infercheck.reports.terminal.page import Page
from infercheck.reports.terminal.probe import write_clients, write_command, write_heading, write_targets
from infercheck.reports.text import count, listing, one_line
from infercheck.results.probe import ProbeResult, TargetResult


class _Detail(NamedTuple):
    targets: int
    """How many targets have a section, the worst first."""
    explained: int
    """How many of the findings that the reader can fix have their evidence, fix and command."""
    listed: int
    """How many other findings of each kind have a line."""
    notes: int
    wraps: bool = False
    """A title, or a client's reason, may run on to further lines."""


_DETAILS = (
    *(_Detail(3, explained, 40, 4, wraps=True) for explained in (6, 4, 3, 2)),
    *(_Detail(targets, explained, 40, 2, wraps=True) for targets, explained in ((3, 2), (3, 1), (1, 2), (1, 1))),
    *(_Detail(1, 1, listed, 2) for listed in (40, 16, 10)),
    *(_Detail(1, 1, listed, 1) for listed in (8, 6, 4)),
    *(_Detail(1, 0, listed, 1) for listed in (8, 4, 2)),
    _Detail(0, 0, 0, 0),
)
"""The fullest first."""
_MOST_TARGETS = 12
_LINES_OF_EVIDENCE = 2
_LINES_OF_A_FIX = 5
_LINES_OF_A_NOTE = 2


def write_probe_summary(page: Page, result: ProbeResult, saved_in: str | None, lines: int) -> None:
    """Writes as much as fits in that many lines."""
    for detail in _DETAILS:
        draft = page.blank()
        _write(draft, result, saved_in, detail)
        if len(draft) <= lines:
            break
    page.extend(draft, lines)


def _write(page: Page, result: ProbeResult, saved_in: str | None, detail: _Detail) -> None:
    write_targets(page, result, _MOST_TARGETS)
    is_fleet = len(result.targets) > 1
    worth_a_section = (each for each in findings.worst_first(result) if each.findings or not is_fleet)
    for target in list(worth_a_section)[: detail.targets]:
        _target(page, target, detail, is_for_clients=bool(result.clients))
    page.gap()
    if any(target.surfaces for target in result.targets):
        if saved_in is None:
            page.paragraph("For the whole report, add --verbose.", style="dim")
        else:
            page.paragraph("For the whole report, run `infercheck report` on the saved folder.", 0, "dim")
    if advice := findings.baseline_advice(result, is_saved=saved_in is not None):
        page.paragraph(advice.replace("`", ""), style="dim")


def _target(page: Page, target: TargetResult, detail: _Detail, is_for_clients: bool) -> None:
    write_heading(page, target)
    working = [route for route in target.surfaces if route.state == "working"]
    if working:
        models, protocols = listing((r.model for r in working), 3), listing((r.protocol for r in working), 8)
        _cut(page, "", f"Probed {models} on {protocols}.", _LINES_OF_A_NOTE, "dim")
    write_clients(page, target, most_lines=_LINES_OF_A_FIX if detail.wraps else max(detail.notes, 1))
    groups = group(target.findings)
    new = [each for each in groups if not each.is_accepted]
    _findings(page, "In your own requests", [g for g in new if g.first.rows], target, detail)
    new = [each for each in new if not each.first.rows]
    own, theirs = ([each for each in new if (each.fixer == "makers") is is_theirs] for is_theirs in (False, True))
    _findings(page, "In your configuration or gateway", own, target, detail)
    # Whoever asks about a client needs to know what stops it, and the way round.
    stoppers = sum(each.first.severity == "error" and bool(hurt_by(each)) for each in theirs) * is_for_clients
    theirs.sort(key=lambda each: is_for_clients and (each.first.severity != "error" or not hurt_by(each)))
    _findings(
        page, "For the server's makers", theirs, target, detail._replace(explained=min(stoppers, detail.explained))
    )
    page.gap()
    if accepted := [each.first.check for each in groups if each.is_accepted]:
        _cut(page, "Accepted   ", f"waived or in the baseline: {listing(accepted)}", 1)
    if fixed := [each.check for each in target.fixed]:
        _cut(page, "Fixed      ", listing(fixed), 1)
    _notes(page, "Unchecked  ", probe_notes.unchecked_in_brief(target), detail.notes + 1)
    _notes(page, "Note       ", target.notes, detail.notes)
    if target.problem:
        page.notice("Problem  ", target.problem, "red")


def _findings(page: Page, title: str, groups: list[Group], target: TargetResult, detail: _Detail) -> None:
    if not groups:
        return
    explained, listed = detail.explained, detail.listed
    page.heading(title)
    for each in groups[:explained]:
        _explained(page, each, target)
    rest = groups[explained:]
    shown = rest if len(rest) <= listed + 1 else rest[:listed]
    for each in shown:
        label, style = MARKS[each.first.severity]
        check, words = one_line(each.first.check), findings.index_title(each, groups)
        room = max(page.width - len(check) - 11, 20)
        if detail.wraps and len(words) > room:
            page.labelled(f"  {label:<7}", words, style, most_lines=_LINES_OF_A_NOTE)
            page.paragraph(check, 9, "dim")
        else:
            page.spans((f"  {label:<7}", style), (one_line(words, room), None), (f"  {check}", "dim"))
    if hidden := rest[len(shown) :]:
        errors = sum(each.first.severity == "error" for each in hidden)
        page.paragraph(
            f"and {len(hidden)} more" + (f", with {count(errors, 'error')} among them" if errors else ""), 9, "dim"
        )


def _explained(page: Page, each: Group, target: TargetResult) -> None:
    finding = each.first
    label, style = MARKS[finding.severity]
    page.labelled(f"  {label:<7}", finding.title, style, "bold")
    _cut(page, " " * 9, listing([f"{finding.check} on {findings.place(each, target)}", *each.marks]), 1, "dim")
    _cut(page, "   Sent  ", listing(each.cases, 2, "; "), 1)
    _cut(page, "   Saw   ", finding.observed, _LINES_OF_EVIDENCE)
    if answer := findings.answers(finding).get("Answer"):
        _cut(page, "   Text  ", answer, 1)
    if hurt := hurt_by(each):
        _cut(page, "   Hurts ", hurt, 1)
    _cut(page, "   Fix   ", finding.fix, _LINES_OF_A_FIX)
    if finding.curl and "\n" not in finding.curl:
        write_command(page, finding.curl, 3)
    page.gap()


def _notes(page: Page, label: str, notes: list[str], most: int) -> None:
    shown = notes if len(notes) <= most + 1 else [*notes[:most], f"and {len(notes) - most} more"]
    for number, note in enumerate(shown):
        _cut(page, " " * len(label) if number else label, note, _LINES_OF_A_NOTE)


def _cut(page: Page, label: str, text: str, lines: int, style: str | None = None) -> None:
    page.labelled(label, text, style=style, most_lines=lines)
