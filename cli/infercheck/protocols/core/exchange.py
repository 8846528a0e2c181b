"""A request, and the raw record of what came back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from infercheck.protocols.core.forms import FORM_CONTENT_TYPE, encode_form

GRPC = "GRPC"
UNPARSED_MESSAGE = b"the gRPC message cannot be parsed: "
"""Begins the chunk that stands for a message with no JSON form."""
NO_SUCH_ROUTE = (404, 405, 501)
"""The statuses with which a server says that it does not offer a route."""

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class Origin:
    """Where the user's own text came from. Outputs name this place, and do not quote the text."""

    file: str
    place: str = ""
    """Such as "line 3" or "entry 12". Empty if the whole file is one request."""
    body_command: str | None = None
    """A shell command that writes the request's body by reading the file. It must not hold the text itself."""

    def __str__(self) -> str:
        return f"{self.place} of {self.file}" if self.place else self.file


@dataclass(frozen=True, slots=True)
class Request:
    """For gRPC the method is `GRPC`, the path `/package.Service/Method`, and the body the message's JSON form."""

    method: str
    path: str
    body: Any = None
    """A JSON value, the fields of a form, or bytes to send as they are."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Lower-case names. The content type is JSON unless it is given here."""
    stream: bool = False
    key_header: str | None = None
    """A header that carries the bare key, besides Authorization."""
    private: Origin | None = None
    """Set if it holds the user's own text, and they have not asked to see that. See `privacy.py`."""

    @property
    def is_form(self) -> bool:
        return isinstance(self.body, dict) and self.headers.get("content-type") == FORM_CONTENT_TYPE

    def content(self) -> bytes:
        if self.is_form:
            return encode_form(self.body)
        if self.body is None or isinstance(self.body, bytes):
            return self.body or b""
        # backslashreplace writes a lone surrogate as its JSON escape, which is how real clients send one.
        return _to_json(self.body).encode(errors="backslashreplace")


class Ending(StrEnum):
    COMPLETE = "complete"
    DISCONNECTED = "left"
    """We closed the connection on purpose."""
    DROPPED = "dropped"
    """The peer closed or reset the connection, or stopped speaking HTTP, before the response was whole."""
    TIMEOUT = "timeout"
    TOO_LARGE = "too-large"
    UNDECODABLE = "undecodable"
    """The body could not be decompressed."""
    UNREACHABLE = "unreachable"
    """No connection was made: refused, no such host, or TLS failed."""
    LOCAL_FAULT = "local-fault"
    """This machine ran out of files or ports."""


@dataclass(slots=True)
class Exchange:
    """A gRPC call is recorded in the same terms: one JSON chunk a message, and the equivalent HTTP status."""

    request: Request
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    chunks: list[tuple[float, bytes]] = field(default_factory=list)
    """Seconds since the request was sent, and the bytes of the body that arrived then."""
    ending: Ending = Ending.COMPLETE
    detail: str = ""
    """What went wrong, for any ending but COMPLETE and DISCONNECTED."""
    elapsed_s: float = 0.0
    connect_s: float | None = None
    """The time spent opening the connection, where known. It is included in the other times."""
    grpc_status: str | None = None
    http2: bool = False
    redirects: int = 0
    """How many redirects were followed to reach this response."""

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.chunks)

    @property
    def succeeded(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @property
    def status_name(self) -> str | None:
        return self.grpc_status or (str(self.status) if self.status else None)


def header_count(headers: Mapping[str, str], name: str) -> int | None:
    value = headers.get(name, "")
    return int(value) if value.isdecimal() and len(value) < 10 else None


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()
