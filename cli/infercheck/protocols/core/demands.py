"""Reads from a request's body what its reply must be. `extra` and batch files put there whatever the user likes."""

import json
from collections.abc import Mapping
from typing import Any

from infercheck.protocols.core.conversation import Tool
from infercheck.protocols.core.fields import get_field

Schema = Mapping[str, Any]

_SCHEMA_FIELDS = (
    *("response_format.json_schema.schema", "response_format.schema", "response_format.value", "text.format.schema"),
    *("guided_json", "structured_outputs.json", "json_schema", "sampling_params.json_schema", "format"),
    *("parameters.grammar.value", "output_config.format.schema", "output_format.schema"),
)
_FORMAT_FIELDS = ("response_format.type", "text.format.type", "format")
_JSON_FORMATS = ("json", "json_object", "json_schema")
_JSON_ROOTS = frozenset(path.partition(".")[0] for path in (*_SCHEMA_FIELDS, *_FORMAT_FIELDS))
_SETTINGS = ("", "options", "parameters", "parameters.stopping", "params.stopping", "sampling_params")


def json_schema(body: Mapping[str, Any]) -> Schema | None:
    """The schema that the text must fit: an empty one if any JSON will do, and None if JSON was not asked for."""
    if _JSON_ROOTS.isdisjoint(body):
        return None
    for path in _SCHEMA_FIELDS:
        if (schema := _as_schema(get_field(body, path))) is not None:
            return schema
    return {} if any(get_field(body, path) in _JSON_FORMATS for path in _FORMAT_FIELDS) else None


def tools(body: Mapping[str, Any]) -> list[Tool]:
    """The functions that the request offers, in the form of any protocol."""
    offered, found = body.get("tools"), []
    for tool in offered if isinstance(offered, list) else ():
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if isinstance(function, dict) and isinstance(name := function.get("name"), str):
            schema = _as_schema(function.get("parameters", function.get("input_schema")))
            found.append(Tool(name, "", schema, bool(function.get("strict"))))
    return found


def forces_a_call(body: Mapping[str, Any]) -> bool:
    choice = body.get("tool_choice")
    return (choice.get("type") if isinstance(choice, dict) else choice) in ("required", "function", "any", "tool")


def forces_length(body: Mapping[str, Any]) -> bool:
    return bool(_setting(body, "ignore_eos", "min_tokens", "min_new_tokens"))


def temperature(body: Mapping[str, Any]) -> float:
    """0 if the request gives none."""
    value = _setting(body, "temperature")
    return value if isinstance(value, int | float) else 0


def limits_results(body: Any) -> bool:
    return isinstance(body, dict) and bool(_setting(body, "top_n", "top_k"))


def has_stop_strings(body: Mapping[str, Any]) -> bool:
    return bool(_setting(body, "stop", "stop_sequences", "stop_token_ids"))


def _setting(body: Mapping[str, Any], *names: str) -> Any:
    for place in _SETTINGS:
        if isinstance(settings := get_field(body, place) if place else body, dict):
            for name in names:
                if value := settings.get(name):
                    return value
    return None


def _as_schema(value: Any) -> Schema | None:
    """Some servers take the schema as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None
