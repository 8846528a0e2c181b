"""Rebuilds a result from requests.jsonl, for a run that was killed before it could save one."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from infercheck.errors import InputError
from infercheck.load.aggregator import RunAggregator
from infercheck.load.records.format import (
    Aborted,
    CanaryMark,
    OverheadMark,
    Record,
    RunEnd,
    RunHeader,
    SampleMark,
    StageBegin,
    StageEnd,
)
from infercheck.results.base import FORMAT, Notice
from infercheck.results.load import LoadResult
from infercheck.results.notice_codes import NoticeCode

_LONGEST_LINE = 64 << 20
_LONGEST_STAGE_S = 40 * 86400

_KILLED = Notice(
    code=NoticeCode.KILLED,
    message="The run did not finish. This result was rebuilt from its records, which lack the requests then in flight.",
    remedy="Let it run to the end for a verdict.",
)


class _Opening(msgspec.Struct):
    format: int
    kind: str


_records = msgspec.json.Decoder(Record)
_marks = msgspec.json.Decoder(StageBegin | StageEnd | OverheadMark | CanaryMark | SampleMark | Aborted | RunEnd)


def rebuild(path: Path) -> LoadResult:
    try:
        with path.open("rb") as file:
            header = _read_header(file.readline(_LONGEST_LINE), path)
            return _replay(header, iter(lambda: file.readline(_LONGEST_LINE), b""), path)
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


def _replay(header: RunHeader, lines: Iterable[bytes], path: Path) -> LoadResult:
    aggregator = RunAggregator(header)
    end = RunEnd(interrupted=True, problems=[_KILLED.model_dump()])
    for number, line in enumerate(lines, start=2):
        try:
            if line.startswith(b'{"mark"'):
                mark = _marks.decode(line)
                if isinstance(mark, RunEnd):
                    end = mark
                else:
                    aggregator.take(mark)
            elif line.strip():
                aggregator.add([_plausible(_records.decode(line), header)])
        except (ValueError, RecursionError) as error:
            # Only the last line can have been torn by a kill.
            if line.endswith(b"\n") or len(line) == _LONGEST_LINE:
                raise InputError(f"{path}, line {number}, is damaged: {error}") from error
    problems, warnings = ([Notice(**notice) for notice in notices] for notices in (end.problems, end.warnings))
    result = aggregator.result(end.duration_s, end.interrupted, end.recovered, problems, warnings)
    if _KILLED in problems:
        result.problems = [problem for problem in result.problems if problem.code != NoticeCode.INTERRUPTED]
    return result


def _plausible(record: Record, header: RunHeader) -> Record:
    span_s = abs(record.sent_s) + (abs(record.e2e_ms) + abs(record.ttft_ms or 0)) / 1000 + sum(record.gaps_us) / 1e6
    if not 0 <= record.part < len(header.parts) or span_s > _LONGEST_STAGE_S:
        raise ValueError("its part or its times are impossible")
    return record
