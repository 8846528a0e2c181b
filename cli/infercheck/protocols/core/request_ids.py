"""Finds the id under which a server or its gateway logged a request."""

from collections.abc import Iterator, Mapping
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
    found = next(filter(None, _candidates(headers, document, head)), None)
    return excerpt(found, _LONGEST) if found else None


def _candidates(headers: Mapping[str, str], document: Any, head: bytes | bytearray) -> Iterator[str | None]:
    yield from map(headers.get, _HEADERS)
    for each in _opening_documents(bytes(head[:_OPENING_BYTES])) if document is None else (document,):
        yield from (value for path in _FIELDS if isinstance(value := get_field(each, path), str))


def _opening_documents(head: bytes) -> Iterator[Any]:
    """An event takes up to three lines: its name, its data and a blank one."""
    for line in head.split(b"\n", 3 * _OPENING_EVENTS)[: 3 * _OPENING_EVENTS]:
        if line.startswith((b"data:", b"{")):
            yield parse_or_none(line.removeprefix(b"data:"))
