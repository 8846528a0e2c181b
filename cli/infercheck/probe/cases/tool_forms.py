"""Tool schemas made from the constructs that pydantic, zod and MCP servers emit, each with arguments that fit it."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from infercheck.probe.shrinking import Tries, shrink_parts
from infercheck.protocols.core.conversation import Tool

Schema = dict[str, Any]

_FIELDS_OF_A_FORM = 5
_TRIES = 12


class _Value(NamedTuple):
    """Every one is bounded, so that even a poor model finishes."""

    name: str
    words: str
    schema: Schema
    examples: tuple[Any, Any]


class _Wrapper(NamedTuple):
    name: str
    words: str
    around_schema: Callable[[Schema], Schema] = lambda schema: schema
    around_value: Callable[[Any], Any] = lambda value: value


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


_PETS = [_object(kind={"type": "string", "const": kind}) for kind in ("cat", "dog")]
_ENUM = _Value("enum", "an enum", {"type": "string", "enum": ["low", "high"]}, ("high", "low"))
_VALUES = (
    _Value("bounded-integer", "an integer with bounds", {"type": "integer", "minimum": 1, "maximum": 9}, (3, 8)),
    _Value("boolean", "a boolean", {"type": "boolean"}, (True, False)),
    _Value("digits", "a string of digits", {"type": "string", "enum": ["10115", "75001"]}, ("10115", "75001")),
    _Value("one-of", "a `oneOf` of objects", {"oneOf": _PETS}, ({"kind": "dog"}, {"kind": "cat"})),
    _Value("number-enum", "an enum of numbers", {"type": "integer", "enum": [10, 20]}, (20, 10)),
    _Value("max-length", "a string with `maxLength`", {"type": "string", "maxLength": 12}, ("Oslo", "Lima")),
    _Value("type-list", "a list of types", {"type": ["boolean", "null"]}, (False, True)),
    _Value("number", "a number", {"type": "number"}, (2.5, 0.5)),
    _Value("const", "a `const`", {"type": "string", "const": "v1"}, ("v1", "v1")),
    _ENUM,
)
_REFERENCE = _Wrapper("ref", "behind a `$ref`")
_OPTIONAL = _Wrapper("optional", "that is optional")
_WRAPPERS = (
    _Wrapper(
        "nullable", "in an `anyOf` with null", lambda inner: {"anyOf": [inner, {"type": "null"}], "default": None}
    ),
    _REFERENCE,
    _Wrapper(
        "array", "in an array", lambda inner: {"type": "array", "items": inner, "maxItems": 2}, lambda value: [value]
    ),
    _OPTIONAL,
    _Wrapper("nested", "in a nested object", lambda inner: _object(value=inner), lambda value: {"value": value}),
)
_KEYS = ("first", "second", "third", "fourth", "fifth")


class _Field(NamedTuple):
    value: _Value
    wrappers: tuple[_Wrapper, ...]
    """From the inside out."""


@dataclass(frozen=True)
class Form:
    fields: tuple[_Field, ...]
    is_from_zod: bool = False
    """Otherwise it has titles, as pydantic writes them."""

    @property
    def tool(self) -> Tool:
        properties, definitions = {}, {}
        for key, field in zip(_KEYS, self.fields, strict=False):
            schema = field.value.schema
            for wrapper in field.wrappers:
                if wrapper is _REFERENCE:
                    definitions[key.title()], schema = schema, {"$ref": f"#/$defs/{key.title()}"}
                schema = wrapper.around_schema(schema)
            properties[key] = schema if self.is_from_zod or "$ref" in schema else {**schema, "title": key.title()}
        required = [key for key, field in zip(_KEYS, self.fields, strict=False) if _OPTIONAL not in field.wrappers]
        style = {"$schema": "http://json-schema.org/draft-07/schema#"} if self.is_from_zod else {"title": "Form"}
        schema = _object(**properties) | {"required": required} | style
        return Tool("fill_form", "Fills in the form.", schema | ({"$defs": definitions} if definitions else {}))

    def prompt(self, wording: int) -> str:
        arguments = {}
        for key, field in zip(_KEYS, self.fields, strict=False):
            arguments[key] = field.value.examples[wording]
            for wrapper in field.wrappers:
                arguments[key] = wrapper.around_value(arguments[key])
        return f"Call fill_form with exactly these arguments: {json.dumps(arguments)}"

    @property
    def words(self) -> str:
        named = (" ".join((field.value.words, *(each.words for each in field.wrappers))) for field in self.fields)
        return "; ".join(named)

    @property
    def needs(self) -> tuple[str, ...]:
        """A plain enum stands in where the kind of value does not matter."""
        values = (field.value for field in self.fields if field.value is not _ENUM or not field.wrappers)
        names = (*(each.name for each in values), *(each.name for field in self.fields for each in field.wrappers))
        return tuple(dict.fromkeys(f"schema-{name}" for name in names))

    def shrunk(self, still_fails: Callable[["Form"], bool]) -> "Form":
        """Leaves out fields, and then tries each of the others without its wrappers, and with the plainest value."""
        tries = Tries(_TRIES)
        fields = shrink_parts(self.fields, lambda kept: bool(kept) and still_fails(replace(self, fields=kept)), tries)
        form = replace(self, fields=fields.parts)
        for place, field in enumerate(form.fields):

            def having(new: _Field, place: int = place, form: Form = form) -> Form:
                return replace(form, fields=(*form.fields[:place], new, *form.fields[place + 1 :]))

            wrappers = shrink_parts(field.wrappers, lambda kept: still_fails(having(_Field(field.value, kept))), tries)  # noqa: B023
            plainest = having(_Field(_ENUM, wrappers.parts))
            form = plainest if tries.take() and still_fails(plainest) else having(_Field(field.value, wrappers.parts))
        return form


def _standard(start: int) -> Form:
    values = _VALUES[start : start + _FIELDS_OF_A_FORM]
    wrappers = _WRAPPERS[start // 2 :] + _WRAPPERS[: start // 2]
    return Form(tuple(_Field(value, (wrapper,)) for value, wrapper in zip(values, wrappers, strict=True)), bool(start))


STANDARD_FORMS = tuple(_standard(start) for start in range(0, len(_VALUES), _FIELDS_OF_A_FORM))
"""They hold every kind of value once, and every wrapper twice."""


def drawn_form(chance: random.Random) -> Form:
    def field() -> _Field:
        return _Field(chance.choice(_VALUES), tuple(chance.sample(_WRAPPERS, chance.randint(0, 3))))

    return Form(tuple(field() for _ in range(chance.randint(1, 4))), chance.random() < 0.5)
