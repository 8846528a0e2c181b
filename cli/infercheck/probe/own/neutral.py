"""Puts our own words in place of the user's, keeping the form of the request. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from infercheck.probe.cases.images import plain_image
from infercheck.protocols.core.conversation import Image

_SENTENCE = "Name one thing that a baker sells. "
_SETTINGS = (
    *("role", "type", "tool_choice", "format", "effort", "reasoning_effort", "summary", "verbosity"),
    *("encoding_format", "detail", "media_type", "status", "truncation", "service_tier", "include", "modalities"),
    *("think",),
)
"""Their values come from the protocol's own short list."""
_NAMES = frozenset(("name", "id", "tool_call_id", "tool_use_id", "call_id", "required", "enum", "const", "default"))
_NAMED_BY_THE_USER = frozenset(("properties", "$defs", "definitions", "patternProperties", "metadata", "mapping"))
_DATA = frozenset(("default", "const", "examples", "enum", "arguments", "input", "output", "content", "metadata"))
"""An object under one of these is the user's data, unless it has a `type` as the protocol's own objects do."""
_FIXED = {"arguments": "{}", "pattern": "^[a-z]+$", "user": "someone", "stop": "~~", "stop_sequences": "~~"}
_WORD = re.compile(r"[a-z0-9_./-]{1,32}")
_PLAIN = re.compile(r"[A-Za-z0-9 ]")


@dataclass
class Neutral:
    keeps_lengths: bool = False
    added: str = ""
    """Characters to put in each text."""
    _names: dict[str, str] = field(default_factory=dict)

    def of(self, body: dict[str, Any]) -> dict[str, Any]:
        return {key: value if key == "model" else self._value(value, key, False) for key, value in body.items()}

    def _value(self, value: Any, key: str, is_data: bool) -> Any:
        if isinstance(value, dict):
            is_data = is_data or (key in _DATA and not value.keys() & {"type", "role"})
            if is_data or key in _NAMED_BY_THE_USER:
                return {self._name(name): self._value(item, "", is_data) for name, item in value.items()}
            return {name: self._value(item, name, False) for name, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, key, is_data) for item in value]
        if isinstance(value, str):
            return self._text(value, key)
        # A prompt may be given as the ids of its tokens.
        is_private = type(value) in (int, float) and (is_data or key in _DATA or key == "prompt")
        return type(value)(100) if is_private else value

    def _text(self, text: str, key: str) -> str:
        if not text.strip() or (key in _SETTINGS and _WORD.fullmatch(text)):
            return text
        if key in _NAMES:
            return self._name(text)
        if key == "$ref":
            steps = text.split("/")
            return "/".join(step if step in ("#", "items", *_NAMED_BY_THE_USER) else self._name(step) for step in steps)
        if text.startswith("data:image/") or key in ("images", "data"):
            image = Image.of(plain_image("red", (32, 32)))
            return image.data_url if text.startswith("data:") else image.base64
        if key in _FIXED:
            return _FIXED[key]
        length = max(len(text), len(_SENTENCE)) if self.keeps_lengths else len(_SENTENCE)
        return (_SENTENCE * -(-length // len(_SENTENCE)))[:length].strip() + self.added

    def _name(self, name: str) -> str:
        return self._names.setdefault(name, f"name_{len(self._names) + 1:04}")


def unusual_characters(body: Any) -> list[str]:
    return sorted({character for text in _texts(body) for character in _PLAIN.sub("", text)}, key=str.isascii)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
