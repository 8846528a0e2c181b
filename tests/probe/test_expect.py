import json
from pathlib import Path

import pytest

from tests.mock import MockGrpcServer, MockServer, error, on

SUITE = Path(__file__).parents[2] / "scenarios" / "probe" / "runtime-suite.yaml"
FRANCE = 'protocol: openai-chat, input: "Capital of France?"'


@pytest.fixture
def probe(cli, tmp_path):
    def run(server, *entries):
        (config := tmp_path / "probe.yaml").write_text("expect:\n" + "".join(f"  - {{{entry}}}\n" for entry in entries))
        protocol = entries[0].split(",")[0].removeprefix("protocol: ")
        outcome = cli("probe", server.url, "--config", config, "--only", "expect", "--protocol", protocol, "--json")
        outcome.result = json.loads(outcome.out or "{}")
        outcome.findings = [each for target in outcome.result.get("targets", ()) for each in target["findings"]]
        return outcome

    return run


@pytest.mark.parametrize(
    ("flavour", "entry", "code"),
    [
        ("vllm", f"{FRANCE}, contains: Paris", 0),
        ("vllm", f"{FRANCE}, contains: Paris, stream: true", 0),
        ("vllm", f"{FRANCE}, contains: Rome, stream: true", 1),
        ("vllm", f"{FRANCE}, regex: 'P.ris'", 0),
        ("vllm", f"{FRANCE}, regex: '^Rome'", 1),
        ("vllm", "protocol: openai-chat, input: 'repeat: I am $model_name', equals: I am m, stream: true", 0),
        ("vllm", "protocol: openai-chat, input: 'repeat: I am m too', equals: I am $model_name", 1),
        ("vllm", "protocol: openai-chat, input: {messages: [{role: user, content: 'repeat: hi'}]}, equals: hi", 0),
        ("vllm", f"{FRANCE}, json: {{model: $model_name, choices: [{{finish_reason: stop}}]}}", 0),
        ("triton", "protocol: kserve-v2, model: sum, input: [[1, 2, 3, 4]], json: {outputs: [{data: [10]}]}", 0),
        ("triton", "protocol: kserve-v2, model: sum, input: [[1, 2, 3, 4]], json: {outputs: [{data: [10.1]}]}", 1),
        ("kserve", "protocol: kserve-v1, input: [[1, 2, 3, 4]], json: {predictions: [10.1]}, tolerance: 0.2", 0),
        ("kserve", "protocol: kserve-v1, model: m, input: [[1]]", 1),
        ("ollama", "protocol: ollama-chat, model: cold, input: 'Capital of France?', contains: Paris", 0),
        ("generic", "protocol: anthropic-messages, input: Hello", 1),
        ("vllm", f"{FRANCE}, refuses: no-key", 1),
    ],
)
def test_an_answer_is_held_against_the_expectation(probe, flavour, entry, code):
    with MockServer(flavour) as server:
        outcome = probe(server, entry)
    assert (outcome.code, len(outcome.findings)) == (code, code)


def test_an_input_file_is_found_beside_the_config(probe, tmp_path):
    (tmp_path / "row.json").write_text('{"instances": [[1, 1, 1, 1]]}')
    entry = """protocol: kserve-v2, model: sum, input_file: row.json, regex: '"model_name": ?"$model_name'"""
    with MockServer("kserve") as server:
        assert probe(server, entry).code == 0


def test_every_failure_among_parallel_repeats_is_gathered(probe):
    numbers = iter(range(100))

    @on()
    def fails_every_third(request, answer):
        return error(request, 500) if b"France" in request.raw and next(numbers) % 3 == 0 else answer(request)

    with MockServer(faults=[fails_every_third], ttft=0.05) as server:
        (finding,) = probe(server, f"{FRANCE}, contains: Paris, repeat: 9, parallel: true").findings
        assert server.engine.peak_running > 1
    assert len(finding["cases"]) == 3


def test_parallel_repeats_that_are_shed_as_overload_get_their_turn(probe):
    with MockServer(slots=1, queue=0, ttft=0.05) as server:
        outcome = probe(server, f"{FRANCE}, contains: Paris, repeat: 8, parallel: true")
    assert (outcome.code, outcome.findings) == (0, [])
    assert sum(b"France" in request.raw and request.status == 200 for request in server.log) == 8


def test_an_empty_key_to_refuse_is_not_read_as_an_expected_answer(probe):
    with MockServer() as server:
        assert (probe(server, f"{FRANCE}, refuses: ''").code, server.log) == (2, [])


def test_an_expectation_for_an_absent_model_does_not_pass(probe):
    with MockServer() as server:
        outcome = probe(server, f"{FRANCE}, model: gone")
    assert (outcome.code, outcome.result["problems"][0]["code"]) == (1, "expectation-unmet")


def test_faults_in_the_config_are_all_named_before_any_traffic(probe):
    with MockServer() as server:
        outcome = probe(server, f"{FRANCE}, contain: Paris", "protocol: openai-cht, input: a", f"{FRANCE}, regex: '('")
    assert (outcome.code, server.log) == (2, [])
    for expected in ("probe.yaml:2", "contains", "probe.yaml:3", "openai-chat", "probe.yaml:4", "regular expression"):
        assert expected in outcome.err


def test_the_example_suite_passes_on_the_runtimes_it_describes(cli, monkeypatch):
    keys = {"api_key": "owner-key", "forbidden_key": "viewer-key"}
    with (
        MockServer("caikit", **keys) as rest,
        MockGrpcServer("caikit", **keys) as grpc,
        MockServer("triton", **keys) as v2,
    ):
        variables = {"CAIKIT_URL": rest.url, "CAIKIT_GRPC_URL": grpc.url, "TENSOR_URL": v2.url}
        for name, value in (variables | {"INFERCHECK_API_KEY": "owner-key", "VIEWER_TOKEN": "viewer-key"}).items():
            monkeypatch.setenv(name, value)
        outcome = cli("probe", "--config", SUITE, "--only", "expect,auth")
    assert outcome.code == 0, outcome.out
    assert sum(b"France" in request.raw for request in rest.log) == 9
