"""The ways in which clients read the Responses API. Its streams say everything three times, and each reads one."""

from typing import Any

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
from infercheck.protocols.core.reply import DeviationKind

_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_TEXT, _ARGUMENTS = "response.output_text.delta", "response.function_call_arguments.delta"
_SUMMARY = ("response.reasoning_summary_text.delta", "response.reasoning_summary_part.done")
_ENDINGS = ("response.completed", "response.incomplete")


def _of_type(documents: list[Document], *types: str) -> list[Document]:
    return [each for each in documents if each.get("type") in types]


def _item(event: Document) -> Document:
    return object_of(event.get("item"))


def _texts(items: list[Document], kind: str, field: str, *part_types: str) -> str:
    parts = [part for item in _of_type(items, kind) for part in objects_of(item.get(field))]
    return "".join(text_of(part.get("text")) for part in _of_type(parts, *part_types))


def _call(item: Document) -> ToolCall:
    return ToolCall(text_of(item.get("name")), text_of(item.get("arguments")), text_of(item.get("call_id")))


def _reading(items: list[Document]) -> Reading:
    return Reading(
        _texts(items, "message", "content", "output_text"),
        _texts(items, "reasoning", "summary", "summary_text"),
        [_call(item) for item in _of_type(items, "function_call")],
        items,
    )


def _whole(document: Document) -> Reading:
    return _reading(objects_of(document.get("output")))


def _done_items(events: list[Document]) -> list[Document]:
    return [_item(event) for event in _of_type(events, _DONE)]


def _from_last_event(events: list[Document]) -> Reading:
    response = object_of(next(iter(_of_type(events, *_ENDINGS)), {}).get("response"))
    return _reading(_done_items(events)) if response.get("output") is None else _whole(response)


def _text_from_deltas(events: list[Document]) -> Reading:
    reading = _reading(_done_items(events))
    reading.text = "".join(text_of(event.get("delta")) for event in _of_type(events, _TEXT))
    return reading


def _all_from_deltas(events: list[Document]) -> Reading:
    """A call begins as it was announced. If no delta follows, its arguments are those of the finished item."""
    reading, added = _text_from_deltas(events), list[Document]()
    for event in events:
        if event.get("type") == _ADDED and _item(event).get("type") == "function_call":
            added.append(_item(event) | {"output_index": event.get("output_index")})
        elif event.get("type") == _ARGUMENTS and (call := _call_of(added, event)):
            call["arguments"] = text_of(call.get("arguments")) + text_of(event.get("delta"))
    finished = {call.id: call.arguments for call in reading.calls}
    calls = [ToolCall(it.name, it.arguments or finished.get(it.id, ""), it.id) for it in map(_call, added)]
    reading.calls = calls or reading.calls
    made = [{"type": "function_call", "name": it.name, "arguments": it.arguments, "call_id": it.id} for it in calls]
    reading.items += [item for item in made if item["call_id"] not in finished]
    return reading


def _call_of(calls: list[Document], delta: Document) -> Document | None:
    named = (call for call in calls if call.get("id") and call["id"] == delta.get("item_id"))
    placed = (call for call in calls if call["output_index"] == delta.get("output_index"))
    return next(named, None) or next(placed, None) or (calls[-1] if calls else None)


_MERGES = {
    "from-last-event": _from_last_event,
    "from-finished-items": lambda events: _reading(_done_items(events)),
    "text-from-deltas": _text_from_deltas,
    "all-from-deltas": _all_from_deltas,
}


def _streamed(events: list[Document], reader: Reader) -> Reading:
    return _MERGES[reader.merges](events)


def _unopened(events: list[Document]) -> str | None:
    return None if _of_type(events[:1], "response.created") else "the stream does not begin with `response.created`"


def _unended(events: list[Document]) -> str | None:
    return None if _of_type(events, *_ENDINGS) else "the stream has no `response.completed`"


def _changing_id(events: list[Document]) -> str | None:
    ids = [object_of(event["response"]).get("id") for event in events if "response" in event]
    return "the response's id changes within the stream" if any(each != ids[0] for each in ids) else None


def _unannounced_call(events: list[Document]) -> str | None:
    """For clients that file each call under its `output_index`."""
    places: list[Any] = []
    for event in events:
        if event.get("type") == _ADDED and _item(event).get("type") == "function_call":
            if event.get("output_index") in places:
                return "two calls are announced with the same `output_index`"
            places.append(event.get("output_index"))
        elif event.get("type") == _ARGUMENTS and not places:
            return f"a call's arguments come before its `{_ADDED}`"
    return None


def _misplaced_delta(events: list[Document]) -> str | None:
    """For clients that add each delta to the item at its `output_index`, and to the part at its `content_index`."""
    kinds: dict[str, Any] = {}
    parts: dict[str, int] = {}
    for event in events:
        kind, place = event.get("type"), repr(event.get("output_index"))
        if kind == _ADDED:
            if place in kinds:
                return "two items are announced with the same `output_index`"
            kinds[place], parts[place] = _item(event).get("type"), len(objects_of(_item(event).get("content")))
        elif kind in ("response.content_part.added", _TEXT, "response.output_text.done", _ARGUMENTS):
            if place not in kinds:
                return f"`{kind}` has an `output_index` that no `{_ADDED}` has announced"
            if kind == "response.content_part.added":
                parts[place] += 1
            elif kinds[place] != ("function_call" if kind == _ARGUMENTS else "message"):
                return f"`{kind}` has the `output_index` of an item of another type"
            elif kind != _ARGUMENTS and event.get("content_index") not in range(parts[place]):
                return f"`{kind}` comes before its `response.content_part.added`"
    return None


def _identity(item: Document) -> tuple[Any, Any]:
    return item.get("type"), item.get("call_id" if item.get("type") == "function_call" else "id")


def _changing_item(events: list[Document]) -> str | None:
    added = {repr(event.get("output_index")): _item(event) for event in _of_type(events, _ADDED)}
    done = {repr(event.get("output_index")): _item(event) for event in _of_type(events, _DONE)}
    last = _from_last_event(events).items
    for place, item in added.items():
        later = [done[place]] if place in done else []
        later += [each for each in last if _identity(each) == _identity(item)]
        if not later:
            return "an item is announced and never finished"
        if any(
            _identity(each) != _identity(item) or (item.get("id") is not None and each.get("id") != item["id"])
            for each in later
        ):
            return "an item's id changes within the stream"
    return None


def _changing_call_id(events: list[Document]) -> str | None:
    """For clients that take a call whose item has a new id for another call."""
    added = {text_of(_item(event).get("call_id")): _item(event).get("id") for event in _of_type(events, _ADDED)}
    calls = _of_type(_done_items(events), "function_call")
    has_changed = any(call.get("id") and added.get(_call(call).id, call["id"]) != call["id"] for call in calls)
    return "the id of a call's item changes within the stream" if has_changed else None


def _unknown_item_id(events: list[Document]) -> str | None:
    """For clients that keep text and reasoning under the id of an open item."""
    is_open: list[Any] = []
    for event in events:
        kind, item = event.get("type"), _item(event)
        if kind == _ADDED:
            is_open.append(item.get("id"))
        elif kind == _DONE and item.get("type") in ("message", "reasoning"):
            if item.get("id") not in is_open:
                return f"`{_DONE}` has an id that no `{_ADDED}` has announced"
            is_open.remove(item.get("id"))
        elif kind in (_TEXT, *_SUMMARY) and event.get("item_id") not in is_open:
            return f"`{kind}` has an `item_id` that no `{_ADDED}` has announced"
    return None


RESPONSES = Format(
    _whole,
    _streamed,
    {
        "opening": Rule(DeviationKind.EVENT_ORDER, _unopened),
        "ending": Rule(DeviationKind.NO_TERMINATOR, _unended),
        "one-response-id": Rule(DeviationKind.INCONSISTENT_CHUNKS, _changing_id),
        "steady-item-ids": Rule(DeviationKind.INCONSISTENT_CHUNKS, _changing_item),
        "steady-call-items": Rule(DeviationKind.INCONSISTENT_CHUNKS, _changing_call_id),
        "announced-calls": Rule(DeviationKind.EVENT_ORDER, _unannounced_call),
        "deltas-by-index": Rule(DeviationKind.EVENT_ORDER, _misplaced_delta),
        "deltas-by-id": Rule(DeviationKind.EVENT_ORDER, _unknown_item_id),
    },
)
