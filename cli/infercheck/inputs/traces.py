"""Arrival traces in the Mooncake, Bailian, Azure and BurstGPT layouts, read as a stream."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from infercheck.errors import InputError
from infercheck.inputs import parquet
from infercheck.inputs.json_file import read_json
from infercheck.inputs.tables import csv_rows, first_character, json_lines, parse_count, parse_time, plain_name
from infercheck.inputs.text_file import content_suffix

MAX_TOKENS = 10_000_000
TIME_UNITS_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "d": 86400.0}
MOONCAKE_BLOCK_TOKENS = 512

_TIME = ("timestamp", "time", "arrival_time")
_INPUT = ("input_length", "ContextTokens", "Request tokens", "prompt_tokens", "input_tokens")
_OUTPUT = ("output_length", "GeneratedTokens", "Response tokens", "output_tokens", "completion_tokens")
# Logs merged from several machines are a little out of order.
_DISORDER_S = 1.0
_SAMPLE_ROWS = 32
_BLOCK_SIZES = (MOONCAKE_BLOCK_TOKENS, 16, 32, 64, 128, 256, 1024)
# The years 2014 to 2064, as Unix time and as a spreadsheet's count of days since 1900.
_UNIX_SECONDS, _SPREADSHEET_DAYS = (1.4e9, 3e9), (41_640, 60_000)

_Row = tuple[int | str, dict[str, Any]]


class TraceRow(NamedTuple):
    offset_s: float
    """Since the first row."""
    prompt_tokens: int
    output_tokens: int
    hash_ids: list[int]


class TraceLayout(NamedTuple):
    time_column: str
    prompt_column: str
    output_column: str
    unit_s: float
    """What a numeric time of 1 is in seconds."""
    block_tokens: int

    @property
    def usual_unit_s(self) -> float:
        """The unit that the column names alone suggest."""
        return _usual_unit_s(self.prompt_column)


def read_trace(path: Path, unit_s: float | None = None) -> Iterator[TraceRow]:
    time, prompt, output, unit_s, _ = trace_layout(path, unit_s)
    origin, latest = None, 0.0
    for line, row in _rows(path):
        try:
            at = parse_time(row[time], unit_s)
            origin = at if origin is None else origin
            if at - origin < latest - _DISORDER_S:
                raise ValueError("this row is earlier than the one before it; sort the trace by time")
            latest = max(latest, round(at - origin, 6))
            yield TraceRow(latest, _tokens(row[prompt]), _tokens(row[output]), _hash_ids(row.get("hashids")))
        except KeyError as error:
            name = next(name for name in (*_TIME, *_INPUT, *_OUTPUT) if plain_name(name) == error.args[0])
            raise InputError(f"{path}:{line}: the row has no {name}") from None
        except ValueError as error:
            raise InputError(f"{path}:{line}: {error}") from None


def trace_layout(path: Path, unit_s: float | None = None) -> TraceLayout:
    """Works out the columns, the unit of time and the size of a hash id's block from the first rows."""
    sample = list(islice(_rows(path), _SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{path} has no rows")
    time, prompt, output = (_column(names, sample[0], path) for names in (_TIME, _INPUT, _OUTPUT))
    times, blocks = [], []
    for _, row in sample:
        # A bad row is reported with its line when the trace is read.
        with suppress(KeyError, ValueError):
            times += [] if ":" in str(row[time]) else [parse_time(row[time], 1)]
            blocks += [(_tokens(row[prompt]), len(ids))] if (ids := _hash_ids(row.get("hashids"))) else []
    # Bailian's fields have Mooncake's names, but its times are seconds and its blocks 16 tokens.
    is_bailian = "parentchatid" in sample[0][1]
    fitting = (size for size in _BLOCK_SIZES if blocks and all(abs(tokens / size - n) < 1 for tokens, n in blocks))
    block_tokens = 16 if is_bailian else next(fitting, MOONCAKE_BLOCK_TOKENS)
    if unit_s is None:
        _refuse_spreadsheet_days(times, prompt == "contexttokens", f"{path}:{sample[0][0]}")
        unit_s = _unix_unit_s(times) or (1.0 if is_bailian else _usual_unit_s(prompt))
    return TraceLayout(time, prompt, output, unit_s, block_tokens)


def _usual_unit_s(prompt_column: str) -> float:
    return TIME_UNITS_S["ms" if prompt_column == "inputlength" else "s"]


def _unix_unit_s(times: list[float]) -> float | None:
    """Logs give Unix time in any unit, and only one unit makes it a recent date."""
    units = (TIME_UNITS_S[name] for name in ("s", "ms", "us", "ns"))
    return next((unit for unit in units if times and _UNIX_SECONDS[0] < times[0] * unit < _UNIX_SECONDS[1]), None)


def _refuse_spreadsheet_days(times: list[float], expects_dates: bool, where: str) -> None:
    """Read as seconds, such dates would send a whole day's requests within one second."""
    if not times or not all(_SPREADSHEET_DAYS[0] < time < _SPREADSHEET_DAYS[1] for time in times):
        return
    if expects_dates or (max(times) - min(times) < 1 and any(time % 1 for time in times)):
        message = f"{where}: the time {times[0]} may be a number of seconds, or a date that a spreadsheet saved as days"
        raise InputError(message, "Give the trace `time_unit: d` for a spreadsheet's dates, or `time_unit: s`.")


def _rows(path: Path) -> Iterator[_Row]:
    suffix = content_suffix(path)
    values: Iterator[tuple[int | str, Any]]
    if suffix in parquet.SUFFIXES:
        values = parquet.parquet_rows(path)
    elif (first := first_character(path)) not in ("{", "[") and suffix not in (".jsonl", ".json"):
        yield from csv_rows(path, _INPUT)
        return
    elif first == "[":
        values = ((f" entry {number}", value) for number, value in enumerate(read_json(path), 1))
    else:
        values = json_lines(path)
    for line, value in values:
        if not isinstance(value, dict):
            raise InputError(f"{path}:{line}: expected a JSON object")
        yield line, {plain_name(name): cell for name, cell in value.items()}


def _column(names: tuple[str, ...], first: _Row, path: Path) -> str:
    line, row = first
    for name in map(plain_name, names):
        if name in row:
            return name
    raise InputError(f"{path}:{line}: the row has none of these fields: {', '.join(names)}")


def _tokens(value: Any) -> int:
    count = parse_count(value)
    if count > MAX_TOKENS:
        raise ValueError(f"{count:,} tokens is over the limit of {MAX_TOKENS:,}")
    return count


def _hash_ids(value: Any) -> list[int]:
    if not value:
        return []
    if isinstance(value, list):
        with suppress(TypeError, ValueError, OverflowError):
            return list(map(int, value))
    raise ValueError("hash_ids must be a JSON list of whole numbers")
