"""Works out how much of each prompt a perfect prefix cache could have served. One worker knows only its own prompts."""

from typing import Any, NamedTuple

import msgspec

_FIELDS = ("tools", "system", "instructions", "messages", "prompt", "input", "inputs", "text", "text_input")
"""In the order in which chat templates write them."""
_SMALLEST_BLOCK = 128
_BLOCKS_PER_DOUBLING = 32
_BYTES_PER_TOKEN = 4
_MOST_BLOCKS = 100_000


class Reuse(NamedTuple):
    tokens: int
    is_repeat: bool


class SeenPrefixes:
    def __init__(self) -> None:
        self._blocks: dict[int, tuple[float, int]] = {}
        """By the hash of a prefix: when a request that had it first ended, and its length in tokens."""
        self._older: dict[int, tuple[float, int]] = {}

    def add(self, route: str, body: Any, tokens: int | None, sent: float, ended: float) -> Reuse | None:
        """Takes a request that succeeded. None if its tokens cannot be told from its text, as with an image."""
        fields = [body[name] for name in _FIELDS if name in body] if isinstance(body, dict) else []
        try:
            text = msgspec.json.encode(fields)
        except (TypeError, UnicodeError):
            return None
        if not fields or b"base64" in text or b'"image_url"' in text:
            return None
        if len(self._blocks) > _MOST_BLOCKS:
            self._older, self._blocks = self._blocks, {}
        tokens_per_byte = tokens / len(text) if tokens else 1 / _BYTES_PER_TOKEN
        key, start, reusable, was_known = hash(route), 0, 0, False
        while start < len(text):
            end = min(len(text), start + max(_SMALLEST_BLOCK, start // _BLOCKS_PER_DOUBLING))
            key, start = hash((key, text[start:end])), end
            known = self._blocks.get(key) or self._older.get(key) or (ended, int(end * tokens_per_byte))
            self._blocks[key] = known
            if was_known := known[0] <= sent:
                reusable = known[1]
        return Reuse(min(reusable, tokens or reusable), was_known)
