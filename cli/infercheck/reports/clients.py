"""The rows that say which clients work, in the form that every report shows them."""

from typing import NamedTuple, get_args

from infercheck.reports.causes import Group
from infercheck.reports.text import listing
from infercheck.results.probe import ClientRow, ClientVerdict, TargetResult

_WORST_FIRST: tuple[ClientVerdict, ...] = get_args(ClientVerdict)
_SHORT_NAMES = {"openai-chat": "chat", "openai-responses": "Responses", "anthropic-messages": "Messages"}


class ClientLine(NamedTuple):
    name: str
    verdict: ClientVerdict
    """The worst on any protocol and model that the server offers."""
    summary: str
    rows: list[ClientRow]

    def numbers(self, groups: list[Group]) -> list[int]:
        """Of the findings that hurt the client."""
        ids = {each for row in self.rows for each in row.findings}
        return [group.number for group in groups if any(finding.id in ids for finding in group.all_findings)]


def client_lines(target: TargetResult) -> list[ClientLine]:
    """One for each client, the worst first. None at all for a server that offers none of their protocols."""
    offered = [row for row in target.clients if row.verdict != "not-offered"]
    names = dict.fromkeys(row.name for row in target.clients) if offered else {}
    has_several_models = len({row.model for row in offered}) > 1
    lines = [_line([row for row in target.clients if row.name == name], has_several_models) for name in names]
    return sorted(lines, key=lambda line: _WORST_FIRST.index(line.verdict))


def _line(rows: list[ClientRow], names_models: bool) -> ClientLine:
    worst = min(rows, key=lambda row: _WORST_FIRST.index(row.verdict))

    def places(verdict: ClientVerdict, reason: str | None = None) -> str:
        alike = (row for row in rows if row.verdict == verdict and reason in (None, row.reason))
        return listing(dict.fromkeys(place(row, names_models and verdict != "not-offered") for row in alike), 3)

    if worst.verdict in ("works", "not-offered"):
        summary = f"{'on' if worst.verdict == 'works' else 'needs'} {places(worst.verdict)}"
    else:
        is_everywhere = all(row.reason == worst.reason for row in rows if row.verdict != "not-offered")
        summary = ("" if is_everywhere else f"on {places(worst.verdict, worst.reason)}: ") + (worst.reason or "")
        summary += f" (works on {working})" if (working := places("works")) else ""
    return ClientLine(worst.name, worst.verdict, summary, rows)


def place(row: ClientRow, names_model: bool) -> str:
    return _SHORT_NAMES.get(row.protocol, row.protocol) + (f" with {row.model}" if names_model else "")


def hurt_by(group: Group) -> str:
    """The clients that a finding, and those shown with it, hurt."""
    return ", ".join(dict.fromkeys(name for finding in group.all_findings for name in finding.clients))
