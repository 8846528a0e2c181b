"""Where a usable answer departs from the format of OpenAI's Responses API."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from infercheck.protocols.core.conformance import allow, ends_last, event_objects, named_events, require, restates_text
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.reply import Deviation, DeviationKind, Reply

ENDINGS = ("response.completed", "response.incomplete")


def response_deviations(response: dict[str, Any]) -> Iterator[Deviation]:
    yield from require(response, "id", "object", "created_at", "model", "status", "output")
    yield from allow(response, "object", ["response"])
    yield from allow(response, "status", ["completed", "incomplete"])
    for item in response.get("output") or ():
        if item["type"] == "message":
            yield from allow(item, "role", ["assistant"])
        elif item["type"] == "function_call":
            yield from require(item, "call_id", "name", "arguments")


def stream_deviations(reply: Reply) -> Iterator[Deviation]:
    events = event_objects(reply)
    final = next(event["response"] for event in events if event["type"] in ENDINGS)
    yield from named_events(reply)
    yield from response_deviations(final)
    yield from ends_last([event["type"] in ENDINGS for event in events], "the final response")
    yield from _order_deviations(events)
    created = next((event for event in events if event["type"] == "response.created"), None)
    if created and get_field(created, "response.id") != get_field(final, "id"):
        yield Deviation(
            DeviationKind.INCONSISTENT_CHUNKS, "the response's `id` changes between the first event and the last"
        )
    messages = [item for item in final.get("output") or () if item["type"] == "message"]
    parts = [part for message in messages for part in message.get("content") or ()]
    whole = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    yield from restates_text(reply, whole, "the text of the final response")
    if whole and not any(event["type"].endswith(".delta") for event in events):
        yield Deviation(DeviationKind.EVENT_ORDER, "the text comes only in the final response, with no delta events")


def _order_deviations(events: list[dict[str, Any]]) -> Iterator[Deviation]:
    """OpenAI's client builds the response from these events, and fails on one that it cannot place."""
    events = [event for event in events if event["type"].startswith("response.")]
    if events[0]["type"] != "response.created":
        yield Deviation(DeviationKind.EVENT_ORDER, "the stream does not begin with `response.created`")
    numbers = [event["sequence_number"] for event in events if isinstance(event.get("sequence_number"), int)]
    if any(later <= earlier for earlier, later in pairwise(numbers)):
        yield Deviation(DeviationKind.EVENT_ORDER, "`sequence_number` does not rise from event to event")
    items = parts = 0
    for event in events:
        kind, index = event["type"], event.get("output_index")
        items += kind == "response.output_item.added"
        parts += kind == "response.content_part.added"
        if kind == "response.output_text.delta":
            yield from require(event, "output_index", "content_index")
            if not parts:
                yield Deviation(DeviationKind.EVENT_ORDER, "a text delta comes before `response.content_part.added`")
        elif kind == "response.function_call_arguments.delta" and index is None:
            yield Deviation(DeviationKind.TOOL_DELTA, "a tool-call delta has no `output_index`")
        if kind.endswith(".delta") and isinstance(index, int) and not 0 <= index < items:
            yield Deviation(DeviationKind.EVENT_ORDER, "a delta's `output_index` points at no item that was added")
