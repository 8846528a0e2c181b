"""Checks the fields that a client's types insist on.

A need is a path and a type, such as `usage?.input_tokens: number`. A step passes through every item of a list.
`step?` applies only where that field is there and not null, `step!` only where it is there, and `step<kind>` only to
objects of that `type`. The types are those of `_TYPES`, or else the allowed strings between bars.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from infercheck.probe.profiles.readers.reading import Document, Objection, object_of
from infercheck.protocols.core.reply import DeviationKind
from infercheck.results.redaction import excerpt

_STEP = re.compile(r"(\w+)([?!]?)(?:<(\w+)>)?")
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "list": (list,),
    "object": (dict,),
}


def require_fields(document: Document, needs: Mapping[str, str], where: str) -> None:
    for path, wanted in needs.items():
        name = re.sub(r"[?!]|<\w+>", "", path)
        for value in _values(document, _STEP.findall(path)):
            if value is None:
                raise Objection(DeviationKind.MISSING_FIELD, f"{where} {name}", f"{where} lacks `{name}`")
            if not (type(value) in _TYPES[wanted] if wanted in _TYPES else value in wanted.split("|")):
                shown = excerpt(json.dumps(value), 40)
                observed = f"{where} has {shown} for `{name}`, and not {_in_words(wanted)}"
                raise Objection(DeviationKind.ILLEGAL_VALUE, f"{where} {name}", observed)


def _values(node: Any, steps: list[tuple[str, str, str]]) -> Iterator[Any]:
    (name, mark, kind), *rest = steps
    value = object_of(node).get(name)
    is_optional = mark == "?" or (mark == "!" and name not in object_of(node))
    if value is None or not rest:
        if value is not None or not (is_optional or kind):
            yield value
        return
    for each in value if isinstance(value, list) else [value]:
        if not kind or object_of(each).get("type") == kind:
            yield from _values(each, rest)


def _in_words(wanted: str) -> str:
    if wanted in _TYPES:
        return f"{'an' if wanted[0] in 'aeiou' else 'a'} {wanted}"
    return " or ".join(json.dumps(each) for each in wanted.split("|"))
