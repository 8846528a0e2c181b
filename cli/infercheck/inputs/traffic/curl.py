"""Reads the URL and the body of curl commands as people paste them. Nothing is run, expanded or opened."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from infercheck.errors import InputError
from infercheck.inputs.json_file import parse_json

START = re.compile(r"^[ \t]*+(?:[^\n$%>#]{0,120}+[$%>#] ++)?(?:\w++=\S*+ ++){0,8}curl(?:\.exe)?(?=\s)", re.MULTILINE)
"""A command begins a line, perhaps after a shell's prompt and some variables."""

_MOST_WORDS = 1_000
_DATA = re.compile(r"--(?:data(?:-raw|-binary|-ascii)?|json)(?:=(?P<long>.*))?|-[sSkLivNfg]*d(?P<short>.+)?", re.DOTALL)
_URL = re.compile(r"(?:--url=)?(?:https?://|\$|[\w.-]+(?::\d+)?/)\S*")
_TAKES_A_VALUE = re.compile(r"-[sSkLivNfg]*[HAbeuxoXE]|--(?:header|cookie|referer|user|user-agent|proxy|output|cacert)")
_PIECE = re.compile(
    r"""(?P<space>(?:[ \t\xa0]|[\\`][ \t]*\n(?:>[ ])?|\\[ ]+(?=-))++)
      | (?P<end>[\n;|&]|(?<![^ \t])\#)
      | <<-?[ ]*["']?(?P<heredoc>\w+)["']?
      | '(?P<single>[^']*+)'
      | \$'(?P<ansi>(?:[^'\\]++|\\.)*+)'
      | "(?P<double>(?:[^"\\]++|\\.)*+)"
      | \\(?P<escaped>.)
      | (?P<bare>[^ \t\xa0\n;|&'"\\`$<]++|[`<]|\$(?!'))""",
    re.VERBOSE | re.DOTALL,
)
_FOR_CMD = re.compile(r'^[ \t]*+curl(?:\.exe)? ++(?:\^"|[^\n]*? \^$)', re.MULTILINE)
_ANSI_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U000[0-9a-fA-F]{5}|[0-7]{1,3}|.)", re.DOTALL)
_ANSI_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}


class Command(NamedTuple):
    line: int
    url: str
    body: Any
    """None if the command sends no JSON, as a browser's requests for pages and pictures do."""


def commands_in(text: str, path: Path) -> Iterator[Command]:
    if _FOR_CMD.search(text):
        # Windows' cmd escapes with a caret. What is left is quoted as in a POSIX shell.
        text = re.sub(r"\^(?:\n\n?|(.))", lambda match: match[1] or "", text)
    position, line = 0, 1
    while start := START.search(text, position):
        line += text.count("\n", position, start.start())
        words, heredoc, position = _words(text, start.end(), f"{path}:{line}")
        yield _command(words, heredoc, path, line)
        line += text.count("\n", start.start(), position)


def _words(text: str, position: int, where: str) -> tuple[list[str], str | None, int]:
    """Splits one command into words as a shell would, and says where it ends."""
    words: list[list[str]] = []
    in_word, delimiter = False, None
    while position < len(text):
        piece = _PIECE.match(text, position)
        if piece is None:
            hint = "Check that all of it was copied. Inside single quotes, an apostrophe is written '\\''."
            raise InputError(f"{where}: a quote in the curl command is never closed", hint)
        kind = piece.lastgroup
        if kind == "end":
            break
        position = piece.end()
        if kind in ("space", "heredoc"):
            in_word, delimiter = False, piece["heredoc"] or delimiter
            continue
        if not in_word:
            words.append([])
        if len(words) > _MOST_WORDS:
            raise InputError(f"{where}: the curl command has more than {_MOST_WORDS:,} arguments", "Check its quotes.")
        in_word = True
        words[-1].append(_unquoted(str(kind), piece[str(kind)]))
    heredoc = None
    if delimiter:
        begin = text.find("\n", position) + 1 or len(text)
        end = re.compile(rf"^[ \t]*{delimiter}[ \t]*$", re.MULTILINE).search(text, begin)
        heredoc, position = (text[begin : end.start()], end.end()) if end else (text[begin:], len(text))
    return list(map("".join, words)), heredoc, position


def _unquoted(kind: str, text: str) -> str:
    if kind == "double":
        return re.sub(r'\\(?:(["\\$`])|\n)', lambda match: match[1] or "", text)
    if kind != "ansi":
        return text
    # `\x` stands for a byte, and browsers write a character beyond the first plane as two `\u`.
    text = _ANSI_ESCAPE.sub(_ansi_character, text)
    with suppress(UnicodeError):
        text = text.encode(errors="surrogateescape").decode()
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _ansi_character(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "uU" and code[1:]:
        return chr(int(code[1:], 16))
    if (code[0] == "x" and code[1:]) or code[0] in "01234567":
        byte = int(code[1:], 16) if code[0] == "x" else int(code, 8) % 256
        return bytes([byte]).decode(errors="surrogateescape")
    return _ANSI_LETTERS.get(code, match[0])


def _command(words: list[str], heredoc: str | None, path: Path, line: int) -> Command:
    url, data, rest = "", None, iter(words)
    for word in rest:
        if option := _DATA.fullmatch(word):
            data = option["long"] or option["short"] or next(rest, "")
        elif _TAKES_A_VALUE.fullmatch(word):
            next(rest, None)
        elif not url and _URL.fullmatch(word):
            url = word
    if data == "@-" and heredoc is not None:
        data = heredoc
    if data is None:
        return Command(line, url, None)
    if data.startswith(("@", "$")):
        hint = "Save the body itself as a .json file, and give that file instead."
        raise InputError(f"{path}:{line}: the curl command takes its body from a file or a variable", hint)
    if data.startswith(("\u2018", "\u201c")):
        hint = "An editor or a chat program changed them. Replace them with plain quotes."
        raise InputError(f"{path}:{line}: the curl command has typographic quotes", hint)
    return Command(line, url, parse_json(data, path, line) if data.lstrip().startswith("{") else None)
