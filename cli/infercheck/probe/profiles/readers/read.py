"""Applies a client's reader to a recorded exchange."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import astuple

from infercheck.probe.profiles.profile import Reader
from infercheck.probe.profiles.readers.chat import CHAT
from infercheck.probe.profiles.readers.messages import MESSAGES
from infercheck.probe.profiles.readers.needs import require_fields
from infercheck.probe.profiles.readers.reading import Document, Objection, Reading, text_of
from infercheck.probe.profiles.readers.responses import RESPONSES
from infercheck.protocols.core.conversation import ToolCall
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.exchange import Exchange
from infercheck.protocols.core.reply import DeviationKind, Event, Finish, Reply
from infercheck.results.redaction import excerpt

_FORMATS = {"openai-chat": CHAT, "openai-responses": RESPONSES, "anthropic-messages": MESSAGES}


def read_as(reader: Reader, protocol: str, exchange: Exchange, reply: Reply) -> Reading:
    """Raises Objection if the client fails on the reply, or gets less from it than the judge's `reply` holds."""
    form = _FORMATS[protocol]
    if exchange.request.stream:
        events = _events(reader, exchange, reply.events)
        for event in events:
            kind = "chunk" if form is CHAT else text_of(event.get("type"))
            require_fields(event, reader.needs.get(kind, {}), "a chunk" if form is CHAT else f"`{kind}`")
        for name in reader.rules:
            if (rule := form.rules.get(name)) and (problem := rule.problem(events)):
                raise Objection(rule.kind, name, problem, is_fixed_text=True)
        reading = form.streamed(events, reader)
    else:
        document = _parsed(exchange.body)
        require_fields(document, reader.needs.get("whole", {}), "the reply")
        reading = form.whole(document)
    _require_same_content(reading, reply)
    if reply.finish is not Finish.LENGTH:
        _require_runnable_calls(reader, reading)
    return reading


def _parsed(data: bytes) -> Document:
    if not isinstance(document := parse_or_none(data), dict):
        raise Objection(None, "json", f"the client cannot parse {excerpt(data, 60)}")
    return document


def _events(reader: Reader, exchange: Exchange, events: Sequence[Event]) -> list[Document]:
    if not events:
        raise Objection(DeviationKind.CONTENT_TYPE, "events", "the reply to a streamed request holds no events")
    if "named-events" in reader.rules:
        if exchange.body.startswith(BOM_UTF8):
            raise Objection(
                DeviationKind.FRAMING, "named-events", "a byte-order mark hides the first event from the client"
            )
        if any(not each.name and each.data != b"[DONE]" for each in events):
            raise Objection(DeviationKind.FRAMING, "named-events", "the client skips events without an `event:` line")
    return [_parsed(each.data) for each in events if each.data != b"[DONE]"]


def is_usable(call: ToolCall) -> bool:
    return bool(call.name) and isinstance(parse_or_none(call.arguments.encode(errors="replace")), dict)


def _require_same_content(reading: Reading, reply: Reply) -> None:
    if reply.text.strip() and not reading.text.strip():
        raise Objection(DeviationKind.INCONSISTENT_CHUNKS, "text", "the text is not where the client reads it")
    sent = list({astuple(call): call for call in reply.tool_calls.values()}.values())
    is_unmergeable = any(each.kind is DeviationKind.TOOL_DELTA for each in reply.deviations)
    # A call that the judge cannot use either may be the model's own mistake, which the caller looks into.
    if not (is_unmergeable or all(map(is_usable, sent))):
        return
    if len(reading.calls) < len(sent) and not (is_unmergeable and reading.calls):
        raise Objection(DeviationKind.TOOL_DELTA, "lost-call", "a tool call is not where the client reads it")
    for call in reading.calls:
        if sent and not (is_usable(call) and any(call.name in each.name for each in sent)):
            observed = f"the client puts a call together as {excerpt(f'{call.name}({call.arguments})', 80)}"
            raise Objection(DeviationKind.TOOL_DELTA, "garbled-call", observed)


def _require_runnable_calls(reader: Reader, reading: Reading) -> None:
    ids = [call.id for call in reading.calls]
    if "call-ids" in reader.rules and not all(ids):
        raise Objection(DeviationKind.TOOL_DELTA, "call-ids", "a tool call has no id")
    if "distinct-call-ids" in reader.rules and any(each and ids.count(each) > 1 for each in ids):
        raise Objection(DeviationKind.TOOL_DELTA, "distinct-call-ids", "two tool calls have the same id")
    if ids and reader.stops_on and reading.finish not in reader.stops_on:
        observed = f"the client runs no tool after the finish reason {excerpt(repr(reading.finish or 'null'), 30)}"
        raise Objection(DeviationKind.ILLEGAL_VALUE, "finish", observed)
