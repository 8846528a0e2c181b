"""Writes a request body as multipart/form-data."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

# The boundary is fixed, so that all requests to a route have the same headers.
_BOUNDARY = "infercheck-6f1c9a3e5b7d40c2a8e4"
FORM_CONTENT_TYPE = f"multipart/form-data; boundary={_BOUNDARY}"


@dataclass(frozen=True, slots=True)
class Upload:
    filename: str
    media_type: str
    data: bytes = field(repr=False)
    seconds: float | None = None
    """The length of the recording, where it is known."""

    def __str__(self) -> str:
        return f"({self.filename}, {len(self.data):,} bytes)"


def form_fields(body: Mapping[str, Any]) -> Iterator[tuple[str, str | Upload]]:
    """As OpenAI's clients write them: a list becomes repeated `name[]` fields, and a null is left out."""
    for name, value in body.items():
        if isinstance(value, list):
            yield from ((name.removesuffix("[]") + "[]", _field_value(item)) for item in value)
        elif value is not None:
            yield name, _field_value(value)


def _field_value(value: Any) -> str | Upload:
    return value if isinstance(value, str | Upload) else json.dumps(value)


def encode_form(body: Mapping[str, Any]) -> bytes:
    pieces = []
    for name, value in form_fields(body):
        head = f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="{name}"'
        if isinstance(value, Upload):
            head += f'; filename="{value.filename}"\r\nContent-Type: {value.media_type}'
        content = value.data if isinstance(value, Upload) else value.encode(errors="backslashreplace")
        pieces += [f"{head}\r\n\r\n".encode(), content, b"\r\n"]
    return b"".join([*pieces, f"--{_BOUNDARY}--\r\n".encode()])
