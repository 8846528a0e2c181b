"""Finds the id under which a server or its gateway logged a request."""

from collections.abc import Mapping
from typing import Any

from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.fields import get_field
from infercheck.results.redaction import excerpt

_HEADERS = ("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id", "x-litellm-call-id")
_FIELDS = ("id", "request_id", "message.id", "response.id", "meta_info.id")
_OPENING_EVENTS = 2
"""Azure's first event has an empty id."""
_OPENING_BYTES = 1 << 13
_LONGEST = 128


def request_id(headers: Mapping[str, str], document: Any, head: bytes | bytearray) -> str | None:
    """`document` is the parsed body of an unstreamed answer, and `head` the first bytes of any other response."""
    found = next(filter(None, map(headers.get, _HEADERS)), None)
    found = found or (_id_in_opening(head) if document is None else _id_in(document))
    return excerpt(found, _LONGEST) if found else None


def _id_in(document: Any) -> str | None:
    for path in _FIELDS:
        if isinstance(value := get_field(document, path), str) and value:
            return value
    return None


def _id_in_opening(head: bytes | bytearray) -> str | None:
    """An event takes up to three lines: its name, its data and a blank one."""
    for line in bytes(head[:_OPENING_BYTES]).split(b"\n", 3 * _OPENING_EVENTS)[: 3 * _OPENING_EVENTS]:
        if line.startswith((b"data:", b"{")) and (found := _id_in(parse_or_none(line.removeprefix(b"data:")))):
            return found
    return None
