"""Reads a message's `content` where it is a list of parts, as Mistral's and Databricks' reasoning models send it."""

from typing import Any

_REASONING_TYPES = ("thinking", "reasoning")


def text_and_reasoning(parts: list[Any]) -> tuple[str, str]:
    """Parts that hold neither, such as references, are skipped."""
    text = reasoning = ""
    for part in parts:
        if not isinstance(part, dict):
            raise ValueError("a part of `content` is not an object")
        if part.get("type") in _REASONING_TYPES:
            reasoning += _text_of(part.get("thinking") or part.get("reasoning") or part.get("summary") or [part])
        else:
            text += _text_of(part.get("text") or part.get("refusal"))
    return text, reasoning


def _text_of(value: Any) -> str:
    if isinstance(value, list):
        return "".join(_text_of(part.get("text")) for part in value if isinstance(part, dict))
    return value if isinstance(value, str) else ""
