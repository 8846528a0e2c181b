"""YAML text as lists, dictionaries and untyped scalars, with the line of each.

PyYAML's own loader would read a model named `no` as false and `1.10` as 1.1, keep the last of two equal keys, and
quote the offending line, key and all, in its errors. So only its parser is used.
"""

import re
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import yaml

from infercheck.inputs.quantities import has_thousands_separator
from infercheck.inputs.text_file import FENCE_ADVICE
from infercheck.inputs.variables import VARIABLE

MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_CHARACTERS = 4 << 20

KeyPath = tuple[str | int, ...]

# The braces of ${NAME} would end a scalar inside {...}, so private-use characters stand in for them while parsing.
_BRACES, _STAND_INS = "{}", "\U0010fffc\U0010fffd"
_HIDE, _RESTORE = str.maketrans(_BRACES, _STAND_INS), str.maketrans(_STAND_INS, _BRACES)
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_THOUSANDS = "a comma here may mark thousands; write numbers without commas, and a space after each comma of a list"
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_FLOAT = re.compile(r"[-+]?([0-9]{1,30}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


class Plain(str):
    """A scalar written without quotes. It is text where the schema expects text, and is otherwise typed by its form."""


def typed(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return int(text) if _INTEGER.fullmatch(text) else float(text) if _FLOAT.fullmatch(text) else str(text)


class Unreadable(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


@dataclass
class Tree:
    root: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    duplicates: list[tuple[KeyPath, int]] = field(default_factory=list)
    """Keys given again, with the line of the repeat."""


def parse_tree(text: str) -> Tree:
    try:
        return _Builder(VARIABLE.sub(_hide_braces, text)).build()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise Unreadable(line, "not valid YAML: it holds a control character; save it as UTF-8 text") from None


def _hide_braces(match: re.Match[str]) -> str:
    return match[0].translate(_HIDE) if match["name"] else match[0]


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> Unreadable:
    lines = text.split("\n")
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    if re.match(r" *\t", lines[line - 1]):
        return Unreadable(line, "this line is indented with a tab; YAML needs spaces")
    if lines[line - 1].startswith("```"):
        return Unreadable(line, FENCE_ADVICE)
    for number in range(max(1, line - 1), line + 1):
        if re.match(r" *\xa0|[^#'\"]*[:-]\xa0", lines[number - 1]):
            return Unreadable(number, "this line has a non-breaking space, as pasted text may; retype its spaces")
    if "nesting depth" in str(error.problem):
        return Unreadable(line, _TOO_DEEP)
    reason = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        reason += f" ({error.context} from line {error.context_mark.line + 1})"
    if "flow" in str(error.context):
        reason += "; close each bracket, and quote values that hold one"
    return Unreadable(line, reason)


class _Builder:
    def __init__(self, text: str) -> None:
        self._events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._tree = Tree()
        self._anchors: dict[str, Any] = {}
        self._values = self._characters = 0

    def build(self) -> Tree:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                start = next(self._events)
                root = self._value(start, ())
                if root != "" and self._tree.root is not None:
                    raise Unreadable(_line(event), "a second YAML document begins here; keep one in a file")
                if root != "":
                    self._tree.root, self._tree.lines[()] = root, _line(start)
        return self._tree

    def _value(self, event: Any, path: KeyPath) -> Any:
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Unreadable(_line(event), "this YAML alias has no anchor; put text that begins with * in quotes")
            self._count(self._anchors[event.anchor], len(path), event)
            return deepcopy(self._anchors[event.anchor])
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise Unreadable(_line(event), "YAML tags are not supported; put text that begins with ! in quotes")
        if isinstance(event, yaml.ScalarEvent):
            text = event.value.translate(_RESTORE)
            value = text if event.style or event.tag == "tag:yaml.org,2002:str" else Plain(text)
            self._count(value, len(path), event)
        else:
            self._count("", len(path), event)
            value = self._list(path) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _list(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        numbers, previous = "", None
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._tree.lines[(*path, len(items))] = _line(event)
            items.append(self._value(event, (*path, len(items))))
            numbers += ("," if _follows_at_once(previous, event) else ", " if previous else "") + _bare_text(event)
            previous = event
        if has_thousands_separator(numbers):
            raise Unreadable(_line(previous), _THOUSANDS)
        return items

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        previous = None
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise Unreadable(_line(event), "a key must be plain text; is this a {{ template }} left unfilled?")
            key = event.value.translate(_RESTORE)
            if _follows_at_once(previous, event) and re.fullmatch(r"\d+,\d{3}", f"{_bare_text(previous)},{key}"):
                raise Unreadable(_line(event), _THOUSANDS)
            value = self._value(previous := next(self._events), (*path, key))
            sources = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(source, dict) for source in sources):
                for source in sources:
                    inherited = source | inherited
            elif key in own:
                self._tree.duplicates.append(((*path, key), _line(event)))
            else:
                own[key], self._tree.lines[(*path, key)] = value, _line(event)
        return inherited | own

    def _count(self, value: Any, depth: int, event: Any) -> None:
        """Aliases count in full at each use, which is what stops a small file from growing without bound."""
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if depth > MAX_DEPTH:
            raise Unreadable(_line(event), _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS >> 20} MiB"
            raise Unreadable(_line(event), f"over the limit of {limit}, with each alias counted in full")
        if not isinstance(value, str):
            for item in (*value, *value.values()) if isinstance(value, dict) else value:
                self._count(item, depth + 1, event)


def _bare_text(event: Any) -> str:
    return event.value if isinstance(event, yaml.ScalarEvent) and not event.style else "?"


def _follows_at_once(previous: Any, event: Any) -> bool:
    """Only a comma stands between them."""
    start = event.start_mark
    return previous is not None and (previous.end_mark.line, previous.end_mark.column + 1) == (start.line, start.column)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
