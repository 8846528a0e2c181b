"""Every way to fail under a 200, on every streaming text protocol."""

import json

import pytest

from infercheck.protocols.core.exchange import Ending
from tests.protocols.replies import judged, sse

FIRST_TOKEN = {
    "openai-chat": sse({"choices": [{"delta": {"content": "Hi"}}]}),
    "openai-completions": sse({"choices": [{"text": "Hi"}]}),
    "openai-responses": sse({"type": "response.output_text.delta", "delta": "Hi"}, named=True),
    "anthropic-messages": sse({"type": "content_block_delta", "delta": {"text": "Hi"}}, named=True),
    "tgi": sse({"token": {"text": "Hi"}}),
    "llamacpp": sse({"content": "Hi", "stop": False}),
    "sglang": sse({"text": "Hi", "meta_info": {}}),
}
FIRST_LINE = {
    "ollama-chat": b'{"message": {"content": "Hi"}, "done": false}\n',
    "ollama-generate": b'{"response": "Hi", "done": false}\n',
}
ERRORS = {
    "object": sse({"error": {"message": "boom", "code": 400}}),
    "string": sse({"error": "boom", "error_type": "validation"}),
    "flat": sse({"object": "error", "message": "boom"}),
    "typed": sse({"type": "error", "message": "boom"}),
    "named": b'event: error\ndata: {"code": 500, "message": "boom"}\n\n',
    "named text": b"event: error\ndata: boom\n\n",
    "field": b'error: {"code": 400, "message": "boom"}\n\n',
    "bare line": b'{"error": {"message": "boom"}}\n',
    "unclosed": b'data: {"error": "boom"}',
}
STREAMS = FIRST_TOKEN | FIRST_LINE
POOLING = ["openai-embeddings", "rerank (v1)", "score (v1)", "systemone", "tei-embed", "tei-rerank", "ollama-embed"]


@pytest.mark.parametrize("form", ERRORS)
def test_an_error_in_a_stream_is_found_before_and_after_output(form):
    for label, token in FIRST_TOKEN.items():
        for body in (ERRORS[form], token + ERRORS[form], token + ERRORS[form] + b"\n\n" + sse("[DONE]")):
            reply = judged(label, body, stream=True)
            assert (reply.outcome, reply.message) == ("stream_error", "boom"), label


@pytest.mark.parametrize("label", FIRST_LINE)
def test_an_error_line_ends_an_ollama_stream(label):
    reply = judged(label, FIRST_LINE[label] + b'{"error": "boom"}', stream=True)
    assert (reply.outcome, reply.message, reply.text) == ("stream_error", "boom", "Hi")


@pytest.mark.parametrize("label", STREAMS)
def test_a_stream_that_just_stops_is_truncated(label):
    assert judged(label, STREAMS[label], stream=True).outcome == "truncated"
    assert judged(label, STREAMS[label], stream=True, ending=Ending.DROPPED).outcome == "truncated"


@pytest.mark.parametrize("label", [*STREAMS, *POOLING])
def test_an_error_body_or_no_body_is_no_answer(label):
    error = json.dumps({"error": {"message": "boom"}}, indent=1).encode()
    for stream in {False, label in STREAMS}:
        reply = judged(label, error, stream, {"content-type": "application/json"})
        assert (reply.outcome, reply.message) == ("stream_error", "boom")
        assert judged(label, b"", stream).outcome == "empty"
        assert judged(label, b"<html>Welcome</html>", stream, {"content-type": "text/html"}).outcome == "malformed"
    assert judged(label, {}).outcome == "malformed"


@pytest.mark.parametrize(
    ("label", "ending"),
    [
        ("openai-responses", {"type": "response.failed", "response": {"error": {"message": "boom"}}}),
        ("sglang", {"text": "Hi", "meta_info": {"finish_reason": {"type": "abort", "message": "boom"}}}),
    ],
)
def test_an_ending_that_reports_failure_is_an_error(label, ending):
    reply = judged(label, FIRST_TOKEN[label] + sse(ending), stream=True)
    assert (reply.outcome, reply.message) == ("stream_error", "boom")


@pytest.mark.parametrize(
    ("label", "body"),
    [
        ("ollama-embed", {"embeddings": []}),
        ("ollama-embed", {"embeddings": [[]]}),
        ("openai-embeddings", {"data": [{"embedding": ""}], "usage": {"completion_tokens": 1}}),
        ("rerank (v1)", {"results": []}),
        ("decisions (vllm)", {"answers": [], "usage": {"output_tokens": 3}}),
    ],
)
def test_a_well_formed_body_without_results_is_empty(label, body):
    assert judged(label, body).outcome == "empty"
