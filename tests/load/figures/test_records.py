from pathlib import Path

import pytest

from infercheck.errors import InputError
from infercheck.load.aggregator import RunAggregator
from infercheck.load.rebuild import rebuild
from infercheck.load.records.format import StageEnd
from infercheck.load.records.writer import RecordWriter
from infercheck.protocols.core.reply import Reply
from infercheck.results.load import ServerMetrics
from tests.load.figures.runs import codes, failure, header, plan, simulate, stream


def recorded_run(path):
    with RecordWriter(path) as writer:
        aggregator = RunAggregator(header("ttft.p95 < 1s", slo_ms={"ttft": 110}, scenario={"seed": 3}), writer)
        aggregator.add_overhead([Reply(output_tokens=1)])
        aggregator.begin_stage(plan(7, warmup=True), 0)
        aggregator.add([stream(stage=7)])
        aggregator.end_stage(StageEnd())
        aggregator.begin_stage(plan(duration_s=5), 1)
        aggregator.add([*simulate(1, 100), failure(message="a\nb\u2028")])
        aggregator.end_stage(
            StageEnd(cpu_share=0.2), ServerMetrics(series={"queue": [(1, 2)]}, summary={"queue_max": 2})
        )
        return aggregator.result(duration_s=9, recovered=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "requests.jsonl"


def test_the_journal_alone_gives_the_same_result(path):
    result = recorded_run(path)
    assert result.verdict == "pass"
    assert rebuild(path) == result


def test_a_killed_run_with_a_torn_last_line(path):
    recorded_run(path)
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:46]) + lines[46][:30])
    result = rebuild(path)
    assert (result.verdict, codes(result.problems)) == ("invalid", ["killed"])
    assert (result.stages[0].requests.ok, result.overhead.requests) == (40, 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format":1', b'"format":2', "is in format 2"),
        (b'"kind":"requests"', b'"kind":"load"', "not the requests.jsonl"),
        (b'"number":3,', b'"number":', "line 10, is damaged"),
        (b'"number":3,', b'"number":3,"part":5,', "line 10, is damaged"),
    ],
)
def test_files_that_cannot_be_rebuilt(path, old, new, message):
    recorded_run(path)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=message):
        rebuild(path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_keeps_the_figures():
    result = recorded_run(Path("/dev/full"))
    assert (result.verdict, codes(result.problems)) == ("invalid", ["not-saved"])
    assert result.stages[0].requests.total == 101
