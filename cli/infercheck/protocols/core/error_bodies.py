"""Recognises an error in any server's envelope."""

from typing import Any

import msgspec

PARSE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_MESSAGE_KEYS = ("error", "message", "error_message", "detail", "details", "msg")

_MOST_CONTAINERS = 2_000_000
"""An empty one takes three bytes to send and over twenty times that to hold."""


def parse(data: bytes) -> Any:
    if len(data) > _MOST_CONTAINERS and data.count(b"{") + data.count(b"[") > _MOST_CONTAINERS:
        raise msgspec.DecodeError(f"the JSON holds more than {_MOST_CONTAINERS:,} objects and arrays")
    return msgspec.json.decode(data)


def parse_or_none(data: bytes) -> Any:
    try:
        return parse(data)
    except PARSE_ERRORS:
        return None


def is_error(document: Any) -> bool:
    """Whether a document that came under a success status reports a failure."""
    if not isinstance(document, dict):
        return False
    code = document.get("code")
    has_error_status = isinstance(code, int) and 400 <= code < 600 and any(key in document for key in _MESSAGE_KEYS)
    return bool(document.get("error")) or "error" in (document.get("object"), document.get("type")) or has_error_status


def message_of(data: bytes) -> str:
    """The human part of an error body, or the whole body if it has no known envelope."""
    part = parse_or_none(data)
    while isinstance(part, dict | list) and part:
        # FastAPI's message, such as "Field required", means little without the field that it is about.
        if isinstance(part, dict) and isinstance(part.get("msg"), str) and isinstance(part.get("loc"), list):
            field = ".".join(str(step) for step in part["loc"] if step != "body")
            return f"{field}: {part['msg']}" if field else str(part["msg"])
        part = part[0] if isinstance(part, list) else next((part[key] for key in _MESSAGE_KEYS if part.get(key)), None)
    return part if isinstance(part, str) else data.decode(errors="replace")
