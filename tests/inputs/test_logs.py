import csv
import io
import json
import pickle
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infercheck.errors import InputError
from infercheck.inputs import json_file
from infercheck.inputs.traffic.bodies import from_parts
from infercheck.inputs.traffic.reader import Traffic
from infercheck.inputs.traffic.samples import sample_in
from infercheck.inputs.traffic.selection import varied_sample
from infercheck.inputs.traffic.timeline import Timeline
from tests.inputs import made_up_logs as logs
from tests.inputs.made_up_logs import FERRY, KEY, TRAFFIC, Asked, lines, says

QUICK = settings(max_examples=40, derandomize=True, deadline=None, database=None)
LAYOUTS = [
    *(logs.litellm, logs.litellm_spend, logs.langfuse, logs.langfuse_blob),
    *(logs.otlp, logs.openllmetry, logs.har, logs.home_made),
]


def table(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()} for row in rows)
    return text.getvalue()


CONTAINERS = {
    "a.jsonl": lines,
    "a.json": json.dumps,
    "page.json": lambda rows: json.dumps({"data": rows, "meta": {"page": 1}}, indent=1),
    "printed.txt": lambda rows: "\n".join(json.dumps(row, indent=4) for row in rows),
    "batches.log": lambda rows: lines([rows[:1], rows[1:]] if rows[1:] else rows),
    "a.csv": table,
}


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")

    def write(name, text):
        (folder / name).write_bytes(text.encode())
        return folder / name

    return write


def as_read(path, layout):
    timeline = Timeline(path, logs.HOME_MADE_COLUMNS if layout is logs.home_made else None)
    return [
        (e.at_s, {k: v for k, v in e.body.items() if k != "model"}, e.prompt_tokens, e.output_tokens) for e in timeline
    ]


def as_asked(traffic):
    return [(each.at_s - traffic[0].at_s, each.body, each.prompt_tokens, each.output_tokens) for each in traffic]


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.__name__)
def test_every_layout_in_every_container_gives_the_same_requests(write, layout, name):
    rows = [layout(TRAFFIC[index]) for index in (1, 2, 0)]
    if (layout, name) == (logs.otlp, "a.csv"):
        rows = [row["resourceSpans"][0]["scopeSpans"][0]["spans"][0] for row in rows]
    assert as_read(write(name, CONTAINERS[name](rows)), layout) == as_asked(TRAFFIC)


MESSAGES = st.lists(st.builds(says, st.sampled_from(["system", "user", "assistant"]), st.text(min_size=1)), max_size=3)
REQUESTS = st.builds(
    lambda eighths, before, question, *rest: Asked(eighths / 8, [*before, says("user", question)], *rest),
    st.integers(0, 10**6),
    MESSAGES,
    st.text(min_size=1),
    st.integers(1, 10**6),
    st.integers(1, 10**4),
    st.fixed_dictionaries(
        {}, optional={"temperature": st.just(0.5), "seed": st.integers(0, 99), "tools": st.just([FERRY])}
    ),
)


@QUICK
@given(st.lists(REQUESTS, min_size=1, max_size=5), st.sampled_from(LAYOUTS), st.sampled_from(list(CONTAINERS)[:-1]))
def test_any_traffic_in_any_order_is_read_back_in_order_of_time(write, traffic, layout, name):
    path = write(name, CONTAINERS[name]([layout(each) for each in traffic]))
    assert as_read(path, layout) == as_asked(sorted(traffic, key=lambda each: each.at_s))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["role", "type", "a"]), inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(QUICK, max_examples=150)
@given(st.sampled_from(LAYOUTS), st.data())
def test_a_wrong_value_anywhere_in_a_row_is_read_or_refused(write, layout, data):
    row = node = json.loads(json.dumps(layout(TRAFFIC[2])))
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 4))):
            break
        node = node[key]
    node[key] = data.draw(JSON)
    path = write("a.jsonl", lines([layout(TRAFFIC[0]), row]))
    try:
        entries = list(Timeline(path, logs.HOME_MADE_COLUMNS if layout is logs.home_made else None))
    except InputError as error:
        assert str(path) in error.message
    else:
        assert any(entry.body and entry.body["messages"] == TRAFFIC[0].messages for entry in entries)


@QUICK
@given(st.lists(st.dictionaries(st.text(max_size=9), JSON), max_size=6), st.integers(1, 40), st.sampled_from([None, 1]))
def test_an_array_is_streamed_whatever_its_windows_cut(write, rows, window, indent):
    rows = [{"n": 0} | row for row in rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_file, "_WINDOW", window)
        assert [value for _, value in json_file.json_values(write("a", json.dumps(rows, indent=indent)))] == rows


def test_rows_of_other_kinds_are_counted(write):
    row = logs.litellm(TRAFFIC[0])
    others = [{"status": "failure"}, {"cache_hit": True}, {"call_type": "aimage_generation"}]
    rows = [row, *(row | other for other in others), {"message": "started"}]
    timeline = Timeline(write("a.jsonl", lines(rows)))
    assert [(entry.ttft_ms, entry.e2e_ms, entry.model, entry.session) for entry in timeline] == [(125, 500, "m", "s")]
    assert timeline.contents.told() == (
        "1 of 5 rows had failed when they were logged; 1 of 5 rows were answered from LiteLLM's cache; "
        "2 of 5 rows are not requests to a model"
    )
    assert [entry.failed for entry in Traffic(write("a.jsonl", lines(rows)), keeps_failed=True)] == [False, True]


@pytest.mark.parametrize("written", ["1200.5", '"1,200.5"', '"1200,5"', "1200.5 ms"])
def test_a_latency_is_read_as_a_spreadsheet_writes_it(write, written):
    (entry,) = Timeline(write("a.csv", f"ts,question,latency_ms\n0,Why?,{written}"), {"time": "ts"})
    assert (entry.turns[0].prompt, entry.e2e_ms) == ("Why?", 1200.5)


def test_an_agents_span_is_not_a_second_request(write):
    call = logs.openllmetry(TRAFFIC[0])
    agent = call | {"attributes": call["attributes"] | {"gen_ai.operation.name": "invoke_agent"}}
    plain = call | {"attributes": {"http.method": "GET"}}
    assert len(Timeline(write("a.jsonl", lines([plain, agent, call])))) == 1


@pytest.mark.parametrize("content", ["redacted-by-litellm", "It began... (litellm_truncated skipped 900 chars)"])
def test_text_that_the_logger_cut_is_not_sent(write, content):
    (entry,) = Timeline(write("a.jsonl", lines([logs.litellm(Asked(0, [says("user", content)]))])))
    assert (entry.body, entry.prompt_tokens) == (None, 30)


CALL = {"id": "c1", "type": "function", "function": {"name": "next_ferry", "arguments": '{"quay": "North"}'}}
TOOL_LOOP = [
    says("system", "Be brief."),
    says("user", "When?"),
    says("assistant", None) | {"tool_calls": [CALL]},
    says("tool", "At noon.") | {"tool_call_id": "c1"},
]
QUAY, FUNCTION = {"quay": "North"}, FERRY["function"]


@pytest.mark.parametrize(
    "logged",
    [
        {"messages": TOOL_LOOP, "tools": [FERRY]},
        {
            "system": [{"type": "text", "text": "Be brief."}],
            "messages": [
                says("user", "When?"),
                says("assistant", [{"type": "tool_use", "id": "c1", "name": "next_ferry", "input": QUAY}]),
                says("user", [{"type": "tool_result", "tool_use_id": "c1", "content": "At noon."}]),
            ],
            "tools": [
                {"name": "next_ferry", "description": FUNCTION["description"], "input_schema": FUNCTION["parameters"]}
            ],
        },
        {
            "config": {"system_instruction": "Be brief.", "tools": [{"function_declarations": [FUNCTION]}]},
            "contents": [
                {"role": "user", "parts": [{"text": "When?"}]},
                {"role": "model", "parts": [{"function_call": {"id": "c1", "name": "next_ferry", "args": QUAY}}]},
                {"role": "user", "parts": [{"function_response": {"id": "c1", "response": "At noon."}}]},
            ],
        },
        {
            "instructions": "Be brief.",
            "input": [
                says("user", [{"type": "input_text", "text": "When?"}]),
                {"type": "reasoning", "summary": []},
                {"type": "function_call", "call_id": "c1", **CALL["function"]},
                {"type": "function_call_output", "call_id": "c1", "output": "At noon."},
            ],
            "tools": [{"type": "function", **FUNCTION}],
        },
        [
            {"type": "system", "content": "Be brief."},
            {"type": "human", "content": "When?", "additional_kwargs": {}},
            {"type": "ai", "content": None, "tool_calls": [{"id": "c1", "name": "next_ferry", "args": QUAY}]},
            {"type": "tool", "content": "At noon.", "tool_call_id": "c1"},
            says("tool", FERRY),
        ],
    ],
    ids=["openai", "anthropic", "gemini", "responses", "langchain"],
)
def test_a_providers_own_form_becomes_a_chat_request(logged):
    body = from_parts(logged).body
    assert [{"content": None} | message for message in body["messages"]] == TOOL_LOOP
    assert body["tools"] == [FERRY]


@pytest.mark.parametrize(
    ("row", "body"),
    [
        ({"messages": TOOL_LOOP, "tools": [FERRY], "subset": "x"}, {"messages": TOOL_LOOP, "tools": [FERRY]}),
        ({"messages": TOOL_LOOP[:3], "tools": [FERRY]}, {"messages": TOOL_LOOP[:2], "tools": [FERRY]}),
        ({"messages": TRAFFIC[1].messages}, {"messages": TRAFFIC[1].messages}),
        (
            {"model": "m", "messages": TOOL_LOOP[:2], "own": 1, "seed": 1, "api_key": KEY},
            {"model": "m", "messages": TOOL_LOOP[:2], "own": 1, "seed": 1},
        ),
        (
            {"model": "m", "messages": TOOL_LOOP[:2], "tools": [{"type": "mcp", "headers": {"a": KEY}}]},
            {"model": "m", "messages": TOOL_LOOP[:2]},
        ),
        ({"messages": TOOL_LOOP[:2]}, None),
        ({"messages": TRAFFIC[1].messages[:2]}, None),
    ],
    ids=["tools", "fine-tuning", "history", "body", "mcp", "question", "conversation"],
)
def test_a_row_of_messages_is_a_whole_request_unless_it_is_a_plain_conversation(write, row, body):
    assert [entry.body for entry in Traffic(write("a.jsonl", lines([row, row])))] == [body, body]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '{"total_input_tokens": 9, "request_throughput": 1.5}', "a result of `vllm bench serve`"),
        ("a.json", '{\n "benchmarks": [{"requests": []}]\n}', "a result of GuideLLM"),
        ("a.json", '{"format": 1, "kind": "load", "stages": []}', "a result of infercheck"),
        ("a.csv", "Type,Name,Request Count,Failure Count\nPOST,/,5,0", "a result of Locust"),
        ("a.jsonl", '{"timestamp": 1, "input": "{}", "sessionId": "s", "userId": "u", "tags": []}', "observations"),
        ("a.txt", lines([logs.home_made(TRAFFIC[0])]), '--column time="@when" --column request=call.body'),
        ("a.txt", "INFO 01-02 03:04:05 started\nINFO 01-02 03:04:06 prompt: 'hello'\n", "application's log"),
        ("a.txt", "- prompt: hello\n- prompt: again\n", "YAML"),
        ("a.yml", "prompts: [hello]", "YAML"),
        ("a.txt", f"POST /v1/chat/completions HTTP/1.1\nAuthorization: Bearer {KEY}\n\n{{}}", "an HTTP message"),
        ("a.txt", "{'messages': [{'role': 'user'}]}", "double quotes"),
        ("a.txt", "id,title\n1,hello\n2,again\n3,more\n", "a table"),
    ],
)
def test_a_file_that_is_not_traffic_is_named_and_never_read_as_lines(write, name, text, cause):
    with pytest.raises(InputError) as raised:
        Traffic(write(name, text)).held()
    assert cause in raised.value.with_hint and KEY not in raised.value.with_hint


@pytest.mark.parametrize(
    "text",
    [
        "[INST] Hello there. [/INST]\n[1] What is a tide?",
        "Q: Why is the sea salty?\nQ: Why is it blue?",
        "What does curl -L do?\ncurl or wget: which is better?",
        "curl or wget: which is better?\nWhy?",
        "Text, in a word, is what?\nInput, output and what else?",
        "{name} is a placeholder. What for?\nWhy?",
        "Hello, world\nThanks, bye\nWell, then",
    ],
)
def test_prompts_that_resemble_a_structure_are_still_prompts(write, text):
    assert [entry.turns[0].prompt for entry in Traffic(write("a.txt", text))] == text.split("\n")


def test_a_log_is_never_a_sample_to_post(write):
    assert sample_in(write("a.json", json.dumps({"log": {"entries": [logs.har(TRAFFIC[0])]}}))) is None
    assert sample_in(write("a.json", '{"instances": [[1, 2]]}')) == {"instances": [[1, 2]]}
    assert sample_in(write("a.txt", "curl localhost:1/predict -d '{\"x\": 1}'")) == {"x": 1}


def test_a_pickled_timeline_shares_a_private_database_that_leaves_nothing_behind(write, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = write("a.jsonl", lines(map(logs.litellm, TRAFFIC)))
    timeline = Timeline(path)
    copy = pickle.loads(pickle.dumps(timeline))
    assert [file.stat().st_mode & 0o077 for file in tmp_path.iterdir()] == [0]
    timeline.unlink()
    assert [entry.at_s for entry in copy] == [entry.at_s for entry in timeline] == [0, 0.25, 0.5]
    Timeline(path)
    assert not list(tmp_path.iterdir())


def test_a_sample_has_the_odd_rows_and_does_not_depend_on_their_order(write):
    rows = [{"model": "m", "messages": [says("user", f"Question {number}?")]} for number in range(500)]
    rows[123] |= {"stop": ["#"]}
    rows[321]["messages"][0]["content"] = "Question \N{SAILBOAT}?"
    samples = [varied_sample(Traffic(write("a.jsonl", lines(each))), 8) for each in (rows, rows[::-1])]
    assert {124, 322} <= {entry.place for entry in samples[0][:3]}
    assert [entry.body for entry in samples[0]] == [entry.body for entry in samples[1]] and len(samples[0]) == 8
