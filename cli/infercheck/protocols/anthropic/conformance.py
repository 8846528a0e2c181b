"""Where a usable answer departs from the format of Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Any

from infercheck.protocols.core.conformance import allow, ends_last, event_objects, named_events, require
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.reply import Deviation, DeviationKind, Reply

_STOP_REASONS = (
    "end_turn",
    "max_tokens",
    "stop_sequence",
    "tool_use",
    "pause_turn",
    "refusal",
    "model_context_window_exceeded",
    "schema_enforcement_failed",
)


def message_deviations(message: dict[str, Any]) -> Iterator[Deviation]:
    yield from _review_head(message)
    yield from require(message, "stop_reason")
    yield from allow(message, "stop_reason", _STOP_REASONS)
    for block in message.get("content") or ():
        if block["type"] == "tool_use":
            yield from require(block, "id", "name", "input")


def stream_deviations(reply: Reply) -> Iterator[Deviation]:
    # Anthropic's client drops an event that has no name, so the answer is lost.
    yield from named_events(reply, DeviationKind.EVENT_ORDER)
    # Pings and unknown events may come anywhere.
    events = [event for event in event_objects(reply) if event["type"].startswith(("message_", "content_block_"))]
    if events[0]["type"] == "message_start":
        yield from _review_head(events[0].get("message"))
    else:
        yield Deviation(DeviationKind.EVENT_ORDER, "the stream does not begin with `message_start`")
    yield from ends_last([event["type"] == "message_stop" for event in events], "`message_stop`")
    last_delta = next((event for event in reversed(events) if event["type"] == "message_delta"), None)
    yield from require(last_delta, "delta.stop_reason")
    yield from allow(last_delta, "delta.stop_reason", _STOP_REASONS)
    yield from _block_deviations([event for event in events if event["type"].startswith("content_block_")])


def _review_head(message: Any) -> Iterator[Deviation]:
    yield from require(message, "id", "type", "role", "model", "content")
    yield from allow(message, "type", ["message"])
    yield from allow(message, "role", ["assistant"])


def _block_deviations(events: list[dict[str, Any]]) -> Iterator[Deviation]:
    """Anthropic's client appends each block that starts, and finds it again by `index`."""
    started = 0
    open_blocks: dict[int, Any] = {}
    for event in events:
        kind, index = event["type"], event.get("index")
        if not isinstance(index, int):
            yield Deviation(DeviationKind.MISSING_FIELD, "a content block event has no `index`")
        elif kind == "content_block_start":
            if index != started:
                yield Deviation(
                    DeviationKind.EVENT_ORDER, "content blocks are not numbered from 0 in the order they start"
                )
            started += 1
            open_blocks[index] = get_field(event, "content_block.type")
            yield from require(event, "content_block.type")
            if open_blocks[index] == "tool_use" and any(require(event, "content_block.id", "content_block.name")):
                yield Deviation(DeviationKind.TOOL_DELTA, "a `tool_use` block starts without its `id` or `name`")
        elif index not in open_blocks:
            yield Deviation(DeviationKind.EVENT_ORDER, "an event belongs to a content block that is not open")
        elif kind == "content_block_stop":
            del open_blocks[index]
        elif kind == "content_block_delta":
            yield from require(event, "delta.type")
            if get_field(event, "delta.type") == "input_json_delta" and open_blocks[index] in ("text", "thinking"):
                yield Deviation(DeviationKind.TOOL_DELTA, "tool arguments arrive in a block that is not a tool call")
    if open_blocks:
        yield Deviation(DeviationKind.EVENT_ORDER, "a content block is never closed by `content_block_stop`")
