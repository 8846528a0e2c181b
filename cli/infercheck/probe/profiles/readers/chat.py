"""The ways in which clients put the chunks of a chat completion together."""

from collections.abc import Callable
from typing import Any

from infercheck.probe.profiles.profile import Reader
from infercheck.probe.profiles.readers.reading import (
    Document,
    Format,
    Objection,
    Reading,
    Rule,
    object_of,
    objects_of,
    text_of,
)
from infercheck.protocols.core.conversation import ToolCall
from infercheck.protocols.core.reply import DeviationKind

REASONING_FIELDS = ("reasoning_content", "reasoning")


def _whole(document: Document) -> Reading:
    choice = next(iter(objects_of(document.get("choices"))), {})
    return _reading(object_of(choice.get("message")), choice.get("finish_reason"))


def _reading(message: Document, finish: Any) -> Reading:
    calls = [(each, object_of(each.get("function"))) for each in objects_of(message.get("tool_calls"))]
    return Reading(
        text_of(message.get("content")),
        next((text_of(message[name]) for name in REASONING_FIELDS if message.get(name)), ""),
        [
            ToolCall(text_of(it.get("name")), text_of(it.get("arguments")), text_of(call.get("id")))
            for call, it in calls
        ],
        [message],
        finish,
    )


def _streamed(chunks: list[Document], reader: Reader) -> Reading:
    message: Document = {}
    finish, calls = None, list[Document]()
    for choice in _first_choices(chunks):
        finish = choice.get("finish_reason") or finish
        delta = dict(object_of(choice.get("delta")))
        for piece in objects_of(delta.pop("tool_calls", None)):
            if (call := _MERGES[reader.merges](calls, piece)) is not None:
                _merge(call, piece, ("arguments", *reader.joins))
        _merge(message, delta, ("content", *REASONING_FIELDS, *reader.joins))
    reading = _reading(message | {"tool_calls": calls} if calls else message, finish)
    if text_of(message.get("role")).count("assistant") > 1:
        observed = "chunks repeat `role`, so the client sends back `assistantassistant`"
        reading.damage = Objection(DeviationKind.INCONSISTENT_CHUNKS, "repeated-role", observed)
    return reading


def _first_choices(chunks: list[Document]) -> list[Document]:
    return [choice for chunk in chunks for choice in objects_of(chunk.get("choices")) if not choice.get("index")]


def _merge(so_far: Document, delta: Document, joined: tuple[str, ...]) -> None:
    for name, value in delta.items():
        if name == "function":
            _merge(so_far.setdefault(name, {}), object_of(value), joined)
        elif name in joined and isinstance(value, str):
            so_far[name] = text_of(so_far.get(name)) + value
        elif value or name not in so_far:
            so_far[name] = value


def _new(calls: list[Document]) -> Document:
    calls.append({})
    return calls[-1]


def _name_in(piece: Document) -> Any:
    return object_of(piece.get("function")).get("name")


def _at_index(calls: list[Document], piece: Document) -> list[Document]:
    return [call for call in calls if call.get("index") == piece.get("index")]


def _by_position(calls: list[Document], piece: Document) -> Document:
    index = piece.get("index")
    if not isinstance(index, int) or not 0 <= index <= len(calls):
        raise Objection(DeviationKind.TOOL_DELTA, "call-index", "the tool calls' `index` does not count up from 0")
    if index < len(calls) and piece.get("type", calls[index].get("type")) != calls[index].get("type"):
        raise Objection(
            DeviationKind.TOOL_DELTA, "call-type", "a later delta of a tool call has a null or empty `type`"
        )
    return calls[index] if index < len(calls) else _new(calls)


def _by_index(calls: list[Document], piece: Document) -> Document:
    return next(iter(_at_index(calls, piece)), None) or _new(calls)


def _by_index_or_order(calls: list[Document], piece: Document) -> Document:
    if piece.get("index") is not None:
        return _by_index(calls, piece)
    return _new(calls) if _name_in(piece) or not calls else calls[-1]


def _by_index_and_id(calls: list[Document], piece: Document) -> Document:
    alike = _at_index(calls, piece) if piece.get("index") is not None else []
    own = (call for call in alike if not (piece.get("id") and call.get("id")) or piece["id"] == call["id"])
    return next(own, None) or _new(calls)


def _by_any_sign(calls: list[Document], piece: Document) -> Document | None:
    """A delta that could belong to several calls is dropped."""
    alike = _at_index(calls, piece)
    if same_id := [call for call in alike if piece.get("id") and call.get("id") == piece["id"]]:
        return same_id[0]
    if not alike or (_name_in(piece) and (piece.get("id") or piece.get("index") is None)):
        return _new(calls)
    return alike[0] if len(alike) == 1 else None


_MERGES: dict[str, Callable[[list[Document], Document], Document | None]] = {
    "by-position": _by_position,
    "by-index": _by_index,
    "by-index-or-order": _by_index_or_order,
    "by-index-and-id": _by_index_and_id,
    "by-any-sign": _by_any_sign,
}


def _unfinished(chunks: list[Document]) -> str | None:
    is_finished = any(choice.get("finish_reason") is not None for choice in _first_choices(chunks))
    return None if is_finished else "the stream has no finish reason"


def _unlabelled(chunks: list[Document]) -> str | None:
    with_choices = (chunk for chunk in chunks if any(each.get("delta") for each in objects_of(chunk.get("choices"))))
    is_skipped = any(chunk.get("object") != "chat.completion.chunk" for chunk in with_choices)
    return "a chunk's `object` is not `chat.completion.chunk`, so the client skips it" if is_skipped else None


CHAT = Format(
    _whole,
    _streamed,
    {
        "finish-reason": Rule(DeviationKind.MISSING_FIELD, _unfinished),
        "labelled-chunks": Rule(DeviationKind.ILLEGAL_VALUE, _unlabelled),
    },
)
