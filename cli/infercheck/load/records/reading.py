"""Reads requests.jsonl back."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from infercheck.errors import InputError
from infercheck.load.records.format import (
    Aborted,
    CanaryMark,
    Mark,
    OverheadMark,
    Record,
    RunEnd,
    RunHeader,
    SampleMark,
    StageBegin,
    StageEnd,
)
from infercheck.results.base import FORMAT

_LONGEST_LINE = 64 << 20
_LONGEST_STAGE_S = 40 * 86400


class _Opening(msgspec.Struct):
    format: int
    kind: str


_records = msgspec.json.Decoder(Record)
_marks = msgspec.json.Decoder(StageBegin | StageEnd | OverheadMark | CanaryMark | SampleMark | Aborted | RunEnd)


def read_records(path: Path) -> tuple[RunHeader, Iterator[Record | Mark]]:
    """Returns the first line at once, and the others as they are needed."""
    lines = _lines(path)
    header = _read_header(next(lines, b""), path)
    return header, _decoded(lines, header, path)


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from iter(lambda: file.readline(_LONGEST_LINE), b"")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _read_header(line: bytes, path: Path) -> RunHeader:
    try:
        if (written := msgspec.json.decode(line, type=_Opening).format) > FORMAT:
            raise InputError(
                f"{path} is in format {written}, and this infercheck reads up to format {FORMAT}", "Upgrade infercheck."
            )
        return msgspec.json.decode(line, type=RunHeader)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not the requests.jsonl of a load run: {error}") from error


def _decoded(lines: Iterator[bytes], header: RunHeader, path: Path) -> Iterator[Record | Mark]:
    for number, line in enumerate(lines, start=2):
        try:
            if line.startswith(b'{"mark"'):
                yield _marks.decode(line)
            elif line.strip():
                yield _plausible(_records.decode(line), header)
        except (ValueError, RecursionError) as error:
            # Only the last line can have been torn by a kill.
            if line.endswith(b"\n") or len(line) == _LONGEST_LINE:
                raise InputError(f"{path}, line {number}, is damaged: {error}") from error


def _plausible(record: Record, header: RunHeader) -> Record:
    span_s = abs(record.sent_s) + (abs(record.e2e_ms) + abs(record.ttft_ms or 0)) / 1000 + sum(record.gaps_us) / 1e6
    if not 0 <= record.part < len(header.parts) or span_s > _LONGEST_STAGE_S:
        raise ValueError("its part or its times are impossible")
    return record
