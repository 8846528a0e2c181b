"""Tools as real clients define them: by hand, from pydantic models, and from MCP servers."""

from typing import Any, NamedTuple

from infercheck.protocols.core.conversation import Tool


def _object(properties: dict[str, Any], **keywords: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), **keywords}


def _one_of(*values: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(values)}


# The tools that the model is asked to call have enums where they can, so that a small model has little to get wrong.
_STRING = {"type": "string"}
_CITY = _one_of("Oslo", "Lima", "Rome", "Tokyo")

WEATHER = Tool("get_weather", "Get the weather in a city.", _object({"city": _CITY}))
ASK_WEATHER = ("Call get_weather to find the weather in Oslo.", "What is the weather in Lima? Use get_weather.")
WEATHER_FROM_A_MODEL = Tool(
    WEATHER.name,
    WEATHER.description,
    _object(
        {
            "city": {"$ref": "#/$defs/City"},
            "days": {"title": "Days", "anyOf": [{"type": "integer", "minimum": 1, "maximum": 7}, {"type": "null"}]},
        },
        title="Weather",
    )
    | {"required": ["city"], "$defs": {"City": _CITY}},
)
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


def plain_tools(count: int) -> tuple[Tool, ...]:
    """Tools that no question of ours calls for."""
    names = (f"{verb}_{noun}" for noun in ("ticket", "invoice", "contact") for verb in ("open", "copy", "move", "drop"))
    return tuple(Tool(name, f"{name.replace('_', ' a ').capitalize()}.", _object({"id": _STRING})) for name in names)[
        :count
    ]


def _with_parameter(schema: Any, **keywords: Any) -> Tool:
    return Tool("lookup", "Finds a note.", _object({"value": schema}) | keywords)


_NODE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}}
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"


class OrdinaryTool(NamedTuple):
    name: str
    words: str
    tool: Tool
    is_needed: bool = True
    """False where a server may refuse it."""


_BOUNDS = {
    "url": {"type": "string", "format": "uri", "minLength": 1},
    "limit": {"type": "integer", "exclusiveMinimum": 0, "maximum": 5_000, "default": 10},
}
_PETS = [_object({"kind": {"const": kind, "type": "string"}}) for kind in ("cat", "dog")]
_KEYWORDS = dict.fromkeys(("type", "items", "properties", "-i"), _STRING)

ORDINARY_TOOLS = (
    OrdinaryTool("empty-properties", "a tool with empty `properties`", CLOCK),
    OrdinaryTool("no-parameters", "a tool without `parameters`", Tool("ping", "Checks the connection.", None)),
    # Some MCP servers define such a tool, but OpenAI's own API refuses it.
    OrdinaryTool(
        "no-properties",
        "a tool whose schema has no `properties`",
        Tool("ping", "Checks the connection.", {"type": "object"}),
        is_needed=False,
    ),
    OrdinaryTool("no-description", "a tool without a description", Tool("lookup", "", _object({"value": _STRING}))),
    OrdinaryTool(
        "mcp-name",
        "a tool name with hyphens and capitals",
        Tool("mcp__my-notes__findNote", "Finds a note.", _object({"value": _STRING})),
    ),
    *(
        OrdinaryTool(name, words, _with_parameter(schema, **keywords))
        for name, words, schema, keywords in (
            ("ref", "a schema with `$ref` and `$defs`", {"$ref": "#/$defs/City"}, {"$defs": {"City": _CITY}}),
            ("recursive", "a recursive schema", {"$ref": "#/$defs/Node"}, {"$defs": {"Node": _NODE}}),
        )
    ),
    *(
        OrdinaryTool(name, words, _with_parameter(schema))
        for name, words, schema in (
            (
                "nullable",
                "an optional parameter, as `anyOf` with null",
                {"anyOf": [_STRING, {"type": "null"}], "default": None, "title": "Value"},
            ),
            ("type-list", "a parameter with a list of types", {"type": ["string", "null"]}),
            ("no-type", "a parameter without a type", {"description": "Any value."}),
            ("number-enum", "an enum of numbers", {"type": "integer", "enum": [1, 2, 3]}),
            ("objects", "an array of objects", {"type": "array", "items": _object({"city": _STRING}), "minItems": 1}),
            ("any-items", "an array of anything", {"type": "array", "items": {}}),
            ("map", "a map, as `additionalProperties`", {"type": "object", "additionalProperties": True}),
            ("one-of", "a union, as `oneOf` with `const`", {"oneOf": _PETS}),
            ("pattern", "a parameter with a `pattern`", {"type": "string", "pattern": r"^\d{4}-\d{2}$"}),
        )
    ),
    OrdinaryTool(
        "bounds",
        "a schema with `$schema`, `format` and bounds",
        Tool("lookup", "Finds a note.", _object(_BOUNDS, additionalProperties=False) | {"$schema": _DRAFT_7}),
    ),
    OrdinaryTool(
        "keyword-names", "parameters named like schema keywords", Tool("lookup", "Finds a note.", _object(_KEYWORDS))
    ),
)
"""Valid definitions that a server which takes tools at all is expected to take."""
