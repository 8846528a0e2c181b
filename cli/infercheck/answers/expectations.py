"""Compares an answer with what the user expects of it."""

import json
import math
import re
from typing import Any

from infercheck.inputs.expected import ExpectedAnswer
from infercheck.results.redaction import excerpt

_MODEL_NAME = re.compile(r"\$model_name\b|\$\{model_name\}")


def unmet_expectation(expected: ExpectedAnswer, text: str, document: Any, model_name: str) -> str | None:
    """Describes the first thing that was expected and is not there. `json` may match the text or the whole response."""
    if expected.equals is not None and text.strip() != (wanted := with_model_name(expected.equals, model_name)).strip():
        return f"exactly {_quoted(wanted)}"
    if expected.contains is not None and (wanted := with_model_name(expected.contains, model_name)) not in text:
        return f"text with {_quoted(wanted)}"
    if expected.regex is not None and not re.search(with_model_name(expected.regex, re.escape(model_name)), text):
        return f"a match for {expected.regex}"
    if expected.json_value is not None:
        wanted = with_model_name(expected.json_value, model_name)
        if not (_matches(wanted, document, expected.tolerance) or _matches(wanted, _parsed(text), expected.tolerance)):
            return f"JSON with {excerpt(json.dumps(wanted))}"
    return None


def with_model_name(value: Any, model_name: str) -> Any:
    """Replaces `$model_name` in every string of a JSON value."""
    if isinstance(value, dict):
        return {key: with_model_name(item, model_name) for key, item in value.items()}
    if isinstance(value, list):
        return [with_model_name(item, model_name) for item in value]
    return _MODEL_NAME.sub(lambda _: model_name, value) if isinstance(value, str) else value


def _quoted(text: str) -> str:
    return f'"{excerpt(text)}"'


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _matches(wanted: Any, found: Any, tolerance: float) -> bool:
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(
            key in found and _matches(item, found[key], tolerance) for key, item in wanted.items()
        )
    if isinstance(wanted, list):
        same_length = isinstance(found, list) and len(found) == len(wanted)
        return same_length and all(_matches(a, b, tolerance) for a, b in zip(wanted, found, strict=True))
    if type(wanted) in (int, float) and type(found) in (int, float):
        try:
            return math.isclose(wanted, found, rel_tol=0, abs_tol=tolerance)
        except OverflowError:  # JSON has integers that no float can hold.
            return bool(wanted == found)
    return type(wanted) is type(found) and bool(wanted == found)
