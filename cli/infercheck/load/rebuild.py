"""Rebuilds a result from requests.jsonl, for a run that was killed before it could save one."""

from pathlib import Path

from infercheck.errors import InputError
from infercheck.load.aggregator import RunAggregator, StageObserver
from infercheck.load.records.format import Record, RunEnd
from infercheck.load.records.reading import read_records
from infercheck.results.base import Notice
from infercheck.results.load import LoadResult
from infercheck.results.notice_codes import NoticeCode

_KILLED = Notice(
    code=NoticeCode.KILLED,
    message="The run did not finish. This result was rebuilt from its records, which lack the requests then in flight.",
    remedy="Let it run to the end for a verdict.",
)


def rebuild(path: Path, observe: StageObserver | None = None) -> LoadResult:
    header, lines = read_records(path)
    aggregator = RunAggregator(header, observe=observe)
    end = RunEnd(interrupted=True, problems=[_KILLED.model_dump()])
    try:
        for line in lines:
            if isinstance(line, RunEnd):
                end = line
            elif isinstance(line, Record):
                aggregator.add([line])
            else:
                aggregator.take(line)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    problems, warnings = ([Notice(**notice) for notice in notices] for notices in (end.problems, end.warnings))
    result = aggregator.result(end.duration_s, end.interrupted, end.recovered, problems, warnings)
    if _KILLED in problems:
        result.problems = [problem for problem in result.problems if problem.code != NoticeCode.INTERRUPTED]
    return result
