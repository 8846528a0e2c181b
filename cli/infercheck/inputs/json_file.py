"""A JSON file given by the user, such as a sample tensor request."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn, TextIO

from infercheck.errors import InputError
from infercheck.inputs.text_file import FENCE_ADVICE, open_text, read_text

MAX_MIB = 64
MAX_VALUE_MIB = 256
MAX_DEPTH = 64

_WINDOW = 1 << 20
_LONGEST_LITERAL = 16
_NOT_SPACE = re.compile(r"\S")
_MESSAGES = re.compile(r'\[\s*\{\s*"role"')
_TRAILING_COMMA = "remove the comma before the closing bracket"


def read_json(path: Path, limit_mib: int = MAX_MIB) -> Any:
    text = read_text(path, limit_mib)
    if not text.strip():
        raise InputError(f"{path} is empty")
    return parse_json(text, path)


def parse_json(text: str, path: Path, line: int = 1) -> Any:
    """`line` is where the text begins in the file."""
    try:
        value = _decoder.decode(text)
        if is_too_deep(value, text):
            raise RecursionError
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{line + error.lineno - 1}: not valid JSON: {_cause(error)}") from None
    except RecursionError:
        raise InputError(f"{path}:{line}: the JSON is nested deeper than the limit of {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise InputError(f"{path}:{line}: not valid JSON: {error}") from None
    return value


def json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Streams the items of a file's array, or its values one after another, each with the line on which it begins.

    An array of messages is one request, and so is yielded whole.
    """
    with open_text(path) as file:
        window = _Window(file, path)
        while character := window.next_character():
            if character != "[" or _MESSAGES.match(window.text, window.position):
                yield window.line, window.value()
                continue
            window.advance(window.position + 1)
            has_more = window.next_character() != "]"
            while has_more:
                yield window.line, window.value()
                if has_more := window.next_character() == ",":
                    window.advance(window.position + 1)
                    if window.next_character() == "]":
                        raise InputError(f"{path}:{window.line}: not valid JSON: {_TRAILING_COMMA}")
            if window.next_character() != "]":
                raise InputError(f"{path}:{window.line}: not valid JSON: expected a comma or the closing bracket")
            window.advance(window.position + 1)


class _Window:
    """The part of a file that is being parsed."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path = file, path
        self.text, self.position, self.line = "", 0, 1

    def advance(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position

    def next_character(self) -> str:
        """Skips white space, and returns the empty string at the end of the file."""
        while not (found := _NOT_SPACE.search(self.text, self.position)):
            self.advance(len(self.text))
            if not self._extend():
                return ""
        self.advance(found.start())
        return found[0]

    def value(self) -> Any:
        while True:
            try:
                value, end = _decoder.raw_decode(self.text, self.position)
                if not is_too_deep(value, self.text[self.position : end]):
                    self.advance(end)
                    return value
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self.text) - _LONGEST_LITERAL
                if is_cut and self._extend():
                    continue
            except (ValueError, RecursionError):
                pass
            parse_json(self.text[self.position :], self._path, self.line)
            raise InputError(f"{self._path}:{self.line}: not valid JSON")

    def _extend(self) -> bool:
        held = len(self.text) - self.position
        if held > MAX_VALUE_MIB << 20:
            message = f"{self._path}:{self.line}: one JSON value is larger than the limit of {MAX_VALUE_MIB} MiB"
            raise InputError(message, "Save its rows as JSON Lines or as one array, which have no limit.")
        more = self._file.read(max(_WINDOW, min(held * 3, (MAX_VALUE_MIB << 20) + 1 - held)))
        self.text, self.position = self.text[self.position :] + more, 0
        return bool(more)


def _cause(error: json.JSONDecodeError) -> str:
    """Python reports most slips of hand-edited JSON only as "Expecting value"."""
    rest = error.doc[error.pos : error.pos + 3]
    if rest == "```":
        return FENCE_ADVICE
    if rest.startswith(("//", "/*", "#")):
        return "JSON cannot hold comments; remove this one"
    if rest.startswith(("]", "}")) and error.doc[max(0, error.pos - 200) : error.pos].rstrip().endswith(","):
        return _TRAILING_COMMA
    if rest.startswith(("'", "\u201c")):
        return 'JSON needs plain double quotes (") around text'
    return error.msg


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")


_decoder = json.JSONDecoder(parse_constant=_refuse)


def is_too_deep(value: Any, text: str) -> bool:
    """`text` is what the value was parsed from."""
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        groups = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not groups:
            return False
        level = [item for group in groups for item in group]
    return True
