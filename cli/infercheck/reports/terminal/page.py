"""Lays text out for a terminal. Everything that enters is made printable, and none of it is read as markup."""

import textwrap

from infercheck.reports.text import VERDICT_WORDS, Table, one_line, printable, without_runner_commands
from infercheck.results.base import Notice, Verdict

_STYLES = {"bold": "1", "dim": "2", "red": "1;31", "green": "32", "yellow": "33", "cyan": "36"}
VERDICT_STYLES: dict[Verdict, str] = {"pass": "green", "fail": "red", "invalid": "yellow"}
_JUDGEMENT_STYLES = {"met": "green", "improvement": "green", "missed": "red", "regression": "red", "unsure": "yellow"}


class Page:
    def __init__(self, width: int, colour: bool) -> None:
        self.width = width
        self._colour = colour
        self._lines: list[str] = []

    def __str__(self) -> str:
        return without_runner_commands("\n".join(self._lines).strip("\n")) + "\n"

    def __len__(self) -> int:
        return len(self._lines)

    def blank(self) -> "Page":
        """An empty page like this one."""
        return Page(self.width, self._colour)

    def extend(self, other: "Page", most_lines: int | None = None) -> None:
        self._lines += other._lines[:most_lines]

    def _paint(self, text: str, style: str | None) -> str:
        ink = text.rstrip()
        return f"\x1b[{_STYLES[style]}m{ink}\x1b[0m{text[len(ink) :]}" if self._colour and style and ink else text

    def spans(self, *spans: tuple[str, str | None]) -> None:
        """One line, never wrapped."""
        line = "".join(self._paint(printable(text).replace("\n", " "), style) for text, style in spans)
        self._lines.append(line.rstrip())

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def heading(self, text: str) -> None:
        self.gap()
        self.paragraph(text, style="bold")

    def paragraph(self, text: str, indent: int = 0, style: str | None = None) -> None:
        self.labelled(" " * indent, text, None, style)

    def labelled(
        self,
        label: str,
        text: str,
        label_style: str | None = "dim",
        style: str | None = None,
        most_lines: int | None = None,
    ) -> None:
        """Wraps the text in a column of its own beside the label."""
        room = max(self.width - len(label), 20)
        lines = textwrap.wrap(one_line(text), room, break_on_hyphens=False, max_lines=most_lines, placeholder=" ...")
        for number, line in enumerate(lines or [""]):
            self.spans((" " * len(label) if number else label, label_style), (line, style))

    def command(self, text: str, indent: int) -> None:
        """Left for the terminal to fold, so that it can be copied. Later lines may be inside quotes: no indent."""
        for number, line in enumerate(printable(text).split("\n")):
            self.spans((" " * (0 if number else indent), None), (line, "cyan"))

    def table(self, table: Table, indent: int = 2) -> None:
        if not table.rows:
            return
        rows = [[one_line(cell) for cell in row] for row in (table.header, *table.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        gutter = 2 if indent + sum(widths) + 2 * (len(widths) - 1) <= self.width else 1
        widths[0] = max(min(widths[0], self.width - indent - sum(width + gutter for width in widths[1:])), 8)
        for number, (name, *cells) in enumerate(rows):
            style = None if number else "dim"
            if len(name) > widths[0]:
                self.paragraph(name, indent, style)
                name = ""
            figures = [
                (cell.rjust(width + gutter), style or _JUDGEMENT_STYLES.get(cell))
                for cell, width in zip(cells, widths[1:], strict=True)
            ]
            self.spans((" " * indent + name.ljust(widths[0]), style), *figures)

    def notice(self, label: str, notice: Notice, style: str, most_lines: int | None = None) -> None:
        self.gap()
        self.labelled(label, notice.message, style, most_lines=most_lines)
        if notice.remedy:
            self.labelled(" " * len(label), notice.remedy, most_lines=most_lines)

    def verdict(self, verdict: Verdict, headline: str) -> None:
        self.gap()
        self.labelled(f"{VERDICT_WORDS[verdict]}  ", headline, VERDICT_STYLES[verdict], "bold")
