"""The ways in which clients put the content blocks of an Anthropic message together."""

import json
from collections.abc import Iterator

from infercheck.probe.profiles.profile import Reader
from infercheck.probe.profiles.readers.reading import (
    Document,
    Format,
    Reading,
    Rule,
    object_of,
    objects_of,
    text_of,
)
from infercheck.protocols.core.conversation import ToolCall
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.reply import DeviationKind

_START, _DELTA, _STOP = "content_block_start", "content_block_delta", "content_block_stop"
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
    "input_json_delta": ("tool_use", "partial_json"),
}
"""The type of block that each delta belongs in, and the field that it adds to."""


def _whole(document: Document) -> Reading:
    blocks = objects_of(document.get("content"))

    def joined(kind: str) -> str:
        return "".join(text_of(block.get(kind)) for block in blocks if block.get("type") == kind)

    uses = (block for block in blocks if block.get("type") == "tool_use")
    calls = [ToolCall(text_of(use.get("name")), json.dumps(use.get("input")), text_of(use.get("id"))) for use in uses]
    return Reading(joined("text"), joined("thinking"), calls, blocks, document.get("stop_reason"))


def _placed(events: list[Document]) -> Iterator[tuple[Document | None, str]]:
    """Each delta's type, with the block that was opened at its index."""
    blocks: dict[str, Document] = {}
    for event in events:
        place = repr(event.get("index"))
        if event.get("type") == _START:
            blocks[place] = object_of(event.get("content_block"))
        elif event.get("type") == _DELTA and (kind := text_of(object_of(event.get("delta")).get("type"))) in _DELTAS:
            yield blocks.get(place), kind


def _streamed(events: list[Document], reader: Reader) -> Reading:
    blocks: list[Document] = []
    latest: dict[str, Document] = {}
    stopped, stop_reason = [], None
    for event in events:
        kind, place, delta = event.get("type"), repr(event.get("index")), object_of(event.get("delta"))
        block_type, field = _DELTAS.get(text_of(delta.get("type")), ("", ""))
        is_implied = kind == _DELTA and reader.merges == "opening-blocks" and block_type in ("text", "thinking")
        if kind == _START or (is_implied and latest.get(place, {}).get("type") != block_type):
            latest[place] = dict(object_of(event.get("content_block"))) if kind == _START else {"type": block_type}
            blocks.append(latest[place])
        if kind == _DELTA and (block := latest.get(place)) and block.get("type") == block_type:
            block[field] = text_of(block.get(field)) + text_of(delta.get(field))
        elif kind == _STOP and place in latest:
            stopped.append(latest[place])
        elif kind == "message_delta":
            stop_reason = delta.get("stop_reason") or stop_reason
    for block in blocks:
        if arguments := block.pop("partial_json", ""):
            block["input"] = parse_or_none(arguments.encode(errors="replace"))
    if reader.merges == "stopped-blocks":
        blocks = [each for each in blocks if each.get("type") != "tool_use" or any(each is it for it in stopped)]
    return _whole({"content": blocks, "stop_reason": stop_reason})


def _unopened(events: list[Document]) -> str | None:
    first = next((event.get("type") for event in events if event.get("type") != "ping"), None)
    return None if first == "message_start" else "the stream does not begin with `message_start`"


def _unended(events: list[Document]) -> str | None:
    is_ended = any(event.get("type") == "message_stop" for event in events)
    return None if is_ended else "the stream has no `message_stop`"


def _unannounced(events: list[Document]) -> str | None:
    is_early = any(block is None for block, _ in _placed(events))
    return f"a delta has an `index` that no `{_START}` has opened" if is_early else None


def _out_of_order(events: list[Document]) -> str | None:
    """For clients that take an event's `index` for a position in their list of blocks."""
    opened = 0
    for event in events:
        opened += event.get("type") == _START
        if event.get("type") in (_DELTA, _STOP) and event.get("index") not in range(opened):
            return f"`{event['type']}` has an `index` beyond the blocks that were opened"
    return _repeated_index(events)


def _repeated_index(events: list[Document]) -> str | None:
    places = [repr(event["index"]) for event in events if event.get("type") == _START and "index" in event]
    return "two blocks are opened with the same `index`" if len(set(places)) < len(places) else None


def _foreign_delta(events: list[Document]) -> str | None:
    for block, kind in _placed(events):
        if block and block.get("type") != _DELTAS[kind][0] and kind != "signature_delta":
            return f"a `{kind}` comes inside a block that began as `{text_of(block.get('type'))[:20]}`"
    return None


def _mixed_block(events: list[Document]) -> str | None:
    """For clients that take an empty text block for whatever its first delta is."""
    kinds: dict[int, str] = {}
    for block, kind in _placed(events):
        first = _DELTAS[kind][0] if not block or block.get("type") == "text" else text_of(block.get("type"))
        if block and kind != "signature_delta" and kinds.setdefault(id(block), first) != _DELTAS[kind][0]:
            return _foreign_delta(events)
    return None


MESSAGES = Format(
    _whole,
    _streamed,
    {
        "opening": Rule(DeviationKind.EVENT_ORDER, _unopened),
        "ending": Rule(DeviationKind.NO_TERMINATOR, _unended),
        "announced-blocks": Rule(DeviationKind.EVENT_ORDER, _unannounced),
        "blocks-in-order": Rule(DeviationKind.EVENT_ORDER, _out_of_order),
        "distinct-indexes": Rule(DeviationKind.EVENT_ORDER, _repeated_index),
        "deltas-fit-blocks": Rule(DeviationKind.EVENT_ORDER, _foreign_delta),
        "unmixed-blocks": Rule(DeviationKind.EVENT_ORDER, _mixed_block),
    },
)
