"""A probe result in the terminal, in full. The index comes last, so that it is on screen when the output stops."""

import re
import textwrap
from collections import Counter

from infercheck.reports import findings, probe_notes
from infercheck.reports.causes import Group, group
from infercheck.reports.clients import ClientLine, client_lines, hurt_by
from infercheck.reports.matrix import blocks
from infercheck.reports.terminal.matrix import MARKS, write_matrix
from infercheck.reports.terminal.page import VERDICT_STYLES, Page
from infercheck.reports.text import VERDICT_WORDS, listing, one_line
from infercheck.results.probe import ClientVerdict, Fixer, ProbeResult, TargetResult

_LONGEST_NOTE = 220
_PACKED_FILE = re.compile(r"(echo [\w+/]{16})[\w+/=]{300,}")
_SHORT_FIXERS: dict[Fixer, str] = {"configuration": "config", "gateway": "gateway", "makers": "makers"}
_CLIENT_STYLES: dict[ClientVerdict, str] = {
    "breaks": "red",
    "degraded": "yellow",
    "unchecked": "yellow",
    "works": "green",
    "not-offered": "dim",
}
_FIXER_LEGEND = "(Who can fix it: your configuration, your gateway, or the server's makers.)"


def write_probe(page: Page, result: ProbeResult, saved_in: str | None = None) -> None:
    write_targets(page, result)
    for target in result.targets:
        _target(page, target)
    if advice := findings.baseline_advice(result, is_saved=saved_in is not None):
        page.gap()
        page.paragraph(advice.replace("`", ""))


def write_targets(page: Page, result: ProbeResult, most: int | None = None) -> None:
    """A line for each of several targets, the worst first."""
    if len(result.targets) < 2:
        return
    page.heading("Targets")
    targets = findings.worst_first(result)
    for target in targets[:most]:
        label = f"  {VERDICT_WORDS[target.verdict]:<9}"
        summary = one_line(findings.target_summary(target), 120)
        page.labelled(label, f"{target.label}: {summary}", VERDICT_STYLES[target.verdict], most_lines=most and 2)
    if most and (rest := Counter(VERDICT_WORDS[target.verdict] for target in targets[most:])):
        page.paragraph(f"and {listing(f'{number} more {word}' for word, number in rest.items())}", 2, "dim")


def write_heading(page: Page, target: TargetResult) -> None:
    details = findings.target_details(target)
    page.heading(f"{target.label} ({details})" if details else target.label)
    if target.surfaces:
        page.paragraph(f"Spent {findings.spent(target)}.", style="dim")


def write_clients(page: Page, target: TargetResult, most_lines: int | None = None) -> None:
    """`most_lines` is for each client."""
    if lines := client_lines(target):
        page.heading("Clients")
        side = max(len(line.name) for line in lines) + 2
        verdicts = max(len(line.verdict) for line in lines) + 2
        alike: dict[tuple[str, str], list[ClientLine]] = {}
        for line in lines:
            alike.setdefault((line.verdict, line.summary), []).append(line)
        for place, line in (each for same in alike.values() for each in enumerate(same)):
            label = f"  {one_line(line.name):<{side}}{line.verdict.replace('-', ' '):<{verdicts}}"
            is_repeated = place > 0 and line.verdict not in ("works", "not-offered")
            page.labelled(
                label, "as above" if is_repeated else line.summary, _CLIENT_STYLES[line.verdict], most_lines=most_lines
            )


def _target(page: Page, target: TargetResult) -> None:
    groups = group(target.findings)
    write_heading(page, target)
    write_clients(page, target)
    if target.surfaces:
        write_matrix(page, blocks(target, groups))
    _notes(page, "Notes", [*target.notes, *_brief(probe_notes.observations(target, once_per_check=True))])
    _notes(page, "Could not be checked", _brief(probe_notes.unchecked(target)))
    _notes(page, "Left out by --budget", probe_notes.left_out(target))
    for each in groups:
        if not each.is_accepted:
            _finding(page, each, target)
    _index(page, groups)
    page.gap()
    for line in findings.fixed(target):
        page.labelled("FIXED    ", line, "green")
    if target.problem:
        page.notice("Problem  ", target.problem, "red")


def _finding(page: Page, group: Group, target: TargetResult) -> None:
    finding = group.first
    page.gap()
    page.labelled(
        f"{finding.severity.upper():<9}", f"{group.number}. {finding.title}", MARKS[finding.severity][1], "bold"
    )
    page.paragraph(listing([f"{finding.check} on {findings.place(group, target)}", *group.marks]), 2, "dim")
    details = {
        "Sent": listing(group.cases, 2, "; "),
        "Expected": finding.expected,
        "Observed": finding.observed,
        **findings.answers(finding),
        **findings.related(group),
        "Client": finding.client_view or "",
        "Hurts": hurt_by(group),
        "Why": finding.why,
        "Fix": finding.fix,
    }
    width = max(10, *(len(label) + 2 for label in details))
    for label, text in details.items():
        if text:
            page.labelled(f"  {label:<{width}}", text)
    if finding.curl:
        write_command(page, finding.curl, 2)


def write_command(page: Page, command: str, indent: int) -> None:
    shown = _PACKED_FILE.sub(r"\1...", command)
    page.command(shown, indent)
    if shown != command:
        page.paragraph(
            "The body is shortened here. --out saves it in a file, and --json has the whole command.", indent, "dim"
        )


def _index(page: Page, groups: list[Group]) -> None:
    if not groups:
        return
    page.heading("Findings, most harmful first")
    for each in groups:
        severity, number = each.first.severity, f"{each.number:>3} "
        label, style = MARKS[severity]
        if each.is_accepted:
            label, style = "WAIVED" if each.waiver else "KNOWN", "dim"
        fixer = f"{_SHORT_FIXERS[each.fixer]:<8}"
        indent = len(number) + 7 + len(fixer)
        title = one_line(findings.index_title(each, groups), page.width - indent)
        page.spans((number, "dim"), (f"{label:<7}", style), (fixer, "dim"), (title, None))
        if each.waiver:
            page.paragraph(f"{each.first.check}: {each.waiver}", indent, "dim")
    page.paragraph(_FIXER_LEGEND, 2, "dim")


def _brief(lines: list[str]) -> list[str]:
    return [textwrap.shorten(one_line(line), _LONGEST_NOTE, placeholder=" ...") for line in lines]


def _notes(page: Page, title: str, notes: list[str]) -> None:
    if notes:
        page.heading(title)
    for note in notes:
        page.labelled("  - ", note)
