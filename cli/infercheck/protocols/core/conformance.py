"""Helpers for checking that a usable reply follows its protocol's format."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.fields import ABSENT, get_field
from infercheck.protocols.core.reply import Deviation, DeviationKind, Reply
from infercheck.results.redaction import excerpt


def event_objects(reply: Reply) -> list[dict[str, Any]]:
    return [document for event in reply.events if isinstance(document := parse_or_none(event.data), dict)]


def require(document: Any, *paths: str) -> Iterator[Deviation]:
    for path in paths:
        if get_field(document, path) in (ABSENT, None):
            yield Deviation(DeviationKind.MISSING_FIELD, f"`{path}` is missing")


def allow(document: Any, path: str, legal: Collection[str]) -> Iterator[Deviation]:
    """A field that is present must have one of the legal values."""
    value = get_field(document, path)
    if value not in (ABSENT, None, *legal):
        yield Deviation(
            DeviationKind.ILLEGAL_VALUE, f"`{path}` is {excerpt(repr(value), 40)}, not one of: {', '.join(legal)}"
        )


def named_events(reply: Reply, kind: DeviationKind = DeviationKind.FRAMING) -> Iterator[Deviation]:
    """For streams whose `event:` lines must repeat each event's `type`."""
    for event in reply.events:
        declared = get_field(parse_or_none(event.data), "type")
        if declared is not ABSENT and declared != event.name:
            problem = "differs from the event's `type`" if event.name else "is missing"
            yield Deviation(kind, f"an `event:` line {problem}, and clients choose events by it")


def ends_last(endings: Sequence[bool], ending: str) -> Iterator[Deviation]:
    """`endings` says of each event whether it is the protocol's ending."""
    if any(endings[:-1]):
        yield Deviation(DeviationKind.EVENT_ORDER, f"events follow {ending}, where clients stop reading")


def restates_text(reply: Reply, whole: str, where: str) -> Iterator[Deviation]:
    """Servers trim and normalise white space in the whole text, so that is not compared."""
    if "".join(whole.split()) != "".join(reply.text.split()):
        yield Deviation(DeviationKind.INCONSISTENT_CHUNKS, f"the streamed pieces do not join into {where}")


def distinct_indexes(indexes: Sequence[int], inputs: Any) -> Iterator[Deviation]:
    """Each result must point at a different one of the request's `inputs`."""
    if len(set(indexes)) < len(indexes):
        yield Deviation(DeviationKind.ILLEGAL_VALUE, "two results have the same `index`")
    count = len(inputs) if isinstance(inputs, list) else 1
    if not all(0 <= index < count for index in indexes):
        yield Deviation(DeviationKind.ILLEGAL_VALUE, "a result's `index` points at no input")


def best_first(reply: Reply) -> Iterator[Deviation]:
    scores = [score for _, score in reply.scores]
    if scores != sorted(scores, reverse=True):
        yield Deviation(DeviationKind.ILLEGAL_VALUE, "the results are not in order of falling score")
