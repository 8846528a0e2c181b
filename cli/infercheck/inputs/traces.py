"""Arrival traces in the Mooncake, Azure and BurstGPT layouts, read as a stream."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from infercheck.errors import InputError
from infercheck.inputs.tables import (
    Row,
    csv_rows,
    first_character,
    json_lines,
    parse_count,
    parse_time,
    plain_name,
)

MAX_TOKENS = 10_000_000

_TIME = ("timestamp", "time", "arrival_time")
_INPUT = ("input_length", "ContextTokens", "Request tokens", "prompt_tokens", "input_tokens")
_OUTPUT = ("output_length", "GeneratedTokens", "Response tokens", "output_tokens", "completion_tokens")
# Logs merged from several machines are a little out of order.
_DISORDER_S = 1.0


class TraceRow(NamedTuple):
    offset_s: float
    """Since the first row."""
    prompt_tokens: int
    output_tokens: int
    hash_ids: list[int]


def read_trace(path: Path, unit_s: float | None = None) -> Iterator[TraceRow]:
    """Without a unit, numeric times are milliseconds in Mooncake's layout and seconds in any other."""
    is_json = path.suffix.lower() in (".jsonl", ".json") or first_character(path) == "{"
    rows = _json_rows(path) if is_json else csv_rows(path, _INPUT)
    first = next(rows, None)
    if first is None:
        raise InputError(f"{path} has no rows")
    time, prompt, output = (_column(names, first, path) for names in (_TIME, _INPUT, _OUTPUT))
    unit_s = unit_s or (0.001 if prompt == "inputlength" else 1.0)
    origin, latest = None, 0.0
    for line, row in chain([first], rows):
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


def _json_rows(path: Path) -> Iterator[Row]:
    if first_character(path) == "[":
        raise InputError(f"{path} is a JSON array", f"A trace has one object a line: jq -c '.[]' {path.name}")
    for line, value in json_lines(path):
        if not isinstance(value, dict):
            raise InputError(f"{path}:{line}: expected a JSON object")
        yield line, {plain_name(name): cell for name, cell in value.items()}


def _column(names: tuple[str, ...], first: Row, path: Path) -> str:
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
