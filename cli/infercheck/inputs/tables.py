"""Rows of CSV and JSON Lines files, read one at a time, and the numbers and dates in them."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from infercheck.errors import InputError
from infercheck.inputs.json_file import parse_json
from infercheck.inputs.text_file import FENCE_ADVICE, NOT_TEXT_HINT, open_text

MAX_LINE_MIB = 64

Row = tuple[int, dict[str, Any]]
"""A row's line number, and its values by column name."""

_TITLE_LINES = 20
_OPENING_CHARACTERS = 1 << 20
_NO_DELIMITER = "\x1f"
_TOTAL = re.compile(r"\s*(?:(?:grand )?totals?|sum|average|mean):?\s[\d\s.,']*", re.IGNORECASE)
_COUNT = re.compile(r"([0-9]{1,12}|[1-9][0-9]{0,2}(?:[,.'\u2019_\s][0-9]{3}){1,3})(?:[.,]0{1,2})?")
_NUMBER = re.compile(r"[0-9]{1,20}(?:[.,][0-9]{1,20})?(?:[eE][-+]?[0-9]{1,2})?")
_DATE_AND_TIME = re.compile(
    r"(?P<day>.{6,40}?)[T,\s]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?P<half>[AP]M)?\s*(?:Z|UTC|GMT)?",
    re.IGNORECASE,
)
_COLUMN_NAME = re.compile(r"(?:[\w@-]+(?:[ .][\w-]+){0,2})?")
_EPOCH = datetime(1970, 1, 1)
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %m %Y", "%m %d %Y")


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Normalises a column name, so that `Request tokens`, `request_tokens` and `RequestTokens` are equal."""
    return "".join(filter(str.isalnum, name.lower()))


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    limit = MAX_LINE_MIB << 20
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
            if len(line) > limit:
                raise InputError(f"{path}:{number}: the line is longer than the limit of {MAX_LINE_MIB} MiB")
            _refuse_other_than_text(line, path, number)
            yield number, line


def opening(path: Path) -> str:
    """The start of the file, by which its format is told."""
    with open_text(path) as file:
        head = file.read(_OPENING_CHARACTERS)
    _refuse_other_than_text(head, path, 1)
    return head


def _refuse_other_than_text(text: str, path: Path, line: int) -> None:
    if "\0" in text:
        line += text.count("\n", 0, text.index("\0"))
        raise InputError(f"{path} is not UTF-8 text: line {line} has a NUL character", NOT_TEXT_HINT)
    if line == 1 and text.startswith("version https://git-lfs."):
        raise InputError(f"{path} is a Git LFS pointer, not the data", "Fetch the data with: git lfs pull")


def json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    for number, line in numbered_lines(path):
        if line.strip():
            yield number, parse_json(line.rstrip(), path, number)


def csv_rows(path: Path, names: Sequence[str]) -> Iterator[Row]:
    """The header is the first row with a column of one of these names; it also decides the delimiter.

    A spreadsheet's totals below the last row are left out.
    """
    csv.field_size_limit(MAX_LINE_MIB << 20)
    lines = (line for _, line in numbered_lines(path))
    head = list(islice(lines, _TITLE_LINES))
    start, delimiter, header = _find_header(head, names, path)
    reader = csv.reader(chain(head[start:], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    if any(line.startswith("```") for line in head[:start]):
        raise InputError(f"{path}: {FENCE_ADVICE}")
    line = start + 1
    totals: list[Row] = []
    try:
        for cells in reader:
            if len(cells) > len(header) and any(cell.strip() for cell in cells[len(header) :]):
                message = f"{path}:{line}: the row has {len(cells)} cells, and the header has {len(header)}"
                raise InputError(message, f"Put values that hold {delimiter!r} in double quotes.")
            if (text := " ".join(cells)).strip():
                row = line, dict(zip(header, cells, strict=False))
                if len(header) > 1 and _TOTAL.fullmatch(text):
                    totals.append(row)
                else:
                    yield from (*totals, row)
                    totals.clear()
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}:{line}: not valid CSV: {error}", "Check this row's quotes.") from None


def has_header(head: str, names: Sequence[str]) -> bool:
    """Whether text that is not named as a table begins like one: with a row of short names, one of them known."""
    wanted = set(map(plain_name, names))
    lines = [line for line in head.split("\n", _TITLE_LINES)[:_TITLE_LINES] if line.strip() and len(line) < 4096]
    readings = ((_as_header(line, wanted), below) for line, below in pairwise([*lines[:3], lines[-1]] if lines else ()))
    return any(
        reading and len(reading[1]) > 1 and reading[0] in below and all(map(_COLUMN_NAME.fullmatch, reading[1]))
        for reading, below in readings
    )


def _find_header(head: list[str], names: Sequence[str], path: Path) -> tuple[int, str, list[str]]:
    wanted = set(map(plain_name, names))
    readings = [(number, _as_header(line, wanted)) for number, line in enumerate(head, 1) if re.search(r"\w", line)]
    for (number, reading), (_, below) in pairwise([*readings, (0, None)]):
        if reading is None:
            continue
        delimiter, header = reading
        # A title such as "Prompt" looks like a header of one column, but has the real one below it.
        if below and sum(map(bool, header)) == 1:
            continue
        found = [name for name in map(plain_name, header) if name in wanted]
        if len(found) > len(set(found)):
            raise InputError(f"{path}:{number}: two columns have the name {max(found, key=found.count)}")
        return number, delimiter if len(header) > 1 else _NO_DELIMITER, header
    if not "".join(head).strip():
        raise InputError(f"{path} is empty")
    hint = "Name its columns with --column, as in --column time=sent_at --column request=question"
    raise InputError(f"{path} has no header row with a known column, such as {', '.join(names[:3])}", hint)


def _as_header(line: str, wanted: set[str]) -> tuple[str, list[str]] | None:
    readings = [
        (delimiter, [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])])
        for delimiter in ",;\t|"
    ]
    headers = [(delimiter, header) for delimiter, header in readings if wanted & {*map(plain_name, header)}]
    return max(headers, key=lambda reading: len(reading[1]), default=None)


def parse_count(value: Any) -> int:
    if type(value) in (int, float) and 0 <= value < 1e12 and value == int(value):
        return int(value)
    if isinstance(value, str):
        if value.isdecimal() and len(value) <= 12:
            return int(value)
        if match := _COUNT.fullmatch(value.strip()):
            return int(re.sub(r"\D", "", match[1]))
        if _NUMBER.fullmatch(value.strip()):
            with suppress(ValueError):
                return parse_count(float(value))
    if value in (None, ""):
        raise ValueError("a number of tokens is missing")
    raise ValueError(f"{_quoted_if_numeric(str(value))} is not a whole number of tokens")


def _quoted_if_numeric(text: str) -> str:
    """A stray comma or a wrong column puts a part of the user's prompt where a number should be."""
    return repr(text) if re.fullmatch(r"[-+]?[\d.,:]{1,20} ?[a-zA-Z%]{0,2}", text) else "a value"


def parse_time(value: Any, unit_s: float) -> float:
    """Parses a date and time, or a number of time units, into seconds since an arbitrary origin."""
    if type(value) in (int, float) and 0 <= value < 1e20:
        return float(value * unit_s)
    text = str(value).strip()
    if ":" not in text and _NUMBER.fullmatch(text):
        if "," in text and re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text):
            raise ValueError(f"the comma in {text!r} may mark thousands or decimals; remove it or use a decimal point")
        return float(text.replace(",", ".")) * unit_s
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return _spelled_out(text)
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


def _spelled_out(text: str) -> float:
    match = _DATE_AND_TIME.fullmatch(text[:100])
    if not match:
        raise ValueError(
            f"{_quoted_if_numeric(text)} is not a time; write a number, or a date like 2024-05-31 18:17:03.98"
        )
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"].upper() == "PM" else 0)
    second = float((match["second"] or "0").replace(",", "."))
    return (parse_day(match["day"]) - _EPOCH.date()).total_seconds() + hour * 3600 + int(match["minute"]) * 60 + second


@lru_cache(maxsize=64)
def parse_day(day: str) -> date:
    fields = " ".join(re.findall(r"\w+", day))
    readings = set()
    # Dates written with points put the day first.
    for layout in _DAY_FORMATS[:-1] if "." in day else _DAY_FORMATS:
        with suppress(ValueError):
            readings.add(datetime.strptime(fields, layout).date())
    if len(readings) != 1:
        problem = "may be day-first or month-first" if readings else "is not a date with a four-digit year"
        raise ValueError(f"{day!r} {problem}; write dates like 2024-05-31")
    return readings.pop()
