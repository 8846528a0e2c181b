"""Keeps credentials out of every output.

A key must be removed before text is shortened, or the cut could leave half of it behind. Text is shortened in many
places, so the secrets of a run travel in a context variable. Two runs in one process never see each other's.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MASK = "[redacted]"

# Placeholder keys such as "ollama" or "EMPTY" are also ordinary words. They are masked in a server's text, but
# masking them in our own would corrupt protocol names and check ids.
_SHORTEST_UNMISTAKABLE = 8


class _Secrets:
    def __init__(self) -> None:
        self.patterns: dict[str, re.Pattern[str]] = {}
        """The longest secret comes first, since it may contain another. Replaced whole, as other threads read it."""


_secrets: ContextVar[_Secrets | None] = ContextVar("secrets", default=None)


@contextmanager
def secret_scope() -> Iterator[None]:
    """Secrets kept within the block are forgotten when it ends. A thread must be started with a copy of the context."""
    token = _secrets.set(_Secrets())
    try:
        yield
    finally:
        _secrets.reset(token)


def keep_secret(secret: str) -> None:
    if (secrets := _secrets.get()) is None:
        _secrets.set(secrets := _Secrets())
    if secret and secret not in secrets.patterns:
        known = secrets.patterns | {secret: re.compile("".join(map(_any_spelling, secret)))}
        secrets.patterns = dict(sorted(known.items(), key=lambda item: -len(item[0])))


def redact(text: str, shortest: int = _SHORTEST_UNMISTAKABLE) -> str:
    secrets = _secrets.get()
    for secret, pattern in secrets.patterns.items() if secrets else ():
        if len(secret) >= shortest:
            text = pattern.sub(MASK, text)
    return text


def redacting_logger(name: str) -> logging.Logger:
    """The logger for a module. Secrets are removed before any handler sees a message or its traceback."""
    logger = logging.getLogger(name)
    logger.addFilter(_redact_record)
    return logger


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args, record.exc_info = redact(logging.Formatter().format(record)), (), None
    record.exc_text = None
    return True


def _any_spelling(char: str) -> str:
    """A server may echo a key escaped for JSON, a URL or HTML, and each library escapes other characters."""
    if char.isascii() and char.isalnum():
        return char
    in_url = "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="surrogatepass"))
    in_json, in_html = rf"\\{{1,4}}u{ord(char):04x}", r"&#?\w{2,6};"
    return rf"(?i:{in_url}|{in_json}|{in_html}|\\{{0,7}}{re.escape(char)})"


def excerpt(text: str | bytes, limit: int = 300) -> str:
    """Shortens a server's text to `limit` characters, after removing credentials."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    text = redact(text, shortest=3).strip()
    return text if len(text) <= limit else text[: limit - 3] + "..."
