import itertools
import json
import random
import subprocess

import pytest

from infercheck import api
from infercheck.errors import InputError
from infercheck.probe.own.neutral import Neutral
from infercheck.reports.markdown import render_markdown
from tests.inputs import made_up_logs as logs
from tests.inputs.made_up_logs import FERRY, KEY, TRAFFIC, Asked, lines, says
from tests.mock import MockServer, edit_events, error, on

SECRETS = ("Skerry", "8812", "next_ferry", "quay", KEY)
DEPOT = {"type": "object", "properties": {"quay": {"type": "string"}, "size": {"anyOf": [{"type": "integer"}]}}}
BODY = {
    "model": "theirs",
    "messages": [
        says("system", "You sell tickets."),
        says("user", "Hello."),
        says("assistant", "Yes?"),
        says("user", "Two to Skerry, order 8812."),
    ],
    "tools": [FERRY, {"type": "function", "function": {"name": "depot", "parameters": DEPOT}}],
    **{"temperature": 0.3, "max_tokens": 300, "stop": ["##"], "seed": 4, "user": "customer 8812"},
}


def failing(when, status=500):
    @on("/chat/completions")
    def fails(request, answer):
        return (
            error(request, status, f"it broke on {request.json['messages'][-1]}")
            if when(request.json)
            else answer(request)
        )

    return fails


def said(body):
    return json.dumps(body.get("messages"), ensure_ascii=False)


def probe(tmp_path, server, rows, **keywords):
    (tmp_path / "own.jsonl").write_text(lines(rows))
    keywords = {"only": "input,response,hidden", "level": "gentle", "protocol": "openai-chat"} | keywords
    result = api.probe(server.url, input=tmp_path / "own.jsonl", out=tmp_path / "out", **keywords)
    saved = "".join(file.read_text() for file in (tmp_path / "out").iterdir() if file.is_file())
    assert [each for each in SECRETS if each in saved] == []
    return result


def rerun(server, finding):
    subprocess.run(["bash", "-c", finding.curl], check=True, capture_output=True)
    return server.log[-1]


@pytest.mark.parametrize("flavour", ["vllm", "ollama"])
def test_a_correct_server_passes_and_gets_each_request_both_ways(tmp_path, flavour):
    with MockServer(flavour) as server:
        result = probe(tmp_path, server, map(logs.har, TRAFFIC), model="m")
    assert (result.verdict, result.targets[0].findings) == ("pass", [])
    for each in TRAFFIC:
        sent = [request.json for request in server.log if request.json.items() >= each.body.items()]
        assert {bool(body.get("stream")) for body in sent} == {True, False}


@pytest.mark.parametrize(
    ("when", "needs"),
    [
        (lambda body: "seed" in body and "user" in body, ["seed", "user"]),
        (lambda body: body.get("stream") and "seed" in body, ["seed", "stream"]),
        (
            lambda body: "anyOf" in str(body.get("tools")) and "system" in said(body),
            ["a system message", "anyOf", "tools"],
        ),
        (lambda body: body.get("max_tokens", 0) == 300, ["a long answer"]),
    ],
)
def test_a_failure_is_shrunk_to_what_it_needs_in_our_own_words(tmp_path, when, needs):
    with MockServer("vllm", faults=[failing(when)]) as server:
        (finding,) = probe(tmp_path, server, [BODY, BODY | {"top_p": 0.9}]).targets[0].findings
        again = rerun(server, finding)
    assert (finding.check, finding.severity, sorted(finding.needs)) == ("input.failed", "error", needs)
    assert sorted(finding.rows) == ["line 1 of own.jsonl", "line 2 of own.jsonl"]
    assert again.status == 500 and "stop" not in again.json and "own.jsonl" not in finding.curl


@pytest.mark.parametrize(
    ("text", "when", "need"),
    [
        ("Skerry " * 400, lambda body: len(said(body)) > 2000, "a long text"),
        (
            "To Skerry, s'il vous pla\u00eet \N{SAILBOAT}!",
            lambda body: "\N{SAILBOAT}" in said(body),
            "the character U+26F5",
        ),
    ],
    ids=["length", "character"],
)
def test_neutral_text_keeps_the_length_or_the_character_that_fails(tmp_path, text, when, need):
    with MockServer("vllm", faults=[failing(when)]) as server:
        (finding,) = probe(tmp_path, server, [{"prompt": text}, {"prompt": "Hello."}]).targets[0].findings
        assert (finding.needs, rerun(server, finding).status) == ([need], 500)


def test_a_failure_that_needs_their_text_gets_a_command_that_reads_their_file(tmp_path):
    rows = [
        logs.home_made(each)
        for each in (TRAFFIC[1], Asked(1, BODY["messages"], settings={"seed": 4, "tools": [FERRY]}))
    ]
    with MockServer("vllm", faults=[failing(lambda body: "Skerry" in said(body))]) as server:
        (finding,) = probe(tmp_path, server, rows, column=logs.HOME_MADE_COLUMNS).targets[0].findings
        again = rerun(server, finding)
    assert (finding.rows, finding.needs, again.status) == (["line 2 of own.jsonl"], ["its own text"], 500)
    assert again.json == {"model": "m", "messages": BODY["messages"][-1:], "max_tokens": 9}


@pytest.mark.parametrize(("row", "severity"), [(TRAFFIC[0].body, "warning"), (logs.litellm(TRAFFIC[0]), "error")])
def test_a_refusal_is_an_error_only_if_the_log_shows_an_answer(tmp_path, row, severity):
    with MockServer("vllm", faults=[failing(lambda body: "system" in said(body), 400)]) as server:
        (finding,) = probe(tmp_path, server, [row]).targets[0].findings
    assert (finding.check, finding.severity, finding.needs) == ("input.refused", severity, ["a system message"])


def test_a_stream_that_loses_text_differs(tmp_path):
    @on("/chat/completions")
    def loses(request, answer):
        numbers = itertools.count()
        is_hit = "system" in said(request.json)
        return edit_events(answer(request), lambda event: [] if is_hit and next(numbers) == 2 else None)

    with MockServer("vllm", faults=[loses]) as server:
        (finding,) = probe(tmp_path, server, [TRAFFIC[0].body], only="input").targets[0].findings
    assert (finding.check, finding.needs) == (
        "input.differs",
        ["a system message"],
    ) and "lost parts" in finding.observed


def test_each_tool_gets_a_forced_call(tmp_path):
    fault = failing(lambda body: "tool_choice" in body and "anyOf" in str(body.get("tools")))
    with MockServer("vllm", faults=[fault]) as server:
        (finding,) = probe(tmp_path, server, [BODY]).targets[0].findings
    assert (finding.check, finding.rows) == ("input.tool-schema", ["a call of tool 2 in line 1 of own.jsonl"])
    assert {"anyOf", "tool_choice"} <= set(finding.needs)


def test_neutral_text_keeps_a_schemas_references_and_none_of_its_words():
    schema = {
        "$defs": {"Skerry": {"enum": ["quay", 8812], "default": {"quay": 8812}, "description": "Skerry"}},
        "properties": {"quay": {"$ref": "#/$defs/Skerry"}, "type": {"const": "Skerry", "pattern": "8812"}},
        "required": ["quay"],
    }
    neutral = Neutral().of(
        BODY | {"response_format": {"schema": schema}, "metadata": {"quay": "8812"}, "prompt": [8812]}
    )
    assert [each for each in SECRETS if each in json.dumps(neutral)] == []
    schema = neutral["response_format"]["schema"]
    assert schema["properties"][schema["required"][0]]["$ref"] == f"#/$defs/{next(iter(schema['$defs']))}"


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([logs.litellm_spend(TRAFFIC[0], with_text=False)], "not their text"),
        ([{"instances": [[1]]}], "not in a known layout"),
    ],
)
def test_a_file_with_nothing_to_send_is_refused(tmp_path, rows, cause):
    with MockServer("vllm") as server, pytest.raises(InputError, match=cause):
        probe(tmp_path, server, rows)


PROMPTS = [{"prompt": f"Tell me of {'Skerry' if number < 3 else 'Holm'} number {number}."} for number in range(12)]


def refusing(when):
    @on("/chat/completions")
    def refuses(request, answer):
        if when(request.json):
            request.json["messages"] = [says("user", "Repeat: I cannot help with that.")]
        return answer(request)

    return refuses


def test_drift_names_the_rows_that_changed_and_both_engines(tmp_path):
    with MockServer("sglang") as old, MockServer("vllm", faults=[refusing(lambda body: "Skerry" in said(body))]) as new:
        same = probe(tmp_path, old, PROMPTS, only="drift", level="standard")
        assert probe(tmp_path, old, PROMPTS[::-1], only="drift.reference", reference=same).targets[0].findings == []
        live, saved = (
            probe(tmp_path, new, PROMPTS, only="drift.reference", reference=each) for each in (old.url, same)
        )
        later = probe(tmp_path, new, PROMPTS, only="drift", level="standard", baseline=same)
        assert b"Skerry" in rerun(new, later.targets[0].findings[0]).raw
    for result, severity in ((live, "error"), (saved, "error"), (later, "warning")):
        (finding,) = result.targets[0].findings
        changed = [f"line {number} of own.jsonl gets a refusal instead of text" for number in (1, 2, 3)]
        assert (finding.severity, sorted(finding.rows)) == (severity, changed)
        summary = render_markdown(result)
        assert "line 2 of `own.jsonl` gets a refusal" in summary
        assert changed[1] in api.render(result, "html")
        assert all(f"{each.server} {each.server_version}" in summary for each in (same.targets[0], result.targets[0]))


def test_a_reference_that_lacks_some_of_the_requests_gives_no_pass(tmp_path):
    with MockServer("vllm") as server:
        old = probe(tmp_path, server, PROMPTS[2:4], only="drift", level="standard")
        result = probe(tmp_path, server, PROMPTS[:4], only="drift.reference", reference=old)
    assert result.verdict == "invalid"
    assert "no answer to 2 of the requests" in result.problems[0].message


def test_a_finding_is_fixed_only_by_a_run_that_sent_its_request(tmp_path):
    with MockServer("vllm", faults=[failing(lambda body: "seed" in body)]) as faulty, MockServer("vllm") as mended:
        first = probe(tmp_path, faulty, [BODY])
        other_file = probe(tmp_path, faulty, PROMPTS[:1], baseline=first).targets[0]
        same_file = probe(tmp_path, mended, [BODY], baseline=first).targets[0]
    assert (other_file.fixed, [each.check for each in same_file.fixed]) == ([], ["input.failed"])
    assert any("names the model 'theirs', but its requests were sent to 'm'" in note for note in same_file.notes)


def test_answers_that_change_between_repeats_are_no_drift(tmp_path):
    chance = random.Random(1)
    moody = refusing(lambda body: "number" in said(body) and chance.random() < 0.5)
    with MockServer("vllm", faults=[moody]) as server:
        assert probe(tmp_path, server, PROMPTS, only="drift.reference", reference=server.url).targets[0].findings == []
