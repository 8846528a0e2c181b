"""Reads a file of the user's own prompts: text, CSV, JSON, JSON Lines or Parquet."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from infercheck.errors import InputError
from infercheck.inputs import parquet
from infercheck.inputs.dataset_rows import CHARACTERS_PER_TOKEN, PROMPT_COLUMNS, Entry, Turn, entry_of
from infercheck.inputs.json_file import read_json
from infercheck.inputs.tables import csv_rows, first_character, json_lines, numbered_lines
from infercheck.inputs.text_file import check_unpacked_size, content_suffix

__all__ = ["CHARACTERS_PER_TOKEN", "Entry", "FileFormat", "Turn", "read_dataset"]

MAX_MIB = 1024

FileFormat = Literal["text", "csv", "json", "parquet"]

_FORMATS: dict[str, FileFormat] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    **dict.fromkeys(parquet.SUFFIXES, "parquet"),
}


def read_dataset(
    path: Path, file_format: FileFormat | None = None, column: str | Sequence[str] | None = None
) -> list[Entry]:
    """`column` names the column that holds the prompt, or several that are joined to make it."""
    if path.stat().st_size > MAX_MIB << 20:
        raise InputError(f"{path} is larger than the limit of {MAX_MIB} MiB", "Use a file with fewer rows.")
    check_unpacked_size(path)
    columns = (column,) if isinstance(column, str) else tuple(column or ())
    entries: list[Entry] = []
    for place, value in _values(path, file_format or _FORMATS.get(content_suffix(path), "text"), columns):
        try:
            entry = entry_of(value, columns)
            if entry and entries and entry.url != entries[0].url:
                raise ValueError("every request in a file must have the same url; use a mix for several")
        except ValueError as error:
            raise InputError(f"{path}:{place}: {error}") from None
        if entry:
            entries.append(replace(entry, place=f"line {place}" if isinstance(place, int) else place.strip()))
    if not entries:
        raise InputError(f"{path} holds no prompts")
    return entries


def _values(path: Path, file_format: FileFormat, columns: tuple[str, ...]) -> Iterator[tuple[int | str, Any]]:
    if file_format == "text":
        return numbered_lines(path)
    if file_format == "csv":
        return csv_rows(path, columns or PROMPT_COLUMNS)
    if file_format == "parquet":
        return parquet.parquet_rows(path)
    if first_character(path) == "[":
        return ((f" entry {number}", value) for number, value in enumerate(read_json(path, MAX_MIB), 1))
    return json_lines(path)
