"""A probe result in the terminal."""

import re

from infercheck.reports import findings, probe_notes
from infercheck.reports.findings import Group
from infercheck.reports.matrix import blocks
from infercheck.reports.terminal.matrix import MARKS, write_matrix
from infercheck.reports.terminal.page import VERDICT_STYLES, Page
from infercheck.reports.text import VERDICT_WORDS, listing, one_line
from infercheck.results.probe import ProbeResult, TargetResult

_PACKED_FILE = re.compile(r"(echo [\w+/]{16})[\w+/=]{10000,}")
_MOST_REMARKS = 4
_LONGEST_REMARK = 400


def write_probe(page: Page, result: ProbeResult) -> None:
    for target in result.targets:
        _target(page, target)
    if len(result.targets) > 1:
        page.heading("Targets")
        for target in result.targets:
            label = f"  {VERDICT_WORDS[target.verdict]:<9}"
            summary = one_line(findings.target_summary(target), 120)
            page.labelled(label, f"{target.url}: {summary}", VERDICT_STYLES[target.verdict])


def _target(page: Page, target: TargetResult) -> None:
    groups = findings.group(target.findings)
    server = findings.server_name(target)
    page.heading(f"{target.url} ({server})" if server else target.url)
    if target.surfaces:
        write_matrix(page, blocks(target, groups))
    for group in groups:
        if group.first.waived or group.first.baseline == "unchanged":
            _brief_finding(page, group)
        else:
            _finding(page, group)
    page.gap()
    for line in findings.fixed(target):
        page.labelled("FIXED    ", line, "green")
    _notes(page, "Notes", [*target.notes, *_brief(probe_notes.observations(target))])
    _notes(page, "Could not be checked", _brief(probe_notes.unchecked(target)))
    if target.problem:
        page.notice("Problem  ", target.problem, "red")
    if target.surfaces:
        page.gap()
        page.paragraph(f"Spent {findings.spent(target)}.", style="dim")


def _finding(page: Page, group: Group) -> None:
    finding = group.first
    page.gap()
    page.labelled(f"{finding.severity.upper():<9}", finding.title, MARKS[finding.severity][1], "bold")
    others = group.cases[1:]
    details = {
        "Check": listing([finding.check, *group.marks]),
        "On": group.where,
        "Route" if len(group.routes) == 1 else "Routes": listing(group.routes, 4),
        "Sent": group.cases[0] if group.cases else "",
        "Also": listing(others, 4, "; "),
        "Expected": finding.expected,
        "Observed": finding.observed,
        **findings.answers(finding),
        "Client": finding.client_view or "",
        "Why": finding.why,
        "Fix": finding.fix,
    }
    width = max(10, *(len(label) + 2 for label in details))
    for label, text in details.items():
        if text:
            page.labelled(f"  {label:<{width}}", text)
    if finding.curl:
        _command(page, finding.curl)


def _command(page: Page, command: str) -> None:
    shown = _PACKED_FILE.sub(r"\1...", command)
    page.command(shown, 2)
    if shown != command:
        page.paragraph("The file in this command is shortened here. --json and report.html have it whole.", 2, "dim")


def _brief_finding(page: Page, group: Group) -> None:
    finding = group.first
    page.gap()
    page.labelled(f"{'WAIVED' if group.waiver else 'KNOWN':<9}", finding.title)
    reason = group.waiver or f"this {finding.severity} is in the baseline too"
    page.paragraph(f"{finding.check} on {group.where}: {reason}", 9, "dim")


def _brief(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_REMARKS
    shown = [one_line(line, _LONGEST_REMARK) for line in lines]
    return shown if rest <= 1 else [*shown[:_MOST_REMARKS], f"and {rest} more: see --json, or report.html with --out"]


def _notes(page: Page, title: str, notes: list[str]) -> None:
    if notes:
        page.heading(title)
    for note in notes:
        page.labelled("  - ", note)
