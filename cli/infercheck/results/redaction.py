"""Keeps credentials out of every output.

The secrets are held for the whole process because text is shortened in many places, and a key must be removed before
a cut can leave half of it behind.
"""

import re

MASK = "[redacted]"

# Placeholder keys such as "ollama" or "EMPTY" are also ordinary words. They are masked in a server's text, but
# masking them in our own would corrupt protocol names and check ids.
_SHORTEST_UNMISTAKABLE = 8

_patterns: dict[str, re.Pattern[str]] = {}
"""By secret, the longest first, since one may hold another."""


def keep_secret(secret: str) -> None:
    global _patterns
    if secret and secret not in _patterns:
        known = _patterns | {secret: re.compile("".join(map(_any_spelling, secret)))}
        _patterns = dict(sorted(known.items(), key=lambda item: -len(item[0])))


def forget_secrets() -> None:
    _patterns.clear()


def redact(text: str, shortest: int = _SHORTEST_UNMISTAKABLE) -> str:
    for secret, pattern in _patterns.items():
        if len(secret) >= shortest:
            text = pattern.sub(MASK, text)
    return text


def _any_spelling(char: str) -> str:
    """A server may echo a key escaped for JSON, a URL or HTML, and each library escapes other characters."""
    if char.isascii() and char.isalnum():
        return char
    in_url = "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="surrogatepass"))
    in_json, in_html = rf"\\{{1,4}}u{ord(char):04x}", r"&#?\w{2,6};"
    return rf"(?i:{in_url}|{in_json}|{in_html}|\\{{0,7}}{re.escape(char)})"


def excerpt(text: str | bytes, limit: int = 300) -> str:
    """A server's text made fit to keep: without credentials, and no longer than `limit`."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    text = redact(text, shortest=3).strip()
    return text if len(text) <= limit else text[: limit - 3] + "..."
