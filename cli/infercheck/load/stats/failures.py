"""Failed requests, grouped by what the server said."""

import re
from collections.abc import Iterable

from infercheck.load.records.format import Record
from infercheck.results.load import FailureGroup

_MOST_MESSAGES = 5
"""For each class of failure."""

_ID_OR_NUMBER = re.compile(r"\b[a-fA-F-]*[0-9][0-9a-fA-F.-]*|[0-9]+")

_Key = tuple[str, int | None, str]


class FailureGroups:
    """Messages that differ only in numbers and ids form one group, which shows the first."""

    def __init__(self) -> None:
        self._groups: dict[_Key, FailureGroup] = {}

    def add(self, record: Record) -> None:
        self._add(record.outcome, record.status, record.message, 1, record.row)

    def merge(self, groups: Iterable[FailureGroup]) -> None:
        for group in groups:
            self._add(group.outcome, group.status, group.message, group.count, group.row)

    def by_count(self) -> list[FailureGroup]:
        return sorted(self._groups.values(), key=lambda group: -group.count)

    def _add(self, outcome: str, status: int | None, message: str, count: int, row: str | None) -> None:
        key = (outcome, status, _ID_OR_NUMBER.sub("#", message))
        if key not in self._groups and sum(known[0] == outcome for known in self._groups) >= _MOST_MESSAGES:
            message = "(other messages; see requests.jsonl)"
            key = (outcome, status, message)
        if key not in self._groups:
            self._groups[key] = FailureGroup(outcome=outcome, status=status, message=message, count=0, row=row)
        self._groups[key].count += count
