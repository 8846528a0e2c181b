"""Where a usable chat or text completion departs from OpenAI's format."""

from collections.abc import Iterator
from typing import Any

from infercheck.protocols.core.conformance import allow, event_objects, require
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.reply import Deviation, DeviationKind, Reply

_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter", "function_call")


def body_deviations(document: Any, chat: bool) -> Iterator[Deviation]:
    yield from require(document, "id", "object", "created", "model", "choices.0.index", "choices.0.finish_reason")
    yield from require(document, "choices.0.message.role" if chat else "choices.0.text")
    yield from allow(document, "object", ["chat.completion" if chat else "text_completion"])
    yield from allow(document, "choices.0.message.role", ["assistant"])
    yield from allow(document, "choices.0.finish_reason", _FINISH_REASONS)
    yield from _content_deviations(document, "choices.0.message.content")


def _content_deviations(document: Any, path: str) -> Iterator[Deviation]:
    if isinstance(get_field(document, path), list):
        yield Deviation(DeviationKind.ILLEGAL_VALUE, f"`{path}` is a list of parts, where most clients expect a string")


def stream_deviations(request: Request, reply: Reply, chat: bool) -> Iterator[Deviation]:
    chunks = event_objects(reply)
    with_choices = [chunk for chunk in chunks if chunk.get("choices")]
    for chunk in with_choices:
        yield from require(chunk, "id", "object", "created", "model", "choices.0.index")
        yield from allow(chunk, "object", ["chat.completion.chunk" if chat else "text_completion"])
        yield from allow(chunk, "choices.0.delta.role", ["assistant"])
        yield from allow(chunk, "choices.0.finish_reason", _FINISH_REASONS)
        yield from _content_deviations(chunk, "choices.0.delta.content")
    for key in ("id", "model"):
        if any(chunk.get(key) != with_choices[0].get(key) for chunk in with_choices):
            yield Deviation(DeviationKind.INCONSISTENT_CHUNKS, f"`{key}` changes from chunk to chunk")
    choices = [choice for chunk in with_choices for choice in chunk["choices"]]
    if chat and not any(get_field(choice, "delta.role") == "assistant" for choice in choices):
        yield Deviation(DeviationKind.MISSING_FIELD, "no chunk has `delta.role`")
    yield from _order_deviations(reply, choices)
    yield from _review_usage(request, chunks)
    yield from _review_tool_deltas(choices)


def _order_deviations(reply: Reply, choices: list[dict[str, Any]]) -> Iterator[Deviation]:
    payloads = [event.data for event in reply.events]
    if b"[DONE]" not in payloads:
        yield Deviation(DeviationKind.NO_TERMINATOR, "the stream ends without `data: [DONE]`")
    elif any(payload != b"[DONE]" for payload in payloads[payloads.index(b"[DONE]") :]):
        yield Deviation(DeviationKind.EVENT_ORDER, "events follow `data: [DONE]`, where clients stop reading")
    finished = set()
    for choice in choices:
        if choice.get("index") in finished and (choice.get("text") or (choice.get("delta") or {}).get("content")):
            yield Deviation(DeviationKind.INCONSISTENT_CHUNKS, "text follows the chunk with `finish_reason`")
        if choice.get("finish_reason"):
            finished.add(choice.get("index"))


def _review_usage(request: Request, chunks: list[dict[str, Any]]) -> Iterator[Deviation]:
    if get_field(request.body, "stream_options.include_usage") is not True:
        if any(chunk.get("usage") and not chunk.get("choices") for chunk in chunks):
            yield Deviation(
                DeviationKind.USAGE_PLACEMENT, "a usage chunk with empty `choices` comes without `include_usage`"
            )
    elif any(chunk.get("usage") for chunk in chunks) and (
        chunks[-1].get("choices") != [] or not chunks[-1].get("usage")
    ):
        yield Deviation(DeviationKind.USAGE_PLACEMENT, "usage is not in a last chunk of its own with empty `choices`")


def _review_tool_deltas(choices: list[dict[str, Any]]) -> Iterator[Deviation]:
    first_ids: dict[tuple[Any, Any], Any] = {}
    names: dict[tuple[Any, Any], Any] = {}
    for choice in choices:
        for delta in (choice.get("delta") or {}).get("tool_calls") or ():
            if delta.get("index") is None:
                yield Deviation(DeviationKind.TOOL_DELTA, "a tool-call delta has no `index`")
            call = (choice.get("index"), delta.get("index"))
            if call not in first_ids and delta.get("index") not in (None, sum(key[0] == call[0] for key in first_ids)):
                yield Deviation(DeviationKind.TOOL_DELTA, "tool calls are not numbered from 0 without gaps")
            first_id = first_ids.setdefault(call, delta.get("id"))
            if not first_id:
                yield Deviation(DeviationKind.TOOL_DELTA, "the first delta of a tool call has no `id`")
            elif delta.get("id") and delta["id"] != first_id:
                yield Deviation(DeviationKind.TOOL_DELTA, "different tool calls share one `index`")
            elif name := (delta.get("function") or {}).get("name"):
                if names.get(call) == name:
                    yield Deviation(
                        DeviationKind.TOOL_DELTA, "a call's name is sent again, and clients join the copies"
                    )
                names[call] = name
