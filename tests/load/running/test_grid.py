"""A grid from end to end."""

from collections import Counter

import pytest

from infercheck import api
from infercheck.load.rebuild import rebuild
from infercheck.reports.html import render_html
from infercheck.reports.markdown import render_markdown
from infercheck.reports.terminal import render_terminal
from tests.metronome import available, metronome
from tests.mock import MockServer

CELLS = [(64, 8), (64, 12), (256, 8), (256, 12)]


@pytest.mark.skipif(not available(), reason="the metronome needs Linux and a C compiler")
def test_a_grid_sends_its_lengths_and_its_saved_scenario_runs_again(tmp_path):
    events, lengths = [], {"prompt_tokens": [64, 256], "output_tokens": [8, 12]}
    with metronome(tmp_path, ttft_ms=1, itl_ms=1) as server:
        first = api.load(server.url, users=[1, 2], requests=4, out=tmp_path / "a", progress=events.append, **lengths)
        again = api.load(tmp_path / "a" / "scenario-used.yaml", baseline=first)
        logged = Counter((row["prompt_tokens"], row["output_tokens"]) for row in server.stop())
    # The estimate times one request of the first workload.
    assert [logged[cell] for cell in CELLS] == [18, 16, 16, 16]
    assert any(event.message.startswith("Running 8 stages over 4 workloads, which will take about") for event in events)
    expected = [(*cell, users) for cell in CELLS for users in (1, 2)]
    assert [(s.workload.prompt_tokens, s.workload.output_tokens, s.users) for s in first.stages] == expected
    assert [(s.prompt_tokens_mean, s.output_tokens_mean, s.users) for s in first.stages] == expected
    names = [f"{prompt} in, {output} out" for prompt, output in CELLS]
    assert [capacity.workload for capacity in first.capacity] == names
    identities = [stage.workload for stage in first.stages]
    assert [stage.workload for stage in again.stages] == identities
    assert [stage.workload for stage in rebuild(tmp_path / "a" / "requests.jsonl").stages] == identities
    assert all(
        change.baseline_stage == change.stage for change in again.comparison.changes if change.metric != "capacity"
    )
    for text in (render_terminal(first), render_markdown(first), render_html(first)):
        assert all(name in text for name in names)


def test_a_workload_has_the_same_id_however_it_was_written():
    stages = [
        {"users": 1, "requests": 2},
        {"users": 1, "requests": 2, "workload": {"prompt_tokens": 40, "stream": False}},
    ]
    with MockServer("vllm") as server:
        mixed = api.load(
            {"target": server.url, "workload": {"prompt_tokens": 40, "output_tokens": 4}, "stages": stages}
        )
        alone = api.load(server.url, users=2, requests=2, prompt_tokens=40, output_tokens=4)
    streamed, whole = mixed.stages
    assert (streamed.ttft_ms.count, whole.ttft_ms.count) == (2, 0)
    assert alone.stages[0].workload.id == streamed.workload.id != whole.workload.id


@pytest.mark.parametrize(
    ("flavour", "flags", "cause"),
    [
        ("vllm", {"prompt_tokens": [64, 9000]}, "9,000 prompt tokens"),
        ("vllm-pooling", {"output_tokens": [8, 16]}, "grid varies output_tokens, which has no effect"),
    ],
)
def test_a_grid_that_cannot_work_is_refused_before_its_first_stage(flavour, flags, cause):
    with MockServer(flavour, context=4096) as server, pytest.raises(api.InputError, match=cause):
        api.load(server.url, **flags)
