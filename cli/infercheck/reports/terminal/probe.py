"""A probe result in the terminal."""

from infercheck.reports import findings
from infercheck.reports.findings import Group
from infercheck.reports.matrix import Block, Mark, blocks
from infercheck.reports.terminal.page import VERDICT_STYLES, Page
from infercheck.reports.text import VERDICT_WORDS, listing, one_line
from infercheck.results.probe import FAMILIES, ProbeResult, TargetResult

_MARKS: dict[Mark, tuple[str, str]] = {
    "passed": ("ok", "green"),
    "error": ("ERR", "red"),
    "warning": ("WRN", "yellow"),
    "info": ("i", "cyan"),
    "waived": ("~", "dim"),
    "inconclusive": ("?", "yellow"),
    "not-run": (".", "dim"),
}
_LABEL_WIDTH = 20
_MOST_UNCHECKED = 6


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
        _matrix(page, blocks(target, groups))
    for group in groups:
        if group.first.waived or group.first.baseline == "unchanged":
            _brief_finding(page, group)
        else:
            _finding(page, group)
    page.gap()
    for line in findings.fixed(target):
        page.labelled("FIXED    ", line, "green")
    _notes(page, "Notes", target.notes)
    unchecked = findings.unchecked(target)
    if len(unchecked) > _MOST_UNCHECKED + 1:
        unchecked[_MOST_UNCHECKED:] = [f"and {len(unchecked) - _MOST_UNCHECKED} more, listed in the saved reports"]
    _notes(page, "Could not be checked", unchecked)
    if target.problem:
        page.notice("Problem  ", target.problem, "red")
    if target.surfaces:
        page.gap()
        page.paragraph(f"Spent {findings.spent(target)}.", style="dim")


def _column_centres() -> list[int]:
    """The families' names alternate between two lines, so each need only clear the last but one."""
    centres: list[int] = []
    free = [0, 0]
    for index, family in enumerate(FAMILIES):
        centre = max(centres[-1] + 4 if centres else _LABEL_WIDTH + 2, free[index % 2] + len(family) // 2)
        free[index % 2] = centre - len(family) // 2 + len(family) + 1
        centres.append(centre)
    return centres


def _matrix(page: Page, models: list[Block]) -> None:
    centres = _column_centres()
    for block in models:
        page.gap()
        if block.model is not None:
            page.labelled("Model ", listing(filter(None, (block.model or "(unnamed)", block.context))))
        if block.rows and block.model is not None:
            names = [(centre, family, "dim") for centre, family in zip(centres, FAMILIES, strict=True)]
            _centred(page, "", names[0::2])
            _centred(page, "", names[1::2])
        for row in block.rows:
            label = f"  {one_line(row.label)}"
            if len(label) > _LABEL_WIDTH:
                page.paragraph(label, 2)
                label = ""
            _centred(page, label, [(at, *_MARKS[cell.mark]) for at, cell in zip(centres, row.cells, strict=True)])
        if block.not_offered:
            page.labelled("  not offered: ", listing(block.not_offered), style="dim")
        if block.unknown:
            page.labelled("  not known:   ", listing(surface.protocol for surface in block.unknown), style="dim")
    used = {cell.mark for block in models for row in block.rows for cell in row.cells}
    if used:
        page.gap()
        legend = (f"{symbol} {mark.replace('-', ' ')}" for mark, (symbol, _) in _MARKS.items() if mark in used)
        page.paragraph(" | ".join(legend), 2, "dim")


def _centred(page: Page, label: str, words: list[tuple[int, str, str]]) -> None:
    spans: list[tuple[str, str | None]] = [(label, None)]
    column = len(label)
    for centre, word, style in words:
        start = centre - len(word) // 2
        spans += [(" " * (start - column), None), (word, style)]
        column = start + len(word)
    page.spans(*spans)


def _finding(page: Page, group: Group) -> None:
    finding = group.first
    page.gap()
    page.labelled(f"{finding.severity.upper():<9}", finding.title, _MARKS[finding.severity][1], "bold")
    others = group.cases[1:]
    details = {
        "Check": listing([finding.check, *group.marks]),
        "On": group.where,
        "Route" if len(group.routes) == 1 else "Routes": listing(group.routes, 4),
        "Sent": group.cases[0] if group.cases else "",
        "Also": listing(others, 4, "; "),
        "Expected": finding.expected,
        "Observed": finding.observed,
        "Why": finding.why,
        "Fix": finding.fix,
    }
    for label, text in details.items():
        if text:
            page.labelled(f"  {label:<10}", text)
    if finding.curl:
        page.command(finding.curl, 2)


def _brief_finding(page: Page, group: Group) -> None:
    finding = group.first
    page.gap()
    page.labelled(f"{'WAIVED' if group.waiver else 'KNOWN':<9}", finding.title)
    reason = group.waiver or f"this {finding.severity} is in the baseline too"
    page.paragraph(f"{finding.check} on {group.where}: {reason}", 9, "dim")


def _notes(page: Page, title: str, notes: list[str]) -> None:
    if notes:
        page.heading(title)
    for note in notes:
        page.labelled("  - ", note)
