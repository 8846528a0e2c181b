import json

import pytest

from infercheck import api
from infercheck.errors import InputError
from infercheck.reports.markdown import render_markdown
from tests.inputs import made_up_logs as logs
from tests.inputs.made_up_logs import KEY, TRAFFIC, lines
from tests.mock import MockServer, error, on

PLAIN = {"canaries": False, "metrics": False}


def run(tmp_path, flag, rows, flavour="vllm", faults=(), **keywords):
    """The result, the lines of its requests, and the bodies that the server got in the stage."""
    (tmp_path / "log.jsonl").write_text(lines(rows))
    with MockServer(flavour, faults=faults) as server:
        result = api.load(server.url, **{flag: tmp_path / "log.jsonl"}, set=PLAIN, out=tmp_path / "out", **keywords)
    records = [json.loads(line) for line in (tmp_path / "out/requests.jsonl").read_text().splitlines()]
    records = sorted((each for each in records if "outcome" in each), key=lambda each: each["number"])
    assert not any(KEY in str(each.raw) + str(each.headers) + each.path for each in server.log)
    return result, records, [each.json for each in server.log if each.method == "POST"][-len(records) - 1 : -1]


def test_a_log_is_replayed_whole_and_on_time_across_workers(tmp_path):
    rows = [logs.litellm(each) for each in TRAFFIC[::-1]]
    result, records, bodies = run(tmp_path, "replay", [*rows, rows[0] | {"status": "failure"}], speed=2, workers=2)
    assert [(each["scheduled_s"], each.get("worker", 0), each["row"]) for each in records] == [
        (0, 0, "line 3"),
        (0.125, 1, "line 2"),
        (0.25, 0, "line 1"),
    ]
    ours = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
    assert sorted(bodies, key=lambda body: body["max_tokens"]) == [
        ours | TRAFFIC[2].body | {"max_tokens": 4},
        ours | TRAFFIC[0].body | {"max_tokens": 6, "ignore_eos": True},
        ours | TRAFFIC[1].body | {"max_tokens": 9, "ignore_eos": True},
    ]
    assert (result.stages[0].logged["ttft_ms"].p50, result.stages[0].logged["e2e_ms"].p95) == (125, 500)
    summary = render_markdown(result)
    assert (
        "p50 then" in summary and f"vllm {result.targets[0].version}" in summary and "1 of 4 rows had failed" in summary
    )
    assert not any("Skerry" in file.read_text() for file in (tmp_path / "out").iterdir())


def test_without_text_the_turns_of_a_session_share_their_prefix(tmp_path):
    _, records, bodies = run(
        tmp_path, "replay", [logs.litellm_spend(each, with_text=False) for each in TRAFFIC], speed=9
    )
    assert [(each["prompt_tokens"], each["output_tokens"]) for each in records] == [(30, 6), (50, 9), (20, 4)]
    other, first, second = sorted((body["messages"][0]["content"] for body in bodies), key=len)
    assert second.startswith(first) and not first.startswith(other[:20])


def test_input_is_the_workload_and_a_failure_names_its_row(tmp_path):
    @on("/chat/completions")
    def fails_on_tools(request, answer):
        return error(request, 500) if "tools" in request.json else answer(request)

    rows, columns = map(logs.home_made, TRAFFIC), logs.HOME_MADE_COLUMNS
    result, records, bodies = run(tmp_path, "input", rows, faults=[fails_on_tools], column=columns, users=1, requests=3)
    assert [body["messages"] for body in bodies] == [each.messages for each in TRAFFIC]
    assert (result.verdict, [each["row"] for each in records if each["outcome"] != "ok"]) == ("fail", ["line 3"])


def test_one_body_chooses_its_protocol_and_is_no_sample(tmp_path):
    body = {"model": "other", "prompt": "Once upon a tide", "temperature": 0.5, "max_tokens": 3}
    result, _, bodies = run(tmp_path, "input", [body], users=1, requests=1)
    assert result.targets[0].protocol == "openai-completions" and not result.warnings
    assert bodies == [body | {"model": "m", "stream": True, "stream_options": {"include_usage": True}}]


def test_chat_requests_are_rewritten_for_another_protocol(tmp_path):
    result, _, bodies = run(
        tmp_path, "input", [TRAFFIC[0].body] * 2, protocol="anthropic-messages", users=1, requests=1
    )
    assert (bodies[0]["system"], bodies[0]["temperature"]) == ("You sell tickets.", 0.25)
    assert any("rewritten for anthropic-messages" in warning.message for warning in result.warnings)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"speed": 2}, "--speed needs --replay"),
        ({"column": "time=ts"}, "--column needs --input or --replay"),
        ({"column": "tme=ts"}, "Did you mean time"),
        ({"column": "time=a[["}, "not a JMESPath expression"),
    ],
)
def test_flags_that_cannot_work_are_refused(keywords, cause):
    with pytest.raises(InputError, match=cause):
        api.load("localhost:1", **keywords)
