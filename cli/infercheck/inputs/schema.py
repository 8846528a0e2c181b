"""The JSON Schema of a YAML file, for editors."""

from typing import Any

from pydantic import BaseModel

from infercheck.inputs.yaml_file import FORMAT

_ANNOTATIONS = ("title", "description", "default")
_VARIABLE = {"type": "string", "pattern": r"\$\{.+\}"}


def schema_for_editors(model: type[BaseModel]) -> dict[str, Any]:
    """The schema is as lenient as the reader: ${VAR} may stand for any scalar, and a number for text."""
    schema: dict[str, Any] = _widened(model.model_json_schema())
    schema["properties"]["format"] = {"const": FORMAT, "description": "The version of this file's format."}
    return schema


def _widened(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_widened(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kind = schema.get("type")
    if kind in ("integer", "number", "boolean") or "enum" in schema:
        notes = {key: value for key, value in schema.items() if key in _ANNOTATIONS}
        return notes | {"anyOf": [{key: value for key, value in schema.items() if key not in notes}, _VARIABLE]}
    if kind == "string":
        return schema | {"type": ["string", "number", "boolean"]}
    return {key: _widened(value) for key, value in schema.items()}
