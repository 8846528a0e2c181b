"""The probe's matrix in the terminal. Families run down the side, since their names do not fit across."""

from infercheck.reports.matrix import Block, Mark, Row, families_run
from infercheck.reports.terminal.page import Page
from infercheck.reports.text import listing, one_line
from infercheck.results.probe import FAMILIES

MARKS: dict[Mark, tuple[str, str]] = {
    "passed": ("ok", "green"),
    "error": ("ERROR", "red"),
    "warning": ("WARN", "yellow"),
    "info": ("info", "cyan"),
    "waived": ("waived", "dim"),
    "inconclusive": ("?", "yellow"),
    "refused": ("no", "dim"),
    "partly-run": ("part", "dim"),
    "left-out": ("-", "dim"),
    "not-run": (".", "dim"),
}
_LEGEND: dict[Mark, str] = {
    "inconclusive": "? = inconclusive",
    "partly-run": "part = ok as far as it could be checked",
    "refused": "no = refused, so unchecked",
    "left-out": "- = out of time",
    "not-run": ". = not run",
}
_MOST_FAMILIES = 8
_SIDE = 2 + max(map(len, FAMILIES))
_GUTTER = 2


def write_matrix(page: Page, blocks: list[Block]) -> None:
    shown_marks: set[Mark] = set()
    for block in blocks:
        page.gap()
        name = "The server as a whole" if block.model is None else f"Model {block.model}"
        page.paragraph(listing(filter(None, (name, block.context))))
        ran = families_run(block.rows)
        # In a long table, a family that looks the same on every protocol is only named below it.
        passed, left_out = (
            _all_marked(block.rows, mark) * (len(ran) > _MOST_FAMILIES) for mark in ("passed", "left-out")
        )
        shown = [family for family in ran if family not in (*passed, *left_out)]
        shown_marks |= {cell.mark for row in block.rows for cell in row.cells if cell.family in shown}
        for number, columns in enumerate(_side_by_side(block.rows, page.width - _SIDE)):
            if number:
                page.gap()
            _table(page, columns, shown)
        _folded(page, "all ok", passed, wrap=True)
        _folded(page, "out of time", left_out, wrap=True)
        if block.rows and block.model is not None:
            _folded(page, "not run", [family for family in FAMILIES if family not in ran], wrap=True)
        _folded(page, "not offered", block.not_offered)
        _folded(page, "not known", [route.protocol for route in block.unknown])
    if legend := [words for mark, words in _LEGEND.items() if mark in shown_marks]:
        page.paragraph(f"({', '.join(legend)})", 2, "dim")


def _all_marked(rows: list[Row], mark: Mark) -> list[str]:
    others = {cell.family for row in rows for cell in row.cells if cell.mark not in (mark, "not-run")}
    return [family for family in families_run(rows) if family not in others]


def _heading(row: Row, narrow: bool) -> list[str]:
    protocol, _, variant = one_line(row.label, 40).partition(" (")
    family, hyphen, rest = protocol.rpartition("-")
    lines = [family + hyphen, rest] if narrow and hyphen else [protocol]
    return [*lines, f"({variant}"] if variant else lines


def _width(row: Row, heading: list[str]) -> int:
    return _GUTTER + max(map(len, [*heading, *(MARKS[cell.mark][0] for cell in row.cells)]))


def _side_by_side(rows: list[Row], room: int) -> list[list[tuple[Row, list[str]]]]:
    """Names break at a hyphen when room is short, and protocols that still do not fit go to another table."""
    narrow = sum(_width(row, _heading(row, False)) for row in rows) > room
    tables: list[list[tuple[Row, list[str]]]] = []
    left = 0
    for row in rows:
        heading = _heading(row, narrow)
        if _width(row, heading) > left:
            tables.append([])
            left = room
        tables[-1].append((row, heading))
        left -= _width(row, heading)
    return tables


def _table(page: Page, columns: list[tuple[Row, list[str]]], families: list[str]) -> None:
    widths = [_width(*column) for column in columns]

    def line(label: str, cells: list[tuple[str, str | None]]) -> None:
        padded = ((text.ljust(width), style) for (text, style), width in zip(cells, widths, strict=True))
        page.spans((f"  {label}".ljust(_SIDE + _GUTTER), None), *padded)

    for depth in range(max(len(heading) for _, heading in columns)):
        line("", [("".join(heading[depth : depth + 1]), "bold") for _, heading in columns])
    rows = [row for row, _ in columns]
    for index, family in enumerate(FAMILIES):
        if family in families and family in families_run(rows):
            line(family, [MARKS[row.cells[index].mark] for row in rows])


def _folded(page: Page, label: str, names: list[str], wrap: bool = False) -> None:
    side = f"  {label}".ljust(_SIDE + _GUTTER)
    most = len(names)
    while not wrap and most > 1 and len(side + listing(names, most)) > page.width:
        most -= 1
    if names:
        page.labelled(side, listing(names, most), style="dim")
