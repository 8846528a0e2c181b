"""Pieces shared by the protocols' closer looks at a successful reply."""

from collections.abc import Collection, Iterator
from typing import Any

from infercheck.protocols.error_bodies import parse_or_none
from infercheck.protocols.fields import ABSENT, get_field
from infercheck.protocols.reply import Anomaly, Flaw, Reply
from infercheck.results.redaction import excerpt


def event_objects(reply: Reply) -> list[dict[str, Any]]:
    return [document for event in reply.events if isinstance(document := parse_or_none(event.data), dict)]


def require(document: Any, *paths: str) -> Iterator[Anomaly]:
    for path in paths:
        if get_field(document, path) in (ABSENT, None):
            yield Anomaly(Flaw.MISSING_FIELD, f"`{path}` is missing")


def allow(document: Any, path: str, legal: Collection[str]) -> Iterator[Anomaly]:
    """A field that is present must have one of the legal values."""
    value = get_field(document, path)
    if value not in (ABSENT, None, *legal):
        yield Anomaly(Flaw.ILLEGAL_VALUE, f"`{path}` is {excerpt(repr(value), 40)}, not one of: {', '.join(legal)}")
