"""Takes a file apart into its rows, whatever holds them: lines, CSV, JSON, Parquet or curl commands."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from infercheck.errors import InputError
from infercheck.inputs import parquet
from infercheck.inputs.json_file import MAX_MIB, json_values
from infercheck.inputs.tables import csv_rows, has_header, json_lines, numbered_lines, opening
from infercheck.inputs.text_file import content_suffix, read_text
from infercheck.inputs.traffic import curl
from infercheck.inputs.traffic.entry import Place
from infercheck.inputs.traffic.fields import Row, objects_in
from infercheck.inputs.traffic.spans import ATTRIBUTES, SPAN_ID, with_attributes

FileFormat = Literal["text", "csv", "json", "parquet"]
Container = FileFormat | Literal["curl"]

_BY_SUFFIX: dict[str, FileFormat] = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".har"), "json"),
    **dict.fromkeys(parquet.SUFFIXES, "parquet"),
}
_JSON = re.compile(
    r'\s*(?:```\w*\s*)?(?:\[\s*)*(?:\{\s*["\'\u201c][^\n]{0,200}:|(?<=\[)\s*"[^\n]*"\s*[,\]])|\s*\[\s*\n'
)
_CURL_ARGUMENT = re.compile(r"\s(?:-\w|--\w|\^?['\"]?https?://)")
_CURL_DATA = re.compile(r"\s(?:-s?d|--data[\w-]*|--json)[\s='\"$]")
_TABLE_HEADER = re.compile(r"[A-Za-z_]\w*(?:([,;\t|])\w+)+")
_LINES_OF = {
    "a server's or an application's log": re.compile(
        r"(?:\(\w+ pid=\d+\) |\x1b\[[\d;]*m)*\[?(?:(?:INFO|DEBUG|WARN|WARNING|ERROR|TRACE)\b"
        r"|\d{4}[-/]\d\d[-/]\d\d[ T-]+\d\d:"
        r"|\d\d:\d\d:\d\d|\w{3} +\d+ \d\d:\d\d:|[\d.]+ \S+ \S+ \[|GIN\] |(?:time|ts|level)=|(?:srv|slot) +\w+: )"
    ),
    "JSON mixed with other text": re.compile(r"\s*\{\s*[\"'][^\n]*\}[,;]?\s*$|\s*\"[^\"]+\": "),
    "YAML": re.compile(r"---\s*$|\s*- [a-z_]+:(?: |$)|[a-z_]+:\s*$| {2,}[a-z_]+: "),
    "XML or HTML": re.compile(r"\s*(?:<\?xml|<!DOCTYPE|</\w+>\s*$|<\w+(?: [^<>]*)?/?>\s*$)", re.IGNORECASE),
    "an HTTP message": re.compile(r"(?:POST|GET) \S+ HTTP/|(?:Host|Authorization|Content-Type): ", re.IGNORECASE),
}
_NAMED_STRUCTURES = {
    **dict.fromkeys((".yaml", ".yml"), "YAML"),
    **dict.fromkeys((".xml", ".html", ".htm"), "XML or HTML"),
    **dict.fromkeys((".py", ".js", ".ts", ".sh", ".ps1", ".sql"), "a program"),
    **dict.fromkeys((".toml", ".ini", ".env"), "settings"),
    ".log": "a server's or an application's log",
    ".http": "an HTTP message",
}
_CREDENTIAL = re.compile(r"^[^\n]{0,40}\b(?:authorization|x-api-key)\W{1,6}(?:bearer |basic |sk-)", re.I | re.MULTILINE)
_ENVELOPES = (
    "log.entries | resourceSpans | batches | scopeSpans | instrumentationLibrarySpans | spans | observations"
    " | trace.observations | hits.hits | data | logs | records | rows | items | requests | prompts"
)
_WRAPPERS = "standard_logging_object | _source"
_CONTENT = "messages | prompt | conversations | turns | body | question | instruction | call_type"


def container_of(path: Path, column_names: Sequence[str]) -> Container:
    """Goes by what the file holds where its name says nothing. Only plain sentences are ever read as lines of text."""
    named = _BY_SUFFIX.get(suffix := content_suffix(path))
    if named == "parquet":
        return named
    head = opening(path)
    if _JSON.match(head):
        return "json"
    if named != "csv" and _has_a_curl_command(head):
        return "curl"
    if named or has_header(head, column_names):
        return named or "csv"
    if structure := _NAMED_STRUCTURES.get(suffix) or _structure_of(head):
        raise InputError(
            f"{path} looks like {structure}, which is not a known layout of requests or prompts",
            "Export the requests as JSON Lines or CSV, and name their fields with --column, as in --column time=ts "
            "--column request=input. If each line really is a prompt, rename the file to .jsonl and put each line "
            "in double quotes, or give `load` --set workload.file_format=text.",
        )
    return "text"


def _has_a_curl_command(head: str) -> bool:
    """A file of prompts may have a question about curl among them."""
    command = curl.START.search(head)
    if command is None or not _CURL_ARGUMENT.search(head, command.end(), command.end() + 200):
        return False
    return not head[: command.start()].strip() or bool(_CURL_DATA.search(head, command.end()))


def _structure_of(head: str) -> str | None:
    lines = [line[:2000] for line in head.splitlines()[:200] if line.strip()]
    for structure, pattern in _LINES_OF.items():
        if (count := sum(bool(pattern.match(line)) for line in lines)) and count * 3 >= len(lines):
            return structure
    if len(lines) > 1 and (header := _TABLE_HEADER.fullmatch(lines[0].strip())) and header[1] in lines[1]:
        return "a table"
    return "a request with its headers" if _CREDENTIAL.search(head) else None


def rows_in(path: Path, container: Container, column_names: Sequence[str]) -> Iterator[tuple[Place, Any]]:
    """A row is a `Row` if it has fields, and otherwise the bare text or list."""
    if container == "text":
        yield from numbered_lines(path)
    elif container == "curl":
        for line, url, body in curl.commands_in(read_text(path, MAX_MIB), path):
            yield line, Row({"curl_url": url, "curl_body": body})
    elif container == "csv":
        yield from ((line, _flattened(Row(cells))) for line, cells in csv_rows(path, column_names))
    elif container == "parquet":
        yield from ((place, _flattened(Row(cells))) for place, cells in parquet.parquet_rows(path))
    else:
        yield from _json_rows(path)


def _json_rows(path: Path) -> Iterator[tuple[Place, Any]]:
    by_line, number = _is_json_lines(opening(path)), 0
    for line, value in json_lines(path) if by_line else json_values(path):
        for index, row in enumerate(_unwrapped(value)):
            number += 1
            yield f" entry {number}" if not by_line else f" line {line}, entry {index + 1}" if index else line, row


def _is_json_lines(head: str) -> bool:
    first, _, rest = head.lstrip().partition("\n")
    try:
        return not isinstance(json.loads(first), list) or bool(rest.strip())
    except (ValueError, RecursionError):
        return False


def _unwrapped(value: Any) -> Iterator[Any]:
    """The rows inside an API's page, a HAR file or a batch of spans, or else the value itself."""
    if isinstance(value, list) and objects_in(value) and not any("role" in each for each in objects_in(value)):
        inner = value
    elif not isinstance(value, dict):
        yield value
        return
    elif (row := Row(value)).has(_WRAPPERS) and isinstance(wrapped := row.json(_WRAPPERS), dict):
        inner = [wrapped]
    elif not (inner := _listed_rows(row)):
        yield _flattened(row)
        return
    for each in inner:
        yield from _unwrapped(each)


def _listed_rows(row: Row) -> list[Any]:
    if not row.has(_ENVELOPES) or row.has(_CONTENT):
        return []
    inner = row.get(_ENVELOPES)
    return inner if objects_in(inner) or (isinstance(inner, list) and row.has("prompts")) else []


def _flattened(row: Row) -> Row:
    is_span = row.has(ATTRIBUTES) and (row.has(SPAN_ID) or row.has("startTimeUnixNano | start_time"))
    return Row(with_attributes(row)) if is_span else row
