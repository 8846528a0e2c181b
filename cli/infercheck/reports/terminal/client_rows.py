"""A line for each client: what it would meet at worst, and why."""

from infercheck.reports.terminal.page import Page
from infercheck.reports.text import listing, one_line
from infercheck.results.probe import ClientRow, ClientVerdict, TargetResult

_STYLES: dict[ClientVerdict, str] = {
    "breaks": "red",
    "degraded": "yellow",
    "unchecked": "yellow",
    "works": "green",
    "not-offered": "dim",
}
"""The worst first."""


def write_clients(page: Page, target: TargetResult, in_full: bool) -> None:
    """In full, a client has a line for each of its verdicts, and no reason is cut."""
    by_name: dict[str, list[ClientRow]] = {}
    for row in sorted(target.clients, key=lambda row: list(_STYLES).index(row.verdict)):
        by_name.setdefault(row.name, []).append(row)
    if by_name:
        page.heading("Clients")
    side = max(map(len, by_name), default=0) + 2
    for name, rows in by_name.items():
        kinds: dict[tuple[ClientVerdict, str | None], list[ClientRow]] = {}
        for row in [each for each in rows if each.verdict != "not-offered"] or rows:
            kinds.setdefault((row.verdict, row.reason), []).append(row)
        for (verdict, reason), alike in list(kinds.items())[: None if in_full else 1]:
            is_one_of_several = verdict == "works" or len(kinds) > 1
            text = ": ".join(filter(None, (_places(alike, target) if is_one_of_several else "", reason)))
            label = f"  {one_line(name):<{side}}{verdict.replace('-', ' '):<12}"
            page.labelled(label, text, _STYLES[verdict], most_lines=None if in_full else 1)


def _places(rows: list[ClientRow], target: TargetResult) -> str:
    """The protocols by their last word, as in `chat`, and the models if some others fare better."""
    protocols, models = listing(row.protocol.rpartition("-")[2] for row in rows), {row.model for row in rows}
    is_every_model = models == {row.model for row in target.clients}
    return protocols if is_every_model else f"{protocols} of {listing(sorted(models), 1)}"
