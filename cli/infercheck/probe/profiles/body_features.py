"""Names the optional parts of a client's body, and leaves them out, to find which of them a server fails on."""

from collections.abc import Collection, Iterator
from typing import Any

from infercheck.protocols.core.fields import ABSENT, get_field, with_field

HEADERS = "its headers"

_ESSENTIAL_FIELDS = frozenset(
    {
        *("model", "messages", "input", "role", "content", "type", "text", "name", "description", "function"),
        *("parameters", "input_schema", "properties", "required", "enum", "tools", "tool_calls", "tool_call_id"),
        *("arguments", "call_id", "output", "tool_use_id", "thinking", "signature", "summary", "source", "image_url"),
    }
)
_OPTIONAL_KINDS = ("system", "developer", "namespace", "web_search", "reasoning", "item_reference", "thinking")
_HOLDERS = ("messages", "input", "tools", "system")
_OPAQUE = ("input", "source", "parsed_arguments")
"""Below the top level, these hold the model's or the user's own data."""


def features_of(body: dict[str, Any]) -> list[str]:
    """Fields by their names, and turns, tools and blocks by their role or type, such as `type: namespace`."""
    fields = (name for name in body if name not in ("model", "messages", "input"))
    return list(dict.fromkeys((HEADERS, *fields, *(each for name in _HOLDERS for each in _within(body.get(name))))))


def without(body: dict[str, Any], left_out: Collection[str]) -> dict[str, Any]:
    """A field of the body may also be named by its dotted path."""
    for path in left_out:
        if path and get_field(body, path) is not ABSENT:
            body = with_field(body, path, ABSENT)
    return {name: _pruned(value, left_out) if name in _HOLDERS else value for name, value in body.items()}


def _kind_of(node: Any) -> str | None:
    if not isinstance(node, dict):
        return None
    if node.get("type") == "text" and not node.get("text"):
        return "an empty text block"
    return next((f"{key}: {node[key]}" for key in ("role", "type") if node.get(key) in _OPTIONAL_KINDS), None)


def _is_optional(name: str, node: dict[str, Any]) -> bool:
    if name == "id":
        return node.get("type") not in ("function", "tool_use", "item_reference", "reasoning")
    return name not in _ESSENTIAL_FIELDS


def _within(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for each in node:
            yield from filter(None, [_kind_of(each)])
            yield from _within(each)
    elif isinstance(node, dict):
        for name, value in node.items():
            if _is_optional(name, node):
                yield name
            elif name not in _OPAQUE:
                yield from _within(list(value.values()) if name == "properties" else value)


def _pruned(node: Any, left_out: Collection[str]) -> Any:
    if isinstance(node, list):
        return [_pruned(each, left_out) for each in node if _kind_of(each) not in left_out]
    if not isinstance(node, dict):
        return node
    kept = {name: value for name, value in node.items() if not (name in left_out and _is_optional(name, node))}
    return {name: value if name in _OPAQUE else _pruned(value, left_out) for name, value in kept.items()}
