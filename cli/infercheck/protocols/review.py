"""Pieces shared by the protocols' closer looks at a successful reply."""

from collections.abc import Collection, Iterator, Sequence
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


def named_events(reply: Reply, flaw: Flaw = Flaw.FRAMING) -> Iterator[Anomaly]:
    """For streams whose `event:` lines must repeat each event's `type`."""
    for event in reply.events:
        kind = get_field(parse_or_none(event.data), "type")
        if kind is not ABSENT and kind != event.name:
            problem = "differs from the event's `type`" if event.name else "is missing"
            yield Anomaly(flaw, f"an `event:` line {problem}, and clients choose events by it")


def ends_last(endings: Sequence[bool], ending: str) -> Iterator[Anomaly]:
    """`endings` says of each event whether it is the protocol's ending."""
    if any(endings[:-1]):
        yield Anomaly(Flaw.EVENT_ORDER, f"events follow {ending}, where clients stop reading")


def restates_text(reply: Reply, whole: str, where: str) -> Iterator[Anomaly]:
    """Servers trim and normalise white space in the whole text, so that is not compared."""
    if "".join(whole.split()) != "".join(reply.text.split()):
        yield Anomaly(Flaw.INCONSISTENT_CHUNKS, f"the streamed pieces do not join into {where}")


def distinct_indexes(indexes: Sequence[int], inputs: Any) -> Iterator[Anomaly]:
    """Each result must point at a different one of the request's `inputs`."""
    if len(set(indexes)) < len(indexes):
        yield Anomaly(Flaw.ILLEGAL_VALUE, "two results have the same `index`")
    count = len(inputs) if isinstance(inputs, list) else 1
    if not all(0 <= index < count for index in indexes):
        yield Anomaly(Flaw.ILLEGAL_VALUE, "a result's `index` points at no input")


def best_first(reply: Reply) -> Iterator[Anomaly]:
    scores = [score for _, score in reply.scores]
    if scores != sorted(scores, reverse=True):
        yield Anomaly(Flaw.ILLEGAL_VALUE, "the results are not in order of falling score")
