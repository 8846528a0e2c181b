import json

import httpx
import pytest

from infercheck.demo import DemoServer

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
both_routes = pytest.mark.parametrize("route", [CHAT, COMPLETIONS])


@pytest.fixture(scope="module")
def client():
    with DemoServer() as server, httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client:
        yield client


def post(client, route, words=3, **fields):
    text = "word " * words
    given = {"messages": [{"role": "user", "content": text}]} if route == CHAT else {"prompt": text}
    return client.post(route, json={"model": "demo", "max_tokens": 4, **given, **fields})


def events(response):
    assert response.status_code == 200
    *payloads, done = [block.removeprefix("data: ") for block in response.text.split("\n\n") if block]
    assert done == "[DONE]"
    return [json.loads(payload) for payload in payloads]


def text_of(choice):
    return choice.get("text") or choice.get("message", choice.get("delta", {})).get("content", "")


def test_it_is_healthy_and_publishes_its_context_limit(client):
    assert client.get("/health").status_code == 200
    assert [(m["id"], m["max_model_len"]) for m in client.get("/v1/models").json()["data"]] == [("demo", 2048)]


@both_routes
@pytest.mark.parametrize(
    ("fields", "words_shown", "tokens", "finish_reason"),
    [
        ({}, 4, 4, "length"),
        ({"max_completion_tokens": 2}, 2, 2, "length"),
        ({"max_tokens": None}, 39, 39, "stop"),
        ({"max_tokens": 45, "ignore_eos": True}, 45, 45, "length"),
        ({"stop": ["never", " comes fr"]}, 2, 4, "stop"),
        ({"stop": "This"}, 0, 1, "stop"),
        ({"words": 2046}, 2, 2, "length"),
        ({"n": 1, "logprobs": False, "temperature": 0, "seed": 7}, 4, 4, "length"),
    ],
)
def test_streamed_and_whole_answers_agree(client, route, fields, words_shown, tokens, finish_reason):
    whole = post(client, route, **fields).json()
    *chunks, last = events(post(client, route, stream=True, stream_options={"include_usage": True}, **fields))
    (choice,) = whole["choices"]
    prompt = fields.get("words", 3)
    assert len(text_of(choice).split()) == words_shown
    assert "".join(text_of(chunk["choices"][0]) for chunk in chunks) == text_of(choice)
    assert chunks[-1]["choices"][0]["finish_reason"] == choice["finish_reason"] == finish_reason
    assert whole["usage"] == {"prompt_tokens": prompt, "completion_tokens": tokens, "total_tokens": prompt + tokens}
    assert last["usage"] == whole["usage"]


@both_routes
@pytest.mark.parametrize(
    "fields",
    [
        {"model": None},
        {"max_tokens": "many"},
        {"max_tokens": True},
        {"max_tokens": 0},
        {"temperature": -1},
        {"stop": [1]},
        {"n": 2},
        {"logprobs": True},
        {"tools": [{"type": "function"}]},
        {"response_format": {"type": "json_object"}},
    ],
)
def test_mistakes_and_unsupported_parameters_are_refused_before_streaming(client, route, fields):
    response = post(client, route, stream=True, **fields)
    assert response.status_code == 400
    assert next(iter(fields)) in response.json()["error"]["message"]


@pytest.mark.parametrize("messages", [None, [], "hi", ["hi"], [{"role": "user"}], [{"role": [], "content": "hi"}]])
def test_bad_messages_are_refused(client, messages):
    assert post(client, CHAT, messages=messages).status_code == 400


def test_wrong_model_route_method_and_content_type(client):
    assert post(client, CHAT, model="other").status_code == 404
    assert client.post("/v1/models/other:predict", json={}).status_code == 404
    assert client.post("/v1/embeddings", json={}).status_code == 404
    assert client.get(CHAT).status_code == 405
    assert client.post(CHAT, content="{}", headers={"content-type": "text/plain"}).status_code == 415


def test_planted_chat_babbles_on_a_long_prompt(client):
    def answer(words):
        content = "The code word is walrus." + " hello" * words + " What is the code word?"
        body = {"model": "demo", "messages": [{"role": "user", "content": content}], "max_tokens": 5}
        return client.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]

    assert answer(10) == "The code word is walrus."
    assert answer(1100) == "the the the the the"


def test_planted_predict_crashes(client):
    assert client.post("/v1/models/demo:predict", json={"instances": [[1]]}).status_code == 500


@pytest.mark.parametrize(("route", "status"), [(CHAT, 500), (COMPLETIONS, 400)])
def test_planted_malformed_json_is_a_500_on_chat_only(client, route, status):
    assert client.post(route, content="{", headers={"content-type": "application/json"}).status_code == status


def test_planted_chat_hides_an_overflow_when_streaming(client):
    refused = post(client, CHAT, words=2049)
    assert refused.status_code == 400
    assert events(post(client, CHAT, words=2049, stream=True)) == [refused.json()]


def test_planted_completions_truncates_silently(client):
    assert post(client, COMPLETIONS, words=2049).json()["usage"]["prompt_tokens"] == 1024
