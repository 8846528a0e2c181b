"""Keeps credentials out of every output.

A key must be removed before text is shortened, or the cut could leave half of it behind. Text is shortened in many
places, so the secrets of a run travel in a context variable. Two runs in one process never see each other's.
"""

import logging
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

MASK = "[redacted]"

# Placeholder keys such as "ollama" or "EMPTY" are also ordinary words. They are masked in a server's text, but
# masking them in our own would corrupt protocol names and check ids.
_SHORTEST_UNMISTAKABLE = 8
_SHORTEST_MASKED = 3

_ORDINARY_WORDS = re.compile(r"[a-z._/-]{1,24}")
_ISSUED_KEY = re.compile(r"(sk|hf|gsk|nvapi)[-_].*|.{20,}")


class _Secret(NamedTuple):
    pattern: re.Pattern[str]
    in_own_text: bool
    """False for a value that our own text may hold by chance. It is masked only in a server's text."""
    in_model_names: bool
    """True for a real key, which can be in a model's name only because the server leaked it there."""


class _Secrets:
    """Both fields are replaced whole, since other threads read them."""

    def __init__(self) -> None:
        self.by_value: dict[str, _Secret] = {}
        """The longest secret comes first, since it may contain another."""
        self.model_names: frozenset[str] = frozenset()
        self.changing = threading.Lock()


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
    """Masks a credential in every output from now on."""
    if len(secret) >= _SHORTEST_MASKED:
        _keep(secret, len(secret) >= _SHORTEST_UNMISTAKABLE, in_model_names=bool(_ISSUED_KEY.fullmatch(secret)))


def keep_private(value: str) -> None:
    """Masks a value that may or may not be a key, such as a session id.

    It may also be `1024` or `chat`, and masking those would corrupt the server's messages.
    """
    if len(value) >= _SHORTEST_UNMISTAKABLE:
        _keep(value, in_own_text=not _ORDINARY_WORDS.fullmatch(value), in_model_names=False)


def keep_model_names(names: Iterable[str]) -> None:
    """Exempts these names from masking. A placeholder key or a routing value is often part of a model's name."""
    secrets, added = _current(), frozenset(names)
    with secrets.changing:
        secrets.model_names |= added


def redact(text: str, from_server: bool = False) -> str:
    if secrets := _secrets.get():
        for secret in secrets.by_value.values():
            if (from_server or secret.in_own_text) and secret.pattern.search(text):
                text = _mask(secret.pattern, text, () if secret.in_model_names else secrets.model_names)
    return text


def _current() -> _Secrets:
    if (secrets := _secrets.get()) is None:
        _secrets.set(secrets := _Secrets())
    return secrets


def _keep(value: str, in_own_text: bool, in_model_names: bool) -> None:
    secrets = _current()
    if earlier := secrets.by_value.get(value):
        in_own_text, in_model_names = in_own_text or earlier.in_own_text, in_model_names or earlier.in_model_names
    secret = _Secret(re.compile("".join(map(_any_spelling, value))), in_own_text, in_model_names)
    with secrets.changing:
        secrets.by_value = dict(sorted((secrets.by_value | {value: secret}).items(), key=lambda item: -len(item[0])))


def _mask(pattern: re.Pattern[str], text: str, model_names: Iterable[str]) -> str:
    spared = sorted(filter(pattern.search, model_names), key=len, reverse=True)
    if not spared:
        return pattern.sub(MASK, text)
    either = re.compile(f"({'|'.join(map(re.escape, spared))})|{pattern.pattern}")
    return either.sub(lambda match: match[1] or MASK, text)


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
    text = redact(text, from_server=True).strip()
    return text if len(text) <= limit else text[: limit - 3] + "..."
