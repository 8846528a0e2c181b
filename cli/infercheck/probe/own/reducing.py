"""Shrinks a body over its JSON, and names what is left. No I/O: the caller says whether a candidate still fails."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any

from infercheck.inputs.traffic.fields import objects_in
from infercheck.probe.own.bodies import Body, BodyPath, without
from infercheck.probe.own.neutral import Neutral, unusual_characters
from infercheck.probe.shrinking import Tries, shrink_parts
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.protocol import Protocol

StillFails = Callable[[Body], bool]

_LISTS = ("messages", "input", "tools", "documents", "prompt")
_FORM = (
    *("role", "content", "type", "text", "name", "function", "id", "tool_call_id", "tool_use_id", "call_id"),
    *("arguments", "input", "output", "image_url", "url", "source", "data", "media_type", "json_schema", "schema"),
    *("input_schema", "format", "tool_calls", "items"),
)
"""Without these, what holds them means nothing."""
_TELLING = (
    *("$ref", "anyOf", "oneOf", "allOf", "not", "enum", "const", "pattern", "additionalProperties"),
    *("patternProperties", "prefixItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("multipleOf", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "nullable", "default"),
    *("strict", "tool_calls", "reasoning_content", "cache_control"),
)
_PLAIN_KINDS = (
    "user",
    "text",
    "input_text",
    "message",
    "function",
    "object",
    "array",
    "string",
    "integer",
    "number",
    "boolean",
)
_DEEPEST = 12
_MOST_CHARACTERS = 3


@dataclass(frozen=True)
class Reduced:
    body: Body
    needs: tuple[str, ...]
    dropped: tuple[BodyPath, ...] | None
    """What was left out of the user's body. None if no word of theirs is left."""
    start: Body | None = None
    """The body that it was left out of."""


def reduce_body(protocol: Protocol, body: Body, kept: frozenset[str], still_fails: StillFails, tries: Tries) -> Reduced:
    """First the fields, messages and tools go. If the fault then survives our own words, so do the inner parts."""
    fixed = {"model", *kept, *(path.partition(".")[0] for path in protocol.required)}
    items = [(key, index) for key in _LISTS if isinstance(body.get(key), list) for index in range(len(body[key]))]
    # Tools go before the setting that chooses among them is tried without them, and earlier messages before later.
    parts: list[BodyPath] = [*((key,) for key in body if key not in fixed and key not in _LISTS), *items]
    dropped = _droppable(body, parts, still_fails, tries)
    small = _tidied(without(body, dropped))
    dropped += [(key,) for key in body if key not in small and (key,) not in dropped]
    neutral, of_text = _in_our_words(small, still_fails, tries)
    if neutral is None:
        return Reduced(small, (*features_of(small, fixed, deep=False), "its own text"), tuple(dropped), body)
    for depth in range(2, _DEEPEST):
        parts = [path for path in _paths(neutral, depth) if path[-1] not in _FORM]
        neutral = _tidied(without(neutral, _droppable(neutral, parts, still_fails, tries)))
    return Reduced(neutral, (*features_of(neutral, fixed), *of_text), None)


def _droppable(body: Body, parts: list[BodyPath], still_fails: StillFails, tries: Tries) -> list[BodyPath]:
    flaws = set(_flaws(body))

    def fails_with(left: tuple[BodyPath, ...]) -> bool:
        candidate = _tidied(without(body, set(parts).difference(left)))
        # An invalid request may fail in the same way for a reason of its own.
        if set(_flaws(candidate)) - flaws:
            tries.left += 1
            return False
        return still_fails(candidate)

    needed = set(shrink_parts(parts, fails_with, tries).parts)
    return [path for path in parts if path not in needed]


def _tidied(body: Body) -> Body:
    """Leaves out what has no meaning without something that has gone."""
    orphans: tuple[str, ...] = () if body.get("tools") else ("tools", "tool_choice", "parallel_tool_calls")
    orphans += () if body.get("stream") else ("stream_options",)
    return {key: value for key, value in body.items() if key not in orphans} if _has_gone(body) else body


def _has_gone(body: Body) -> bool:
    return body.get("tools") == [] or ("stream_options" in body and "stream" not in body)


def _flaws(body: Body) -> Iterator[str]:
    nodes = list(_objects(body))
    roles = [message.get("role") for key in ("messages", "input") for message in objects_in(body.get(key))]
    if roles and "user" not in roles:
        yield "no question"
    if roles[-1:] == ["assistant"]:
        yield "ends with an answer"
    yield from (f"empty {key}" for node in nodes for key, value in node.items() if value == [] and key != "required")
    yield from (f"empty {key}" for key, value in body.items() if value == {})
    calls = {str(call.get("id")) for node in nodes for call in objects_in(node.get("tool_calls"))}
    calls |= {
        str(node.get("call_id", node.get("id"))) for node in nodes if node.get("type") in ("tool_use", "function_call")
    }
    results = {str(node[key]) for node in nodes for key in ("tool_call_id", "tool_use_id") if key in node}
    results |= {str(node.get("call_id")) for node in nodes if node.get("type") == "function_call_output"}
    yield from (f"unpaired {each}" for each in calls ^ results)
    offered = {str(node["name"]) for node in _objects(body.get("tools")) if "name" in node}
    if {str(node["name"]) for node in _objects(body.get("tool_choice")) if "name" in node} - offered:
        yield "no such tool"
    if "top_logprobs" in body and "logprobs" not in body and "messages" in body:
        yield "top_logprobs alone"
    defined = {
        name
        for node in nodes
        for key in ("$defs", "definitions")
        if isinstance(node.get(key), dict)
        for name in node[key]
    }
    for node in nodes:
        if (
            isinstance(reference := node.get("$ref"), str)
            and reference != "#"
            and reference.split("/")[-1] not in defined
        ):
            yield f"undefined {reference}"
        if isinstance(required := node.get("required"), list):
            properties = get_field(node, "properties")
            yield from (
                f"no {name}" for name in required if not isinstance(properties, dict) or str(name) not in properties
            )


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(item)


def _paths(value: Any, depth: int) -> Iterator[BodyPath]:
    if depth == 0:
        yield ()
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from ((key, *rest) for rest in _paths(item, depth - 1))


def _in_our_words(body: Body, still_fails: StillFails, tries: Tries) -> tuple[Body | None, tuple[str, ...]]:
    """The body with neutral text, and what that text had to keep of the user's."""
    if still_fails(short := Neutral().of(body)):
        return short, ()
    if (long := Neutral(keeps_lengths=True).of(body)) != short and still_fails(long):
        return long, ("a long text",)

    def fails_with(characters: tuple[str, ...]) -> bool:
        return bool(characters) and still_fails(Neutral(added="".join(characters)).of(body))

    if fails_with(tuple(unusual := unusual_characters(body))):
        needed = shrink_parts(unusual, fails_with, tries).parts
        # More than a few could spell a word.
        if len(needed) <= _MOST_CHARACTERS:
            return Neutral(added="".join(needed)).of(body), tuple(f"the character U+{ord(each):04X}" for each in needed)
    return None, ()


def features_of(body: Body, fixed: Container[str] = (), deep: bool = True) -> tuple[str, ...]:
    """What the body has beyond a plain question. Of a neutral body, or unless `deep`, only the protocol's words."""
    names = [key for key in body if key not in fixed and key not in ("messages", "input", "prompt")]
    messages = objects_in(body.get("messages"))
    names += [
        f"{'an' if each['role'] == 'assistant' else 'a'} {each['role']} message"
        for each in messages
        if each.get("role") in ("system", "developer", "assistant", "tool")
    ]
    if sum(each.get("role") == "user" for each in messages) > 1:
        names.append("several questions")
    names += ["several tools"] * (len(objects_in(body.get("tools"))) > 1)
    for node in _objects(list(body.values())) if deep else ():
        names += sorted(node.keys() & set(_TELLING))
        if isinstance(kind := node.get("type"), str) and kind not in _PLAIN_KINDS and " " not in kind:
            names.append(kind)
    return tuple(dict.fromkeys(names))
