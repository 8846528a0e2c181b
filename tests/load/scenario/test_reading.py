import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from infercheck.errors import InputError
from infercheck.inputs.schema import schema_for_editors
from infercheck.load.scenario import Scenario, read_scenario, scenario_from_written

ROOT = Path(__file__).parents[3]
EXAMPLES = sorted((ROOT / "scenarios").glob("*.yaml"))
TARGET, STAGES = "target: localhost:1\n", "stages: [{users: 1, requests: 1}]\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **overrides):
        (tmp_path / "s.yaml").write_text(text)
        return read_scenario(tmp_path / "s.yaml", overrides)

    return read


@pytest.fixture(scope="module")
def editor():
    return jsonschema.Draft202012Validator(schema_for_editors(Scenario))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_each_example_loads_for_a_user_a_worker_and_an_editor(path, editor):
    loaded = read_scenario(path)
    copy = scenario_from_written(json.loads(json.dumps(loaded.written)), loaded.folder)
    assert copy.model_dump() == loaded.value.model_dump()
    editor.validate(yaml.safe_load(path.read_text()))
    assert f"`{path.name}`" in (ROOT / "docs/load.md").read_text()


def test_an_editor_takes_short_forms_and_marks_mistakes(editor):
    stage = {"users": "${N}", "duration": 30}
    assert editor.is_valid({"format": 1, "target": {"model": 1.5}, "stages": stage, "gates": "e2e.p50 < 1s"})
    assert not editor.is_valid({"stages": [{"user": 1}]})
    assert not editor.is_valid({"stages": [{"users": 0}]})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STAGES, "target: needs a url"),
        (TARGET, "stages: this key is required"),
        ("target: {url: h, protocol: openai-chta}\n" + STAGES, "Did you mean openai-chat?"),
        (TARGET + "stages: [{user: 1, requests: 1}]", "stages[0].user: unknown key; did you mean users?"),
        (TARGET + "stages: [{users: 1, rate: 2, requests: 1}]", "this one has users and rate"),
        (TARGET + "stages: [{concurrency: 1, requests: 1}]", "did you mean users?"),
        (TARGET + "stages: [{users: 1, requests: 1,000}]", "write numbers without commas"),
        (TARGET + STAGES + "workload: {input_tokens: 5}", "did you mean prompt_tokens?"),
        (TARGET + STAGES + "model: m", "model: unknown key here; it belongs under target"),
        ("target: ${URL:h}\n" + STAGES, "write a variable as"),
        (TARGET + "stages: [{rate: 0.001, requests: 9999}]", "limit of 30 days"),
        (TARGET + "stages: [{users: 1}]", "give requests or duration"),
        (TARGET + "stages: [{users: 1, requests: 1, duration: 1s}]", "not both"),
        (TARGET + "stages: [{users: 1000000, requests: 1}]", "stages[0].users: is over the limit of 100,000"),
        (TARGET + "stages: [{users: true, requests: 1}]", "stages[0].users: expected a number"),
        (TARGET + "stages: [{rate: 0, requests: 1}]", "rate: must be at least"),
        (TARGET + "stages: [{rate: 1, duration: 0s}]", "duration: must be more than 0"),
        (TARGET + "stages: [{rate: 99999, duration: 1d}]", "limit of 100,000,000 requests"),
        (TARGET + "stages: [{rate: 1, ramp: 1s, requests: 1}]", "ramp a rate with end_rate"),
        (TARGET + "stages: [{rate: 1, arrivals: poison, requests: 1}]", "did you mean poisson?"),
        (TARGET + "stages: [{search: rate, duration: 1s}]", "search: needs gates"),
        (TARGET + "stages: [{users: 1, requests: 1, warmup: true}]", "nothing would be measured"),
        (TARGET + STAGES + "gates:\n- e2e.p50 < 1s\n- tftt.p95 < 1s", "s.yaml:5: gates[1]: there is no metric"),
        (TARGET + STAGES + "gates: [{rule: e2e.p50 < 1s, abrot: true}]", "abrot: unknown key; did you mean abort?"),
        (TARGET + STAGES + "gates: [attainment > 99%]", "needs limits for each request"),
        (TARGET + STAGES + "gates: [capacity > 4]", "only by a sweep or a search"),
        (TARGET + STAGES + "mix: [{name: chat}]\ngates: [e2e.p50 < 1s for cht]", "did you mean chat?"),
        (TARGET + STAGES + "slo: {ttft: 500}", "needs a unit: 500ms or 500s"),
        (TARGET + STAGES + "workload: {prompt_tokens: 99999999999}", "limit of 10,000,000"),
        (TARGET + STAGES + "workload: {prompt_tokens: {mean: 5}}", "needs stddev"),
        (TARGET + STAGES + "workload: {prompt_tokens: {min: 9, max: 5}}", "min is more than max"),
        (TARGET + STAGES + "workload: {prefix: {tokens: 500}}", "must be under prompt_tokens (128)"),
        (TARGET + STAGES + "workload: {file: s.yaml, prompt_tokens: 5}", "no effect on a file's prompts"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_mistake_is_named(read, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(text)


def test_the_mapping_form_of_a_gate(read):
    scenario = read(TARGET + STAGES + "gates: [{rule: error_rate < 5%, abort: true}]").value
    assert scenario.gates == ["error_rate < 5% abort"]


def test_flags_replace_values_and_leave_warm_ups_alone(read):
    text = "target: ${UNSET_HERE}\nstages:\n- {users: 1, requests: 2, warmup: true}\n- {rate: 5, arrivals: constant}"
    flags = {"url": "h:2", "model": "1.10", "users": "1,4", "duration": "1m", "seed": "7", "rate": None}
    loaded = read(text, **flags, gate=["e2e.p50 < 1s"], **{"workload.stream": "false", "stages.1.think": "2s"})
    assert loaded.written == {
        "target": {"url": "h:2", "model": "1.10"},
        "stages": [{"users": 1, "requests": 2, "warmup": True}, {"users": [1, 4], "duration": "1m", "think": "2s"}],
        "seed": 7,
        "gates": ["e2e.p50 < 1s"],
        "workload": {"stream": False},
    }


def test_a_bad_flag_is_not_blamed_on_a_line_of_the_file(read):
    with pytest.raises(InputError, match=r"^command line: stages\[0\].users: must be at least 1"):
        read(TARGET + STAGES, users="0")


def test_a_flag_that_no_entry_would_inherit_is_refused(read):
    with pytest.raises(InputError, match="--url would have no effect"):
        read(STAGES + "mix: [{target: a}, {target: {url: b}}]", url="c")
    assert [part.target.url for part in read(STAGES + "mix: [{target: a}, {}]", url="c").value.parts] == ["a", "c"]


def test_a_mix_inherits_but_keeps_the_key_from_other_servers(read):
    text = "target: {url: a, model: m, api_key: key-of-a}\nworkload: {output_tokens: 5}\n" + STAGES
    mix = "mix: [{weight: 3, target: {model: n}}, {target: b, workload: {prompt_tokens: 9}}]"
    first, second = read(text + mix).value.parts
    assert (first.share, first.target.url, first.target.model, first.target.api_key) == (0.75, "a", "n", "key-of-a")
    assert (second.target.model, second.target.endpoint().api_key) == (None, None)
    assert (second.workload.prompt_length.highest, second.workload.output_length.highest) == (9, 5)


@pytest.mark.parametrize(
    "text",
    [
        "target: {url: h, api_key: KEY}",
        "target: {url: h, api_key: '${UNSET_HERE:-KEY}'}",
        "target: {url: h, headers: {X-Api-Key: KEY, Authorization: Bearer KEY}}",
        "target: https://me:KEY@h/v1",
        "target: https://h/v1?version=2&api-key=KEY",
        "target: ${UNSET_HERE:-https://me:KEY@h}",
        "target: https://me:${UNSET_HERE:-KEY}@h",
        "target: https://me:KEY@${UNSET_HERE:-h}",
        "target: ${UNSET_HERE:-https://me:KEY@h}/v1",
        "target: ${UNSET_HERE:-https://h?key=KEY}",
        "mix: [{target: 'me:KEY@h'}]",
        "target: h\nmetrics: [http://me:KEY@h/metrics]",
        "target: h\nworkload: {extra: {api_key: KEY}}",
    ],
)
def test_a_literal_credential_is_used_but_never_saved(read, text, monkeypatch):
    loaded = read(STAGES + text.replace("KEY", "sk-81f0c2d9e4"))
    assert "81f0c2" in str(loaded.value.model_dump())
    assert "81f0c2" not in json.dumps(loaded.written)
    if "?" in text:
        monkeypatch.setenv("UNSET_HERE", "https://h?key=own")
        monkeypatch.setenv("INFERCHECK_SECRET_API_KEY", "own")
    monkeypatch.setenv("INFERCHECK_SECRET_API_KEY", "its-own")
    on_a_worker = scenario_from_written(loaded.written, loaded.folder).parts[0].target.endpoint()
    assert on_a_worker.address[0] == "h"
    assert "redacted" not in on_a_worker.query


def test_variables_are_saved_unexpanded_and_mean_the_same_to_a_worker(read, monkeypatch):
    monkeypatch.setenv("K", "sk-81f0c2d9e4")
    monkeypatch.setenv("T", "0.5")
    loaded = read(STAGES + "target: {url: h, api_key: ${K}}\nworkload: {extra: {temperature: ${T}, eos_token: x}}")
    assert loaded.written["target"]["api_key"] == "${K}"
    copy = scenario_from_written(loaded.written, loaded.folder)
    assert (copy.target.api_key, copy.workload.extra) == ("sk-81f0c2d9e4", {"temperature": 0.5, "eos_token": "x"})


@pytest.mark.parametrize(("setting", "urls"), [("", None), ("metrics: off", []), ("metrics: g:9400/m", ["g:9400/m"])])
def test_metrics_urls(read, setting, urls):
    assert read(TARGET + STAGES + setting).value.metrics == urls


@pytest.mark.parametrize("load", ["users: [4, 64]", "search: users, start: 64"])
def test_a_step_with_more_users_than_requests_is_refused(read, load):
    with pytest.raises(InputError, match="requests: must be at least 64"):
        read(TARGET + f"stages: [{{{load}, requests: 8}}]\ngates: [e2e.p50 < 1s]")


@pytest.mark.parametrize(
    "text",
    re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/load.md").read_text(), re.DOTALL),
    ids=lambda text: text[23:45],
)
def test_the_manuals_scenarios_load(read, text, tmp_path):
    (tmp_path / "data").symlink_to(ROOT / "scenarios/data")
    assert read(text).value.target.url == "localhost:8000"


def test_running_out_of_memory_on_a_dataset_names_the_file(tmp_path, monkeypatch):
    def exhausted(_):
        raise MemoryError

    monkeypatch.setattr("infercheck.inputs.traffic.reader.Traffic.held", exhausted)
    (tmp_path / "big.txt").write_text("a prompt")
    with pytest.raises(InputError, match=r"out of memory while reading .*big\.txt"):
        read_scenario(
            {"target": "h:1", "workload": {"file": str(tmp_path / "big.txt")}, "stages": {"users": 1, "requests": 1}}
        )
