import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from infercheck import api
from infercheck.api.upgrade import upgrade
from infercheck.reports.html.ranking_charts import frontier_chart
from tests.load.figures import runs
from tests.mock import MockServer
from tests.ranking.made_up import GATE, sweep
from tests.reports import examples

RELEASED = Path(__file__).parents[1] / "released" / "format-1"


def ranks(ranking, workload=0):
    return {standing.run: standing.rank for standing in ranking.workloads[workload].standings}


def test_a_stage_has_its_throughput_per_gpu_and_its_cost():
    stage = sweep("a", gpus=2).stages[2]
    assert stage.output_tokens_per_s == pytest.approx(220)
    assert stage.output_tokens_per_s_per_gpu == pytest.approx(110)
    assert stage.cost_per_million_output_tokens == pytest.approx(7.2 / (220 * 3600) * 1e6)


def test_a_light_load_that_is_too_dear_does_not_end_the_sweep():
    result = sweep("a", gates=(GATE, "cost_per_million_output_tokens < 5"))
    assert [stage.verdict for stage in result.stages] == ["fail", "fail", "pass", "fail"]
    assert (result.verdict, result.capacity[0].value) == ("pass", 4)
    assert api.compare(result, sweep("b", 2), rank=True).workloads[0].winners[0].run == "a"


def test_the_cheapest_wins_and_not_the_fastest():
    ranking = api.compare(sweep("small", 2), sweep("big", 4, 5, gpus=4), sweep("good", 4))
    assert ranks(ranking) == {"good": 1, "small": 2, "big": 3}
    assert ranking.summary == (
        "Choose good: within the gates it has the lowest cost, at 4.55 per million output tokens. "
        "That is 50% less than small."
    )
    frontier = {
        (each.run, step.users) for each in ranking.workloads[0].standings for step in each.steps if step.on_frontier
    }
    assert frontier == {("good", 4), ("big", 4)}
    assert frontier_chart(ranking, ranking.workloads[0]).lines[0].runs == [
        [pytest.approx((100, 220)), pytest.approx((200, 73.33), rel=1e-3)]
    ]


@pytest.mark.parametrize(
    ("missing", "basis", "winner"),
    [({"gpu_hour_price": None}, "per_gpu", "good"), ({"gpus": None, "gpu_hour_price": None}, "throughput", "big")],
)
def test_what_one_run_lacks_is_ignored_for_all(missing, basis, winner):
    ranking = api.compare(sweep("big", 4, 5, gpus=4), sweep("good", **missing), rank=True)
    assert (ranking.basis, ranking.workloads[0].winners[0].run) == (basis, winner)
    assert "known for good" in ranking.warnings[0].message


def test_noisy_runs_of_one_server_tie():
    results = [sweep(f"run {seed}", jitter=0.8, seed=seed, loads=(2, 4, 8)) for seed in range(6)]
    standings = api.compare(*results).workloads[0].standings
    assert max(standing.behind or 0 for standing in standings) > 0.05
    assert {standing.rank for standing in standings} == {1}


def test_a_small_difference_is_a_tie_unless_the_minimum_effect_is_smaller():
    results = sweep("a"), sweep("b", gap_ms=10.6), sweep("c", 2)
    assert api.compare(*results).summary.startswith("It is a tie: a and b share the lowest cost")
    assert ranks(api.compare(*results)) == {"a": 1, "b": 1, "c": 3}
    assert ranks(api.compare(*results, min_effect="1%")) == {"a": 1, "b": 2, "c": 3}


def test_each_workload_has_its_own_winner():
    two = {"workloads": ["short", "long"]}
    ranking = api.compare(sweep("a", gap_ms=[5, 20], **two), sweep("b", gap_ms=[20, 5], **two), rank=True)
    assert ranking.summary.endswith("in every workload: a for [short]; b for [long].")


def failing_at(*loads):
    def edit(users, records):
        for record in records[::10] if users in loads else ():
            record.outcome = "http_error"
        return records

    return edit


def test_a_failed_step_never_wins_nor_does_one_above_it():
    flaky, broken = sweep("flaky", 8, edit=failing_at(2)), sweep("broken", 8, edit=failing_at(1, 2, 4, 8))
    ranking = api.compare(flaky, broken, sweep("slow", 2))
    assert ranks(ranking) == {"slow": 1, "flaky": 2, "broken": None}
    assert [step.users for step in ranking.workloads[0].standings[1].steps if not step.excluded] == [1]
    assert api.compare(broken, broken, broken, rank=True).summary.startswith("No run met the gates")


def test_an_invalid_step_never_wins():
    fast = sweep("fast", 8)
    fast.stages[3].verdict, fast.stages[3].generator.kept_up = "invalid", False
    standing = next(
        each for each in api.compare(fast, sweep("b"), rank=True).workloads[0].standings if each.run == "fast"
    )
    assert (standing.capacity.users, standing.is_lower_bound) == (4, True)


def test_a_run_without_gates_is_held_to_those_of_the_others():
    ranking = api.compare(
        sweep("lax", 4, 60, gates=(), gpu_hour_price=0.1), sweep("b", gates=("tpot.p50 < 20ms",)), rank=True
    )
    assert ranks(ranking) == {"b": 1, "lax": None}


def test_an_slo_without_a_gate_still_limits_the_capacity():
    results = [sweep(name, gates=(), slo_ms={"ttft": 150}) for name in "ab"]
    assert [each.capacity.users for each in api.compare(*results, rank=True).workloads[0].standings] == [4, 4]


def test_a_gate_of_one_stage_is_not_applied_to_the_others():
    def two_stages(name):
        result = sweep(name, loads=(4, 8), gates=("ttft.p90 < 1s",))
        result.gates.append(result.gates[0].model_copy(update={"rule": GATE}))
        result.stages[1].output_tokens_per_s *= 2
        return result

    assert api.compare(two_stages("a"), two_stages("b"), rank=True).workloads[0].winners[0].capacity.users == 8


def test_the_remarks_say_what_more_measuring_could_change():
    (higher,) = api.compare(sweep("a"), sweep("big", 16, gpus=4), rank=True).remarks
    assert "the limit of big was not" in higher
    between = sweep("odd", 7, gpus=1.25, gates=(GATE, "e2e.max < 210ms"))
    (finer,) = api.compare(sweep("a"), between, rank=True).remarks
    assert "odd might lead" in finer


def test_a_run_that_measured_nothing_is_named_and_left_out():
    ranking = api.compare(sweep("a"), sweep("b", 2), runs.run_stages([], name="down"))
    assert ranks(ranking) == {"a": 1, "b": 2}
    assert ranking.warnings[0].message.startswith("down measured nothing")


@pytest.mark.parametrize(
    ("results", "keywords", "message"),
    [
        (
            lambda: [sweep("a"), sweep("b"), sweep("c", workloads=["other"])],
            {},
            "no workload in common:\n.*\n.*\n  c: other",
        ),
        (lambda: [sweep("a"), sweep("b"), examples.probe()], {}, "is a probe's result"),
        (lambda: [examples.probe(), examples.probe()], {"rank": True}, "only load runs can be ranked"),
        (lambda: [sweep("a"), sweep("b", loads=(1, 2))], {"trend": True}, "a trend needs runs of one scenario"),
    ],
)
def test_results_that_do_not_fit_together_are_refused(results, keywords, message):
    with pytest.raises(api.InputError, match=message):
        api.compare(*results(), **keywords)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"gpu_hour_price": 3}, "needs their number"),
        ({"gpus": 0}, "gpus"),
        ({"tag": "fp8"}, "a --tag is not KEY=VALUE"),
        ({"gpus": 1, "gate": "cost_per_million_output_tokens < 2"}, "needs --gpus and --gpu-hour-price"),
        ({"gate": "output_tokens_per_s_per_gpu > 2"}, "needs the number of GPUs"),
    ],
)
def test_a_bad_description_is_refused_before_any_traffic(keywords, message):
    with MockServer("generic") as server:
        with pytest.raises(api.InputError, match=message):
            api.load(server.url, **keywords)
        assert not server.log


def test_a_described_run_ranks_with_its_released_form_and_keeps_its_signature(tmp_path):
    with MockServer("generic") as server:
        described = {"name": "007", "tag": {"app.io/tp": 2, "file": "x"}, "gpus": "0.5", "gpu_hour_price": 3}
        result = api.load(server.url, users=[1, 2], requests=4, output_tokens=4, out=tmp_path, **described)
    assert (result.name, result.tags, result.gpus) == ("007", {"app.io/tp": "2", "file": "x"}, 0.5)
    assert yaml.safe_load((tmp_path / "scenario-used.yaml").read_text())["tags"] == result.tags
    assert not {"007", "0.5", "gpu"} & set(json.dumps(result.workload).replace('"', " ").split())
    assert api.read_result(tmp_path / "requests.jsonl").stages == result.stages
    released = result.model_copy(deep=True)
    for stage in released.stages:
        stage.workload = None
    upgrade(released)
    assert [stage.workload.id for stage in released.stages] == [result.stages[0].workload.id] * 2
    assert all(row["request_id"] and row["sent_at"] > result.started_at for row in api.read_requests(tmp_path))


def test_a_ranking_fits_the_schema():
    ranking = api.compare(*(sweep(None, day=day) for day in range(3)))
    schema = json.loads((RELEASED.parents[2] / "reports" / "result.schema.json").read_text())
    jsonschema.validate(json.loads(api.render(ranking, "json")), schema)


def test_released_results_are_ranked():
    ranking = api.compare(*[RELEASED / "load-result.json"] * 3)
    assert {standing.rank for each in ranking.workloads for standing in each.standings} == {1}


def test_the_command_ranks_three_and_names_two(tmp_path, cli):
    folders = []
    for name, result in {"a": sweep(None), "b": sweep(None, 2, gpus=2), "c": sweep("<b>=1</b>", 1)}.items():
        folders.append(tmp_path / name)
        folders[-1].mkdir()
        (folders[-1] / "result.json").write_text(api.render(result, "json"))
    ranked = cli("compare", *folders, "--out", tmp_path / "ranking")
    assert (ranked.code, ranked.out[:9]) == (0, "Choose a:")
    assert "<b>=1" not in (tmp_path / "ranking" / "report.html").read_text()
    assert cli("report", tmp_path / "ranking").out.startswith("Choose a:")
    assert cli("compare", tmp_path / "ranking", *folders).code == 2
    for name in ("terminal", "markdown", "html"):
        compared = cli("compare", *folders[:2], "--format", name)
        assert compared.code == 1
        assert "with the baseline a (2026-01-01" in " ".join(compared.out.split())


def test_a_trend_says_since_when_a_figure_has_been_worse():
    gaps = {3: 20, 0: 10, 4: 20, 1: 10, 2: 20}
    ranking = api.compare(*(sweep("nightly", gap_ms=gap, day=day) for day, gap in gaps.items()))
    assert (ranking.basis, ranking.workloads) == (None, [])
    assert next(each for each in ranking.trend.series if each.metric == "tpot.p50").values == [10, 10, 20, 20, 20]
    assert {shift.since for shift in ranking.trend.shifts} == {ranking.runs[2].name}
    assert "got worse: tpot.p50 at 1 users has been higher since nightly #5 of 2026-01-03" in ranking.summary
    assert all(api.render(ranking, name) for name in ("html", "markdown", "csv"))


def test_steady_runs_show_no_trend_and_unnamed_ones_are_ranked_too():
    ranking = api.compare(*(sweep(None, jitter=0.1, seed=day, day=day) for day in range(3)))
    assert ranking.summary.startswith("It is a tie")
    assert ranking.remarks[-1].endswith("shows no change beyond noise from the first.")


def test_probes_show_when_a_finding_began():
    results = [examples.probe(), examples.probe(examples.finding()), examples.probe(examples.finding())]
    ranking = api.compare(*results)
    assert ranking.trend.series[0].values == [0, 1, 1]
    assert [(shift.metric, shift.since) for shift in ranking.trend.shifts] == [
        (examples.finding().check, ranking.runs[1].name)
    ]


def test_a_winner_whose_content_went_unchecked_is_named():
    fast = sweep("int4", 8)
    for stage in fast.stages:
        stage.canaries = None
    ranking = api.compare(sweep("bf16"), fast, rank=True)
    assert "But the content of int4 went unchecked" in ranking.summary
    assert "unchecked-content" in runs.codes(ranking.warnings)
