import io
import sys

import pytest

from infercheck.errors import InputError
from infercheck.load.runner.estimate import estimate
from infercheck.load.scenario import read_scenario
from infercheck.load.scenario.cells import expand
from infercheck.load.scenario.saving import scenario_text
from infercheck.load.stages import plans
from infercheck.transport.endpoint import Tls

URL = "localhost:8000"
ONE_STAGE = {"target": URL, "stages": [{"users": 1, "requests": 2}]}


def steps(source, **flags):
    return [
        (plan.name, plan.requests or plan.duration_s, plan.sweep) for plan in plans(read_scenario(source, flags).value)
    ]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, [("4 users", 20, None)]),
        ({"users": "1,8"}, [("1 user", 5, 0), ("8 users", 40, 0)]),
        ({"users": "3", "gate": ["ttft.p95 < 1s"]}, [("3 users", 21, None)]),
        ({"rate": "2"}, [("2 req/s", 20.0, None)]),
        ({"duration": "3s"}, [("4 users", 3.0, None)]),
    ],
)
def test_a_url_is_enough(flags, expected):
    assert steps(URL, **flags) == expected


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (URL, {"users": "2,8", "prompt_tokens": "64, 256", "output_tokens": "8,32", "requests": "16"}),
        (URL, {"users": [2, 8], "prompt_tokens": [64, 256], "output_tokens": (8, 32), "requests": 16}),
        (
            {"target": URL, "grid": {"prompt_tokens": [64, 256], "output_tokens": [8, 32], "users": [2, 8]}},
            {"requests": 16},
        ),
        (
            ONE_STAGE | {"grid": {"prompt_tokens": [9, 10], "output_tokens": [8, 32]}},
            {"prompt_tokens": "64,256", "users": "2,8", "requests": 16},
        ),
    ],
    ids=["flags", "lists", "key", "flags-over-key"],
)
def test_each_cell_has_its_own_sweep(source, flags):
    cells = ["64 in, 8 out", "64 in, 32 out", "256 in, 8 out", "256 in, 32 out"]
    assert steps(source, **flags) == [(f"{cell}, {n} users", 16, at) for at, cell in enumerate(cells) for n in (2, 8)]


def test_a_list_in_the_workload_is_still_drawn_from():
    for source, flags in (
        (ONE_STAGE | {"workload": {"prompt_tokens": [64, 256]}}, {}),
        (ONE_STAGE, {"prompt_tokens": "[64, 256]"}),
    ):
        scenario = read_scenario(source, flags).value
        assert (len(list(plans(scenario))), scenario.workload.prompt_length.choices) == (1, [64, 256])


def test_a_stage_overrides_the_grid_and_a_warm_up_runs_once():
    stages = [
        {"users": 1, "requests": 1, "warmup": True},
        {"users": 2, "requests": 2},
        {"users": 2, "requests": 2, "name": "long", "workload": {"prompt_tokens": 900}},
    ]
    source = {"target": URL, "grid": {"prompt_tokens": [64, 256]}, "stages": stages}
    assert [name for name, _, _ in steps(source)] == [
        "warm-up, 64 in, 1 user",
        "64 in, 2 users",
        "256 in, 2 users",
        "long",
    ]
    assert [cell.workload for cell in expand(read_scenario(source).value).cells] == [0, 0, 1, 2]


def test_a_prefix_is_checked_against_the_lengths_that_are_sent():
    source = ONE_STAGE | {"workload": {"prefix": {"tokens": 300}}}
    assert len(steps(source, prompt_tokens="400,800")) == 2
    with pytest.raises(InputError, match=r"under prompt_tokens \(200\)"):
        steps(source, prompt_tokens="200,800")


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        (URL, dict.fromkeys(("users", "prompt_tokens", "output_tokens"), range(1, 101)), "1,000,000 stages"),
        (URL, {"prompt_tokens": "64,128", "duration": "20d"}, "40 days"),
        (URL, {"prompt_tokens": "1,024"}, "not a list of numbers"),
        (URL, {"prompt_tokens": "64,64"}, "64 is listed twice"),
        (URL, {"output_tokens": "8,many"}, "expected a number"),
        (ONE_STAGE | {"grid": {"users": [1, 2]}}, {}, "both the grid and a stage"),
        (ONE_STAGE | {"mix": [{"workload": {"prompt_tokens": 9}}, {}]}, {"prompt_tokens": "8,9"}, "entry of the mix"),
        ({"target": URL}, {}, "stages: this key is required"),
        ("my-host", {}, "no such file"),
    ],
)
def test_what_is_refused_before_any_traffic(source, flags, cause):
    with pytest.raises(InputError, match=cause):
        read_scenario(source, flags)


def test_standard_input(monkeypatch):
    text = f"\ufefftarget: {URL}\r\nstages: [{{users: 2, requests: 4}}]\r\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert steps("-") == [("2 users", 4, None)]
    with pytest.raises(InputError, match="standard input is empty"):
        steps("-")


def test_the_estimate_spans_perfect_batching_and_none():
    scenario = read_scenario(URL, {"users": "4", "output_tokens": "10,20", "requests": 8}).value
    total = estimate(list(plans(scenario)), expand(scenario), lambda prompt, output: output / 10)
    assert (total.stages, total.shortest_s, total.longest_s) == (2, 2 * 1 + 2 * 2, 8 * 1 + 8 * 2)


def test_the_saved_scenario_has_no_secret_and_reads_the_same_from_elsewhere(tmp_path, monkeypatch):
    (tmp_path / "p.txt").write_text("hello")
    (tmp_path / "s.yaml").write_text(
        f"target: {{url: '{URL}?key=SECRET1', api_key: SECRET2, model: '1e3', headers: {{X-Token: SECRET3}}}}\n"
        "workload: {file: p.txt, extra: {stop: '1e3', file: x}}\nstages: {users: 1, requests: 2}"
    )
    loaded = read_scenario(tmp_path / "s.yaml", {"output_tokens": "8,16"})
    text = scenario_text(loaded, {"Cookie": "SECRET4", "Accept": "${a}"}, Tls(insecure=True))
    assert not any(f"SECRET{number}" in text for number in range(1, 5))
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "s.yaml").write_text(text)
    monkeypatch.setenv("INFERCHECK_SECRET_KEY", "SECRET1")
    again = read_scenario(tmp_path / "elsewhere" / "s.yaml").value
    assert again.model_dump(exclude={"target"}) == loaded.value.model_dump(exclude={"target"})
    target = again.target
    assert (target.url, target.model, target.api_key) == (f"{URL}?key=SECRET1", "1e3", None)
    assert (target.headers, target.insecure) == ({"Accept": "${a}"}, True)
