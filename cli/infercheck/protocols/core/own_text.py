"""Finds the text of a user's sample or expectation in the requests that are made from it."""

import json
import shlex
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infercheck.protocols.core.exchange import GRPC, Origin, Request
from infercheck.protocols.core.privacy import is_plain, shares_a_word

_STRUCTURE = (
    "name",
    "datatype",
    "id",
    "model",
    "model_name",
    "role",
    "type",
    "columns",
    "content_type",
    "signature_name",
)
"""Fields that describe a request, and are not what it says."""
_SHORTEST_IN_BYTES = 6
_MOST_IN_A_COMMAND = 50


@dataclass(frozen=True)
class OwnText:
    origin: Origin
    value: Any = field(repr=False)
    json_file: Path | None
    """The file that holds just this value. Without one, a command reads each text from a variable."""
    texts: dict[str, str] = field(repr=False)
    """Each text, with the jq expression that gives it."""

    @classmethod
    def of(cls, value: Any, origin: Origin, json_file: Path | None = None) -> "OwnText":
        paths = dict(_texts(value, ()))
        texts = {
            text: f"getpath({json.dumps(path)})" if json_file else f"env.INFERCHECK_TEXT_{number}"
            for number, (text, path) in enumerate(paths.items(), 1)
        }
        return cls(origin, value, json_file, texts)

    @classmethod
    def of_sample(cls, sample: Any, file: Path) -> "OwnText":
        return cls.of(sample, Origin(file.name), file if file.suffix.lower() == ".json" else None)

    def marked(self, request: Request) -> Request:
        if request.private or request.body is None or not self.texts:
            return request
        content = request.content()
        is_here = any(spelling in content for text in self.texts for spelling in _spellings(text, request))
        return self.marking(request) if is_here else request

    def marking(self, request: Request) -> Request:
        return replace(request, private=replace(self.origin, body_command=self._command(request)))

    def _command(self, request: Request) -> str | None:
        """Writes the body, in which each text is read from where the user keeps it."""
        file = shlex.quote(str(self.json_file))
        if self.json_file and request.body == self.value:
            return f"cat {file}"
        if len(self.texts) > _MOST_IN_A_COMMAND or not isinstance(request.body, dict | list):
            return None
        pieces: list[str | tuple[str]] = [json.dumps(request.body, separators=(",", ":"), default=str)]
        for text in sorted(self.texts, key=len, reverse=True):
            pieces = [each for piece in pieces for each in _cut(piece, json.dumps(text)[:-1], self.texts[text])]
        ours = " ".join(piece for piece in pieces if isinstance(piece, str))
        # gRPC has its texts in base64, and a check may have cut one short.
        if len(pieces) == 1 or any(shares_a_word(ours, text) for text in self.texts):
            return None
        terms = (json.dumps(each) if isinstance(each, str) else f"({each[0]}|tojson|.[:-1])" for each in pieces)
        program = shlex.quote("+".join(terms))
        if self.json_file:
            return f"jq -j {program} {file}"
        where = self.origin.place or "your sample"
        variables = (each.removeprefix("env.") for each in self.texts.values())
        return (
            "".join(f'{name}="${{{name}:?set it to the text of {where}}}" ' for name in variables) + f"jq -jn {program}"
        )


def _cut(piece: str | tuple[str], written: str, expression: str) -> Iterator[str | tuple[str]]:
    if not isinstance(piece, str):
        yield piece
        return
    first, *rest = piece.split(written)
    yield first
    for each in rest:
        yield from ((expression,), each)


def _texts(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str, tuple[str | int, ...]]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in _STRUCTURE or (key == "name" and "data" not in value and "contents" not in value):
                yield from _texts(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, str | list | dict):
                yield from _texts(item, (*path, index))
    elif isinstance(value, str) and value.strip() and not (" " not in value and is_plain(value)):
        yield value, path


def _spellings(text: str, request: Request) -> Iterator[bytes]:
    for ensure_ascii in (False, True):
        opened = json.dumps(text, ensure_ascii=ensure_ascii)[:-1].encode(errors="backslashreplace")
        yield from (opened + b'"', opened + b" ")
    raw = text.encode(errors="backslashreplace")
    if isinstance(request.body, bytes) or request.is_form or request.method == GRPC:
        yield from (raw, b64encode(raw))
        if len(raw) >= _SHORTEST_IN_BYTES:
            # Inside longer base64, a text may begin at any of three offsets.
            yield from (b64encode(raw[offset:])[:-4] for offset in range(3))
