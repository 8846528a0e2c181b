"""Tools as real clients define them: by hand, from pydantic models, and from MCP servers."""

from typing import Any

from infercheck.protocols.core.conversation import Tool


def _object(properties: dict[str, Any], **keywords: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), **keywords}


def _one_of(*values: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(values)}


# The tools that the model is asked to call have enums where they can, so that a small model has little to get wrong.
_STRING = {"type": "string"}
_CITY = _one_of("Oslo", "Lima", "Rome", "Tokyo")

WEATHER = Tool("get_weather", "Get the weather in a city.", _object({"city": _CITY}))
CLOCK = Tool("get_time", "Get the current time.", {"type": "object", "properties": {}})
BOOKING = Tool(
    "book_room",
    "Book a hotel room.",
    _object(
        {
            "nights": {"type": "integer"},
            "budget": {"type": "number"},
            "breakfast": {"type": "boolean"},
            "postcode": _one_of("10115", "75001"),
        }
    ),
)
TRIP = Tool(
    "travel-agent__planTrip",
    "Plan a trip.",
    _object(
        {
            "start": {"$ref": "#/$defs/Place"},
            "stops": {"title": "Stops", "type": "array", "items": _CITY, "maxItems": 2},
            "days": {"title": "Days", "anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
        },
        title="Trip",
    )
    | {"$defs": {"Place": _object({"city": _CITY}, title="Place")}},
)

# Source code is what agents pass most: it has quotes, line breaks, backslashes, braces, tags and indentation.
SNIPPETS = (
    '  if a < b: {\n    say("Z\u00fcrich \u6771\u4eac", "C:\\new")}',
    '  <p id="x">\n\t{M\u00e1laga} & \u5317\u4eac \\d</p>',
)


def file_writer(snippet: str) -> Tool:
    return Tool("write_file", "Write text to the open file.", _object({"text": _one_of(snippet)}))


def _with_parameter(schema: Any, **keywords: Any) -> tuple[Tool, ...]:
    return (Tool("lookup", "Finds a note.", _object({"value": schema}) | keywords),)


_NODE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}}
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"

WITHOUT_PROPERTIES = Tool("ping", "Checks the connection.", {"type": "object"})
"""Some MCP servers define such a tool, but OpenAI's own API refuses it."""

ORDINARY_TOOLS: dict[str, tuple[Tool, ...]] = {
    "a tool with empty `properties`": (CLOCK,),
    "a tool without `parameters`": (Tool("ping", "Checks the connection.", None),),
    "a tool without a description": (Tool("lookup", "", _object({"value": _STRING})),),
    "a tool marked `strict`": (
        Tool("lookup", "Finds a note.", _object({"city": _CITY}, additionalProperties=False), strict=True),
    ),
    "a tool name with hyphens and capitals": (Tool("mcp__my-notes__findNote2", "Finds a note.", WEATHER.schema),),
    "a schema with `$ref` and `$defs`": _with_parameter({"$ref": "#/$defs/City"}, **{"$defs": {"City": _CITY}}),
    "a recursive schema": _with_parameter({"$ref": "#/$defs/Node"}, **{"$defs": {"Node": _NODE}}),
    "an optional parameter, as `anyOf` with null": _with_parameter(
        {"anyOf": [_STRING, {"type": "null"}], "default": None, "title": "Value"}
    ),
    "a parameter with a list of types": _with_parameter({"type": ["string", "null"]}),
    "a parameter without a type": _with_parameter({"description": "Any value."}),
    "an enum of numbers": _with_parameter({"type": "integer", "enum": [1, 2, 3]}),
    "an array of objects": _with_parameter({"type": "array", "items": _object({"city": _STRING}), "minItems": 1}),
    "an array of anything": _with_parameter({"type": "array", "items": {}}),
    "a map, as `additionalProperties`": _with_parameter({"type": "object", "additionalProperties": True}),
    "a union, as `oneOf` with `const`": _with_parameter(
        {"oneOf": [_object({"kind": {"const": kind, "type": "string"}}) for kind in ("cat", "dog")]}
    ),
    "a schema with `$schema`, `format` and bounds": (
        Tool(
            "lookup",
            "Finds a note.",
            _object(
                {
                    "url": {"type": "string", "format": "uri", "minLength": 1},
                    "limit": {"type": "integer", "exclusiveMinimum": 0, "maximum": 5_000, "default": 10},
                },
                additionalProperties=False,
            )
            | {"$schema": _DRAFT_7},
        ),
    ),
    "a parameter with a `pattern`": _with_parameter({"type": "string", "pattern": r"^\d{4}-\d{2}$"}),
    "parameters named like schema keywords": (
        Tool("lookup", "Finds a note.", _object(dict.fromkeys(("type", "items", "properties", "-i"), _STRING))),
    ),
}
"""Valid definitions that a server which takes tools at all is expected to take."""
