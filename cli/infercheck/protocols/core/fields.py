"""Reads and edits a JSON body by dotted path, such as `messages.0.role`."""

from collections.abc import Iterator, Mapping
from typing import Any

ABSENT: Any = object()


def get_field(body: Any, path: str) -> Any:
    for step in path.split("."):
        if isinstance(body, dict) and step in body:
            body = body[step]
        elif isinstance(body, list) and step.isdecimal() and int(step) < len(body):
            body = body[int(step)]
        else:
            return ABSENT
    return body


def with_field(body: Any, path: str, value: Any) -> Any:
    """A copy with the field set, or removed if the value is ABSENT. Missing objects on the way are made.

    The empty path is the body itself.
    """
    if not path:
        return value
    step, _, rest = path.partition(".")
    copy = body.copy()
    key = int(step) if isinstance(body, list) else step
    if rest:
        inner = get_field(body, step)
        copy[key] = with_field({} if inner is ABSENT else inner, rest, value)
    elif value is ABSENT:
        del copy[key]
    else:
        copy[key] = value
    return copy


def field_paths(body: Any, prefix: str = "") -> Iterator[str]:
    """Every field at any depth, looking only at the first item of each list."""
    children = body.items() if isinstance(body, dict) else enumerate(body[:1]) if isinstance(body, list) else ()
    for key, child in children:
        yield f"{prefix}{key}"
        yield from field_paths(child, f"{prefix}{key}.")


def merged(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(body)
    for key, value in extra.items():
        both_objects = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_objects else value
    return result
