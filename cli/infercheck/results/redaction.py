"""Keeps credentials out of every output.

The secrets are held for the whole process because text is shortened in many places, and a key must be removed before
a cut can leave half of it behind.
"""

import json
from urllib.parse import quote

MASK = "[redacted]"

# Placeholder keys such as "ollama" or "EMPTY" are also ordinary words. They are masked in a server's text, but
# masking them in our own would corrupt protocol names and check ids.
_SHORTEST_UNMISTAKABLE = 8

_spellings: list[str] = []


def keep_secret(secret: str) -> None:
    escaped = json.dumps(secret)[1:-1]
    spellings = {secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe="")} - {""}
    _spellings[:] = sorted(spellings.union(_spellings), key=len, reverse=True)


def forget_secrets() -> None:
    _spellings.clear()


def redact(text: str, shortest: int = _SHORTEST_UNMISTAKABLE) -> str:
    for spelling in _spellings:
        if len(spelling) >= shortest:
            text = text.replace(spelling, MASK)
    return text


def excerpt(text: str | bytes, limit: int = 300) -> str:
    """A server's text made fit to keep: without credentials, and no longer than `limit`."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    text = redact(text, shortest=3).strip()
    return text if len(text) <= limit else text[: limit - 3] + "..."
