"""Tools, their results, JSON schemas and a list of models in a workload."""

from collections import Counter

import pytest
from pydantic import ValidationError

from infercheck.load.scenario import Scenario
from tests.load.running.driving import load, records
from tests.mock import MockServer

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
SEARCH = {"name": "search", "parameters": SCHEMA}


def test_tool_calls_are_answered_after_the_pause_and_reported_by_turn(tmp_path):
    tools = {"definitions": [{"type": "function", "function": SEARCH}], "result_tokens": 50, "pause": "50ms"}
    workload = {"prompt_tokens": 40, "output_tokens": 32, "turns": 3, "tools": tools}
    with MockServer("vllm", context=1024, ttft=0.02, models={"a": "chat", "b": "chat"}) as server:
        target = {"url": server.url, "model": ["a", "b"]}
        code, result = load(tmp_path, target=target, workload=workload, stages={"users": 1, "requests": 6})
        bodies = [request.json for request in server.log if "tool_choice" in request.json]
    assert (code, Counter(body["model"] for body in bodies)) == (0, {"a": 3, "b": 3})
    assert not any("ignore_eos" in body for body in bodies)
    messages = bodies[-1]["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant", "tool"]
    assert messages[-1]["tool_call_id"] == messages[-2]["tool_calls"][0]["id"]
    assert len(messages[-1]["content"].split()) == 50
    first, second, *_ = records(tmp_path)
    assert second["sent_s"] - first["sent_s"] - first["e2e_ms"] / 1000 >= 0.049
    (stage,) = result["stages"]
    assert [part["name"] for part in stage["parts"]] == ["a", "b"]
    assert [(turn["turn"], turn["requests"]) for turn in stage["turns"]] == [(1, 2), (2, 2), (3, 2)]
    assert stage["turns"][2]["prompt_tokens_mean"] >= 140
    assert stage["turns"][2]["cached_share"] > stage["turns"][0]["cached_share"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"workload": {"json_schema": {"type": "objet"}}}, "not a valid JSON Schema"),
        ({"workload": {"tools": []}}, "at least 1"),
        ({"target": {"url": "localhost:1", "model": ["a", "a"]}}, "different models"),
        ({"target": {"url": "localhost:1", "model": ["a", "b"]}, "mix": [{}]}, "cannot be combined with mix"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(ValidationError, match=message):
        Scenario.model_validate({"target": "localhost:1", "stages": {"users": 1, "requests": 1}} | keys)
