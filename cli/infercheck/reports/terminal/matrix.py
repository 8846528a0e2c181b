"""The probe's matrix in the terminal. Families run down the side, since their names do not fit across."""

from infercheck.reports.matrix import Block, Mark, Row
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
    "not-run": (".", "dim"),
}
_LEGEND: dict[Mark, str] = {"passed": "ok = passed", "inconclusive": "? = inconclusive", "not-run": ". = not run"}
_SIDE = 2 + max(map(len, FAMILIES))
_GUTTER = 2


def write_matrix(page: Page, blocks: list[Block]) -> None:
    for block in blocks:
        page.gap()
        name = "The server as a whole" if block.model is None else f"Model {block.model}"
        page.paragraph(listing(filter(None, (name, block.context))))
        for number, columns in enumerate(_side_by_side(block.rows, page.width - _SIDE)):
            if number:
                page.gap()
            _table(page, columns)
        if block.rows and block.model is not None:
            _folded(page, "not run", [family for family in FAMILIES if family not in _ran(block.rows)], wrap=True)
        _folded(page, "not offered", block.not_offered)
        _folded(page, "not known", [route.protocol for route in block.unknown])
    if any(block.rows for block in blocks):
        page.paragraph(f"({', '.join(_LEGEND.values())})", 2, "dim")


def _ran(rows: list[Row]) -> set[str]:
    return {cell.family for row in rows for cell in row.cells if cell.mark != "not-run"}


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


def _table(page: Page, columns: list[tuple[Row, list[str]]]) -> None:
    widths = [_width(*column) for column in columns]

    def line(label: str, cells: list[tuple[str, str | None]]) -> None:
        padded = ((text.ljust(width), style) for (text, style), width in zip(cells, widths, strict=True))
        page.spans((f"  {label}".ljust(_SIDE + _GUTTER), None), *padded)

    for depth in range(max(len(heading) for _, heading in columns)):
        line("", [("".join(heading[depth : depth + 1]), "bold") for _, heading in columns])
    rows = [row for row, _ in columns]
    for index, family in enumerate(FAMILIES):
        if family in _ran(rows):
            line(family, [MARKS[row.cells[index].mark] for row in rows])


def _folded(page: Page, label: str, names: list[str], wrap: bool = False) -> None:
    side = f"  {label}".ljust(_SIDE + _GUTTER)
    most = len(names)
    while not wrap and most > 1 and len(side + listing(names, most)) > page.width:
        most -= 1
    if names:
        page.labelled(side, listing(names, most), style="dim")
