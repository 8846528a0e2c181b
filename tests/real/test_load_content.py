"""Canaries, JSON and `expect` against a healthy llama.cpp, which must pass them all."""

from tests.load.running.driving import load

SCHEMA = {"type": "object", "properties": {"sunny": {"type": "boolean"}}, "required": ["sunny"]}


def test_a_healthy_server_answers_canaries_and_json_rightly_under_load(tmp_path, llamacpp_b9222):
    workload = {
        "prompt_tokens": 48,
        "output_tokens": 24,
        "json_schema": SCHEMA | {"additionalProperties": False},
        "expect": "sunny",
        "extra": {"temperature": 0},
    }
    _, result = load(tmp_path, target=llamacpp_b9222.url, workload=workload, stages={"users": 4, "requests": 8})
    (stage,) = result["stages"]
    assert (result["verdict"], result["unchecked_content"], stage["requests"]["ok"]) == ("pass", [], 8)
    assert stage["canaries"]["answered"] >= 1
    assert stage["canaries"]["wrong"] == 0
