"""What fails an ordinary reply under load, and what must not."""

import json

import pytest

from infercheck.errors import InputError
from infercheck.load.content.canary import Habits
from infercheck.load.content.reply_checks import check_reply
from infercheck.load.content.samples import prompt_text, reply_text
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.load.workload.call import Call
from infercheck.protocols.core.conversation import ToolCall
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.reply import Finish, Reply
from infercheck.protocols.registry import protocols_named
from tests.inputs.reading import read_dataset

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
STRUCTURED = {"response_format": {"type": "json_schema", "json_schema": {"name": "c", "schema": SCHEMA}}}
ANY_JSON = {"response_format": {"type": "json_object"}}
TOOLS = {"tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]}
FORCED = TOOLS | {"tool_choice": "required"}


def outcome(body, reply, protocol="openai-chat", expect=None, items=None):
    call = Call(0, 0, protocols_named(protocol)[0], Request("POST", "/", {"max_tokens": 32} | body), items=items)
    call.expected = (WorkloadSettings(expect=expect).expect,) if expect else ()
    check_reply(call, reply, "m", Habits(is_sound=True), own_prompt=False)
    return reply.outcome


def said(text, finish=Finish.STOP, tokens=5):
    return Reply(pieces=[text], finishes={0: finish}, output_tokens=tokens)


def called(arguments, tokens=5, name="weather"):
    return Reply(
        tool_calls={0: ToolCall(name, arguments, "call_1")}, finishes={0: Finish.TOOL_CALL}, output_tokens=tokens
    )


@pytest.mark.parametrize(
    ("body", "reply"),
    [
        ({}, said(" \n")),
        ({}, said("\n" * 32, Finish.LENGTH, 32)),
        (ANY_JSON, said('{"city": ')),
        (ANY_JSON, said("```json\n{}\n```")),
        (STRUCTURED, said('{"city": 3}')),
        ({"guided_json": json.dumps(SCHEMA)}, said("{}")),
        ({"format": SCHEMA}, said("{}")),
        ({"format": "json"}, said("Sure!")),
        ({"text": {"format": {"type": "json_schema", "schema": SCHEMA}}}, said("{}")),
        (TOOLS, called('{"city": "Os')),
        (FORCED, called("{}")),
        (TOOLS, called("")),
        (TOOLS, called("{}", name="functions.weather")),
        (FORCED, said("It is sunny.")),
        (TOOLS, said('<tool_call>{"name": "weather", "arguments": {}}</tool_call>')),
        ({}, Reply(vectors=[[0.1, 0.2], [0.1, float("nan")]])),
        ({}, Reply(scores=[(0, float("inf"))])),
        ({}, Reply(vectors=[[0.1, 0.2], [0.0, 0.0]])),
        ({}, Reply(vectors=[[0.1, 0.2], [0.1]])),
        (TOOLS, called('{"city": "' + "!" * 28, tokens=32)),
        ({"n": 2}, Reply(pieces=["Fine."], other_choices={1: "!" * 32})),
        ({}, Reply(vectors=[[0.1, 0.2], [0.1, 0.2]])),
        ({"ignore_eos": True}, said("!" * 32, Finish.LENGTH, 32)),
        ({}, Reply(reasoning=["Let me see", "!" * 30], finishes={0: Finish.LENGTH})),
    ],
)
def test_what_is_never_right_fails(body, reply):
    assert outcome(body, reply) == "invalid_output"


@pytest.mark.parametrize(
    ("body", "reply"),
    [
        ({"ignore_eos": True}, said("\n" * 32, Finish.LENGTH, 32)),
        ({"ignore_eos": True}, said("the the <|im_end|> " * 9, Finish.LENGTH, 32)),
        ({"max_tokens": 2}, said("\n\n", Finish.LENGTH, 2)),
        (STRUCTURED, said('{"city": "Oslo"}')),
        (STRUCTURED, said('{"city": "Os', Finish.LENGTH, 32)),
        (STRUCTURED | {"stop": ["}"]}, said('{"city": "Oslo"')),
        (STRUCTURED | TOOLS, called('{"city": "Oslo"}')),
        ({"response_format": {"type": "text"}}, said("Sure!")),
        (FORCED, called('{"city": "Os', tokens=32)),
        (TOOLS, called("{}")),
    ],
)
def test_what_a_healthy_server_may_send_passes(body, reply):
    assert outcome(body, reply) == "ok"


@pytest.mark.parametrize(
    ("protocol", "body", "reply", "expected"),
    [
        ("openai-embeddings", {}, Reply(vectors=[[0.1, 0.2]]), "invalid_output"),
        ("rerank", {}, Reply(scores=[(0, 0.5)]), "invalid_output"),
        ("rerank", {"top_n": 1}, Reply(scores=[(0, 0.5)]), "ok"),
    ],
)
def test_each_input_needs_its_output(protocol, body, reply, expected):
    assert outcome(body, reply, protocol, items=2) == expected


@pytest.mark.parametrize(
    ("text", "expected"), [(" Please open the door for me." * 9, "ok"), ("Thanks for watching!", "invalid_output")]
)
def test_the_transcript_of_the_built_in_recording_is_known(text, expected):
    assert outcome({}, said(text), "openai-transcriptions") == expected


def test_expect_is_about_the_answer_and_not_the_reasoning():
    assert outcome({}, said("<think>Paris?</think>Rome"), expect="Paris") == "unexpected"
    assert outcome({}, said("<think>Hm.</think>Paris"), expect={"equals": "Paris"}) == "ok"


def test_a_base_model_may_continue_with_line_breaks():
    assert outcome({}, said("\n" * 32, Finish.LENGTH, 32), "openai-completions") == "ok"


@pytest.mark.parametrize(
    ("expect", "right", "wrong"),
    [
        ("Paris", "It is Paris.", "It is Rome."),
        (42, "42", "41"),
        ({"equals": 42}, " 42\n", "420"),
        ({"regex": "(?i)^yes"}, "Yes.", "No, yes."),
        ({"json": {"n": 1}}, '{"n": 1.0, "more": 2}', '{"n": 1' + "0" * 400 + "}"),
        ({"contains": "$model_name"}, "I: m", "I: x"),
    ],
)
def test_expect(expect, right, wrong):
    assert [outcome({}, said(text), expect=expect) for text in (right, wrong)] == ["ok", "unexpected"]


def test_expect_lets_answers_end_unless_the_scenario_forces_them(tmp_path):
    (tmp_path / "rows.csv").write_text("prompt,Expect,expect_regex,expect JSON\na,Paris,,\nb,,^y,\nc,,,[1]\nd,,,\n")
    first, second, third, last = (entry.expected for entry in read_dataset(tmp_path / "rows.csv"))
    assert (first.contains, second.regex, third.json_value, last) == ("Paris", "^y", [1], None)
    assert not WorkloadSettings(file=tmp_path / "rows.csv").forces_length
    assert not WorkloadSettings(expect="x").forces_length
    assert WorkloadSettings(expect="x", force_length=True).forces_length
    assert WorkloadSettings().forces_length


@pytest.mark.parametrize(
    ("expect", "message"),
    [({"regex": "("}, "not a regular expression"), ({"contain": "x"}, "contains"), ([1], "must be")],
)
def test_a_rows_bad_expect_is_named_by_its_line(tmp_path, expect, message):
    (tmp_path / "rows.jsonl").write_text('{"prompt": "a"}\n' + json.dumps({"prompt": "b", "expect": expect}))
    with pytest.raises(InputError, match=f"rows.jsonl:2: expect.*{message}"):
        read_dataset(tmp_path / "rows.jsonl")


def test_samples_are_short_and_can_be_saved():
    prompt = prompt_text({"messages": [{"role": "user", "content": "start " + "x" * 100_000 + " end"}]})
    assert prompt.startswith("user: start")
    assert prompt.endswith(" end")
    assert len(prompt) < 700
    assert reply_text(said("half an emoji: \ud83e")).encode() == b"half an emoji: ?"
