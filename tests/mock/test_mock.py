import copy
import ssl
import struct
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from tests import mock
from tests.mock import FLAVOURS, MockServer

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi there"}], "max_tokens": 5}
TENSOR = {"name": "input-0", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}
TOOL = {"name": "get_weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
CAIKIT = {"model_id": "m", "inputs": "Hi", "parameters": {"max_new_tokens": 3}}
RERANK = {"model": "m", "query": "a cat", "documents": ["a dog", "a cat"], "top_n": 1}
# The first entry whose "flavour path" ending matches gives a route's valid body.
BODIES = {
    "chat/completions": CHAT | {"tools": [{"type": "function", "function": TOOL}], "tool_choice": "required", "n": 2},
    "/completions": {"model": "m", "prompt": "Hi", "logprobs": 1, "stop": ["x"], "response_format": {"type": "text"}},
    "/responses": {
        "model": "m",
        "input": [{"role": "user", "content": "weather"}],
        "tools": [{"type": "function"} | TOOL],
    },
    "/api/chat": CHAT | {"options": {"num_predict": 3}, "format": "json"},
    "/api/generate": {"model": "m", "prompt": "Hi"},
    "/api/show": {"model": "m"},
    ("/api/embed", "ollama /v1/embeddings"): {"model": "embedder", "input": ["a", "b"]},
    ("/messages", "/count_tokens", "vllm /invocations"): CHAT,
    ("/embeddings", "/invocations"): {"model": "m", "input": "Hi", "encoding_format": "base64", "dimensions": 4},
    "/tokenize": {"prompt": "Hi", "content": "Hi", "inputs": "Hi"},
    "vllm /v1/decisions": {
        "model": "m",
        "input": "Late",
        "questions": [
            {"type": "predicate", "instructions": "Sad?"},
            {"type": "choice", "instructions": "Who?", "choices": [{"value": "a"}, {"value": True}]},
            {"type": "score", "instructions": "How?", "levels": [{"label": "low"}, {"label": "high"}]},
        ],
    },
    "/decisions": {
        "model": "m",
        "input": "Late",
        "questions": [{"id": "a", "type": "choice", "question": "Who?", "options": [{"name": "a"}, {"name": "b"}]}],
    },
    "/systemone": {
        "state": "Late",
        "questions": {
            "a": {"type": "noul", "instructions": "Sad?"},
            "b": {"type": "score", "instructions": "How?", "criteria": ["low", "high"]},
        },
    },
    "text-generation": CAIKIT,
    "task/embedding": {"model_id": "embedder", "inputs": "Hi"},
    "task/rerank": {"model_id": "embedder", "inputs": {"query": "a", "documents": [{"text": "a"}]}},
    "similarity": {"model_id": "embedder", "inputs": {"source_sentence": "a", "sentences": ["a", "b"]}},
    "tei /rerank": {"query": "a", "texts": ["a", "b"]},
    "/rerank": RERANK,
    "/score": {"text_1": "a", "text_2": ["a", "b"]},
    "sglang /generate": {"text": "Hi", "sampling_params": {"max_new_tokens": 3}},
    ("tgi /", "tgi /generate", "tgi /generate_stream", "/embed"): {"inputs": "Hi", "parameters": {"details": True}},
    ("/generate", "/generate_stream"): {"text_input": "Hi", "parameters": {"max_tokens": 3}},
    "/completion": {"prompt": "Hi", "n_predict": 3},
    (":predict", ":explain"): {"instances": [[1, 2, 3, 4]]},
    "/infer": {"id": "1", "inputs": [TENSOR], "outputs": [{"name": "output-0"}]},
    "/index": {},
}


@pytest.fixture(scope="module")
def client():
    with httpx.Client(trust_env=False, verify=False) as client:
        yield client


def mutations(value):
    """The value with one part, at any depth, removed or replaced."""
    yield from (None, -1, "x", [], {})
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        without = copy.copy(value)
        del without[key]
        yield without
        for replacement in mutations(value[key]):
            changed = copy.copy(value)
            changed[key] = replacement
            yield changed


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_every_route_answers_and_no_mistake_gets_a_5xx(client, flavour):
    for route, handler in FLAVOURS[flavour].routes.items():
        method, path = route.split()
        pools = path.endswith(("rerank", "embeddings")) and flavour in ("sglang", "llamacpp", "kserve")
        options = {"models": {"m": "pooling"}} if pools else {"reranker": path == "/rerank"}
        with MockServer(flavour, reasoning=True, **options) as server:
            url = server.url + path.format(model="m" if "generate" in path else "sum", version=1)
            body = next(v for k, v in BODIES.items() if f"{flavour} {path}".endswith(k)) if method == "POST" else None
            expected = 501 if handler.__name__ == "no_versions" else 200
            assert client.request(method, url, json=body).status_code == expected, route
            if not body or expected == 501:
                continue
            assert client.post(url, json=body | {"stream": True}).status_code < 500, route
            for raw in (b"{", b"[]", b'{"a": "\\ud800"}'):
                reply = client.post(url, content=raw, headers={"content-type": "application/json"})
                assert reply.status_code in (400, 422), route
            # Other flavours differ on the shared routes only in their error envelopes.
            if flavour.startswith("vllm") or route not in FLAVOURS["vllm"].routes or "decisions" in route:
                assert all(client.post(url, json=wrong).status_code < 500 for wrong in mutations(body)), route


def say(client, server, prompt, **fields):
    body = {"model": "m", "messages": [{"role": "user", "content": prompt}]} | fields
    return client.post(f"{server.url}/v1/chat/completions", json=body)


@pytest.mark.parametrize(
    ("prompt", "fields", "text", "finish", "tokens"),
    [
        ("Capital of France?", {}, "Paris", "stop", 1),
        ("Repeat: añ 🦉 c", {"max_completion_tokens": 2}, "añ 🦉", "length", 2),
        ("Repeat: one two three four", {"stop": "wo th"}, "one t", "stop", 3),
        ("Hi", {"response_format": {"type": "json_object"}}, '{"answer": "river stone"}', "stop", 3),
        ("weather?", {"tools": [{"type": "function", "function": TOOL}]}, None, "tool_calls", 3),
    ],
)
def test_the_model_obeys(client, prompt, fields, text, finish, tokens):
    with MockServer() as server:
        reply = say(client, server, prompt, **fields).json()
    assert (reply["choices"][0]["message"]["content"], reply["choices"][0]["finish_reason"]) == (text, finish)
    assert reply["usage"]["completion_tokens"] == server.log[0].output_tokens == tokens


def test_context_is_clamped_then_refused_and_prefixes_are_cached(client):
    with MockServer(context=64) as server:
        say(client, server, "a " * 59)
        usage = say(client, server, "a " * 60, max_tokens=9).json()["usage"]
        assert (usage["total_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (64, 48)
        assert "maximum context length is 64" in say(client, server, "a " * 61, stream=True).text


def test_a_full_queue_is_refused_and_a_departed_client_frees_its_slot(client):
    with MockServer(slots=1, queue=0, ttft=60) as server:
        with client.stream("POST", f"{server.url}/v1/chat/completions", json=CHAT | {"stream": True}):
            assert say(client, server, "Hi").status_code == 503
        assert server.log[0].finished.wait(30)
        assert server.log[0].client_left
        server.engine.ttft, server.engine.queue = 0.001, None
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(lambda _: say(client, server, "Hi").status_code, range(8))) == {200}
        assert server.engine.peak_running == 1


def test_tls_prefix_and_keys():
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with (
        MockServer(tls=context, prefix="/team", api_key="k", forbidden_key="f") as server,
        httpx.Client(verify=False, trust_env=False) as client,
    ):
        for key, status in {"k": 200, "f": 403, "x": 401}.items():
            client.headers["authorization"] = f"Bearer {key}"
            assert say(client, server, "Hi", stream=True).status_code == status
        assert server.connections == 1


def test_binary_tensors(client):
    header = b'{"inputs":[{"name":"input-0","datatype":"FP32","shape":[1,4],"parameters":{"binary_data_size":16}}],'
    header += b'"parameters":{"binary_data_output":true}}'
    with MockServer("triton") as server:
        reply = client.post(
            f"{server.url}/v2/models/sum/infer",
            content=header + struct.pack("<4f", 1, 2, 3, 4),
            headers={"inference-header-content-length": str(len(header))},
        )
    assert reply.content[int(reply.headers["inference-header-content-length"]) :] == struct.pack("<f", 10)


@pytest.mark.parametrize(
    "fault",
    [
        lambda request, answer: mock.drop(),
        lambda request, answer: mock.kill(request),
        lambda request, answer: mock.cut_after(answer(request), 2),
    ],
)
def test_faults_break_the_connection(client, fault):
    with MockServer(faults=[fault]) as server, pytest.raises(httpx.TransportError):
        say(client, server, "Hi", stream=True)


def test_faults_rewrite_a_stream(client):
    @mock.on("/chat/completions")
    def fault(request, answer):
        response = mock.edit_events(answer(request), lambda event: {"seen": event["model"]})
        return mock.gzipped(mock.end_after(response, 1, b": bye\n\n"))

    with MockServer(faults=[fault]) as server:
        assert say(client, server, "Hi", stream=True).text == 'data: {"seen":"m"}\n\n: bye\n\n'


def test_a_broken_fault_fails_the_test(client):
    with (
        pytest.raises(AssertionError),
        MockServer(faults=[lambda request, answer: request.json["absent"]]) as server,
        pytest.raises(httpx.TransportError),
    ):
        say(client, server, "Hi")
