"""Judges the tool calls in a reply, and tells the server's defects from the model's own mistakes."""

import json
import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from infercheck.answers.defects import DefectKind
from infercheck.answers.markers import after_tool_markup, find_marker, find_markers, without_reasoning
from infercheck.answers.reasoning import has_reasoning
from infercheck.answers.structured import find_json_defect, schema_mismatch
from infercheck.protocols.core.conversation import Tool, ToolCall
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.reply import DeviationKind, Finish, Reply
from infercheck.results.redaction import excerpt

# A model that ends at once has written a token or two. The shortest call takes more than this.
_FEWEST_TOKENS_OF_A_CALL = 6
FINISH_FOR_TOOL_CALLS = ("openai-chat", "anthropic-messages")
"""The protocols that have a finish reason for a tool call."""
_WITHOUT_CALL_IDS = ("ollama-chat",)


class Kind(Enum):
    AS_TEXT = auto()
    SWALLOWED = auto()
    LEAKED_MARKER = auto()
    DELTAS = auto()
    IDS = auto()
    NAME = auto()
    NOT_AN_OBJECT = auto()
    WRONG_TYPE = auto()
    ALTERED_TEXT = auto()
    MISMATCH = auto()
    FINISH = auto()
    STREAM_DIFFERS = auto()


class CallDefect(NamedTuple):
    kind: Kind
    expected: str
    observed: str
    may_be_the_model: bool = False
    """A weak model does this by itself, unless the same request comes back right the other way."""


def shown(reply: Reply) -> str:
    """The reply's text and calls, as a finding shows them."""
    calls = (f"{call.name}({call.arguments})" for call in reply.tool_calls.values())
    return "\n".join(filter(None, (reply.text, *calls)))


def parsed_calls(reply: Reply) -> list[tuple[str, Any]]:
    return [(call.name, parse_or_none(call.arguments.encode())) for call in reply.tool_calls.values()]


def find_call_defects(
    reply: Reply, offered: Iterable[Tool], protocol: str, *, finished: bool, forced: bool
) -> list[CallDefect]:
    """`finished` is false if `max_tokens` cut the reply, and `forced` is true if the request set `tool_choice`."""
    if not reply.ok:
        return []
    # Calls that a client cannot tell apart have no meaningful arguments either.
    if unmergeable := [each.detail for each in reply.deviations if each.kind is DeviationKind.TOOL_DELTA]:
        return [CallDefect(Kind.DELTAS, "deltas that a client can merge", unmergeable[0])]
    tools = {tool.name: tool for tool in offered}
    found = list(_text_defects(reply, tools, finished))
    if finished:
        found += _envelope_defects(reply, protocol, chosen=not forced)
        found += (defect for call in reply.tool_calls.values() if (defect := _call_defect(call, tools)))
    return found


def has_miswritten_call(text: str) -> bool:
    """Whether tool-call markup holds broken JSON. A parser can only leave such a call as text."""
    payloads = (each.lstrip() for each in after_tool_markup(text))
    return any(_is_broken(each) for each in payloads if re.match(r"\[?\s*\{", each))


def _is_broken(payload: str) -> bool:
    try:
        _, end = json.JSONDecoder().raw_decode(payload)
    except (ValueError, RecursionError):
        return True
    return payload[end:].lstrip().startswith("}")


def _text_defects(reply: Reply, tools: dict[str, Tool], finished: bool) -> Iterator[CallDefect]:
    expected, names = "a call in the reply's tool calls", "|".join(map(re.escape, tools))
    if reply.tool_calls:
        # The start of a further call stays in the text when `max_tokens` cuts it.
        markers = [each for each in find_markers(reply.text) if finished or each.kind is not DefectKind.TOOL_MARKUP]
        for marker in markers[:1]:
            yield CallDefect(Kind.LEAKED_MARKER, "no markup beside the calls", f"the reply {marker.detail}")
    elif (markup := find_marker(DefectKind.TOOL_MARKUP, reply.text)) and re.search(names, reply.text):
        # A parser needs the whole call, so it rightly leaves one that `max_tokens` has cut as text.
        if finished:
            yield CallDefect(Kind.AS_TEXT, expected, f"the reply has no call, and {markup.detail}")
    elif finished and re.match(
        rf'\W*(?:json\W*)?(?:name"\s*:\s*"(?:{names})"|(?:{names})\s*[({{])', without_reasoning(reply.text)
    ):
        yield CallDefect(Kind.AS_TEXT, expected, "the reply has no call, and its text is one", may_be_the_model=True)
    elif finished and not reply.text.strip():
        if find_marker(DefectKind.TOOL_MARKUP, "".join(reply.reasoning)):
            yield CallDefect(Kind.AS_TEXT, expected, "the reply has no call, and tool-call markup in its reasoning")
        elif (reply.output_tokens or 0) >= _FEWEST_TOKENS_OF_A_CALL and reply.finish is not Finish.TOOL_CALL:
            observed = f"the model wrote {reply.output_tokens} tokens, but the reply has neither text nor a call"
            yield CallDefect(Kind.SWALLOWED, expected, observed, may_be_the_model=has_reasoning(reply))


def _envelope_defects(reply: Reply, protocol: str, chosen: bool) -> Iterator[CallDefect]:
    ids = [call.id for call in reply.tool_calls.values()]
    if protocol not in _WITHOUT_CALL_IDS and (not all(ids) or len(set(ids)) < len(ids)):
        observed = "several calls have the same id" if all(ids) else "a call has no id"
        yield CallDefect(Kind.IDS, "an id of its own for each call", observed)
    if reply.finish is Finish.TOOL_CALL and not ids:
        yield CallDefect(
            Kind.FINISH, "a tool call", "the finish reason says that a tool was called, but there is no call"
        )
    # OpenAI itself ends a forced call with `stop`.
    elif ids and chosen and reply.finish is not Finish.TOOL_CALL and protocol in FINISH_FOR_TOOL_CALLS:
        observed = "the reply has a call, but its finish reason does not say so"
        yield CallDefect(Kind.FINISH, "the finish reason `tool_calls`, or Anthropic's `tool_use`", observed)


def _call_defect(call: ToolCall, tools: dict[str, Tool]) -> CallDefect | None:
    if call.name not in tools:
        invented = bool(re.fullmatch(r"\w+", call.name)) and not any(
            re.sub(r"\W", "_", name).lower() in call.name.lower() for name in tools
        )
        return CallDefect(
            Kind.NAME,
            "the name of an offered tool",
            f"a call of {json.dumps(excerpt(call.name, 80), ensure_ascii=False)}",
            invented,
        )
    expected = "arguments that are a JSON object"
    if not call.arguments.strip():
        return CallDefect(Kind.NOT_AN_OBJECT, expected, "the arguments are empty, where clients need at least {}")
    if defect := find_json_defect(call.arguments, {"type": "object"}):
        return CallDefect(Kind.NOT_AN_OBJECT, expected, f"the text of the arguments {defect.detail}")
    arguments = json.loads(call.arguments)
    if not (mismatch := schema_mismatch(arguments, tools[call.name].schema or {})):
        return None
    if change := _altered_argument(arguments, tools[call.name]):
        return CallDefect(Kind.ALTERED_TEXT, "the text as the model wrote it", f"a string argument {change}")
    expected, observed = "arguments that fit the tool's schema", f"the arguments do not fit the schema {mismatch}"
    if _fits_when_retyped(arguments, tools[call.name]):
        return CallDefect(Kind.WRONG_TYPE, expected, observed)
    return CallDefect(Kind.MISMATCH, expected, observed, may_be_the_model=True)


def _fits_when_retyped(arguments: dict[str, Any], tool: Tool) -> bool:
    """Whether the only mistakes are JSON values sent as strings or the reverse, as a parser that guesses types does."""
    schema = dict(tool.schema or {})

    def retyped(name: str, value: Any) -> Any:
        if schema_mismatch({name: value}, schema | {"required": []}) is None:
            return value
        if not isinstance(value, str):
            return json.dumps(value)
        return parse_or_none((value.lower() if value in ("True", "False") else value).encode())

    return schema_mismatch({name: retyped(name, value) for name, value in arguments.items()}, schema) is None


def _altered_argument(arguments: dict[str, Any], tool: Tool) -> str | None:
    properties = (tool.schema or {}).get("properties")
    for name, schema in properties.items() if isinstance(properties, dict) else ():
        allowed, text = schema.get("enum") if isinstance(schema, dict) else None, arguments.get(name)
        is_off = isinstance(text, str) and isinstance(allowed, list) and text not in allowed
        if is_off and (change := _alteration(str(text), [each for each in allowed or () if isinstance(each, str)])):
            return change
    return None


def _alteration(text: str, allowed: list[str]) -> str | None:
    """Names the mechanical change that turns one of the allowed strings into this text."""
    for snippet in allowed:
        changes = {
            json.dumps(snippet)[1:-1]: "is escaped twice",
            json.dumps(snippet, ensure_ascii=False)[1:-1]: "is escaped twice",
            snippet.encode("ascii", "backslashreplace").decode(): "has its non-ASCII characters escaped twice",
            snippet.encode().decode("latin-1"): "is UTF-8 that was read as Latin-1",
            snippet.encode("ascii", "ignore").decode(): "has lost its non-ASCII characters",
            snippet.encode("ascii", "replace").decode(): "has question marks for its non-ASCII characters",
            snippet.replace("\n", ""): "has lost its line breaks",
            snippet.replace(" ", ""): "has lost its spaces",
        }
        if text in changes:
            return changes[text]
    if "\ufffd" in text:
        return "has replacement characters"
    return "has HTML entities for its angle brackets" if "&lt;" in text else None
