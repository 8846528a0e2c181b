"""Judges JSON that a model wrote, as a client that parses and validates it would."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

from infercheck.answers.defects import Defect, DefectKind

# Deep indentation that `max_tokens` happens to cut is shorter than this.
_ENDLESS_WHITE_SPACE = 24
_LONGEST_MESSAGE = 200


def find_json_defect(text: str, schema: Mapping[str, Any] | None = None, *, finished: bool = True) -> Defect | None:
    """Returns why a client cannot use the text as JSON, or None.

    Pass `finished=False` for text that `max_tokens` cut short. Only endless white space is a defect then.
    """
    if not finished:
        blank = len(text) - len(text.rstrip())
        if blank >= _ENDLESS_WHITE_SPACE:
            return Defect(
                DefectKind.ENDLESS_WHITE_SPACE, f"runs on in white space ({blank} characters) until it is cut"
            )
        return None
    try:
        value = json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        return Defect(DefectKind.INVALID_JSON, f"is not valid JSON ({error})")
    mismatch = None if schema is None else schema_mismatch(value, schema)
    return Defect(DefectKind.SCHEMA_MISMATCH, f"does not fit the schema ({mismatch})") if mismatch else None


def schema_mismatch(value: Any, schema: Mapping[str, Any]) -> str | None:
    """Says where the value departs from the schema. A schema that cannot be applied proves nothing, and gives None."""
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # With a registry of its own, the library resolves references inside the schema and never fetches one.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        error = exceptions.best_match(validator.iter_errors(value))
    except (Unresolvable, RecursionError):
        return None
    except Exception:
        # The library raises whatever it meets in an invalid schema. Checking first would double the cost of each call.
        if schema_error(schema) is None:
            raise
        return None
    return None if error is None else f"at {error.json_path}: {error.message[:_LONGEST_MESSAGE]}"


def schema_error(schema: Mapping[str, Any]) -> str | None:
    """Says why this is not a valid JSON Schema, or returns None if it is one."""
    from jsonschema import Draft202012Validator, SchemaError, validators

    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(dict(schema))
    except SchemaError as error:
        return f"at {error.json_path}: {error.message[:_LONGEST_MESSAGE]}"
    return None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
