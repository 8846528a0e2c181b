"""Every HTTP text protocol against a correct server, and against that server's replies cut up and corrupted."""

import json
import random
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise

import pytest

from infercheck.discovery.sample_requests import QUESTIONS, small_request
from infercheck.protocols.core.conversation import Message, Tool
from infercheck.protocols.core.fields import ABSENT, field_paths, with_field
from infercheck.protocols.core.judge import judge
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Model, Option
from infercheck.protocols.registry import PROTOCOLS
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.http.client import HttpTransport
from tests.mock import MockServer
from tests.protocols.replies import BY_LABEL

FLAVOURS = {
    "vllm": [
        "openai-chat",
        "openai-completions",
        "openai-responses",
        "anthropic-messages",
        "decisions (vllm)",
        "systemone",
    ],
    "vllm-pooling": ["openai-embeddings", *(each.label for each in PROTOCOLS if each.name in ("rerank", "score"))],
    "sglang": ["sglang", "decisions (sglang)"],
    "tgi": ["tgi"],
    "tei": ["tei-embed", "tei-rerank"],
    "ollama": ["ollama-chat", "ollama-generate", "ollama-embed"],
    "llamacpp": ["llamacpp"],
}
FLAVOUR_OF = {label: flavour for flavour, labels in FLAVOURS.items() for label in labels}
CLOCK = Tool(
    "clock", "Tells the time", {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
)
WRONG = [b"null", b"true", b"-1", b'"x"', b'""', b"[]", b"{}", b"[null]", b'[{"type":[]}]', b'{"type":{}}', b"NaN"]
WRONG += [b"1e999", b"9" * 400, b'"\xff"', b'"\\ud800"', b"[" * 400 + b"]" * 400, b"[" * 5000 + b"]" * 5000]


def labels(task=None, option=None):
    fitting = (BY_LABEL[label] for label in FLAVOUR_OF)
    return [each.label for each in fitting if task in (None, each.task) and option in (None, *each.options)]


def modes(task=None, option=None):
    return [(label, stream) for label in labels(task, option) for stream in sorted({False, BY_LABEL[label].streams})]


@pytest.fixture(scope="module")
def send():
    """Sends a small request with some changes, or with a client's mistake, to the right kind of server."""
    servers = {}
    with ExitStack() as stack:

        def send(label, invalid=None, engine=(), **changes):
            protocol = BY_LABEL[label]
            key = (FLAVOUR_OF[label], *engine, *["reranker"] * (label == "tei-rerank"))
            if key not in servers:
                servers[key] = stack.enter_context(MockServer(key[0], **dict.fromkeys(key[1:], True)))
            model = Model("embedder:latest" if label == "ollama-embed" else "m:latest" if key[0] == "ollama" else "m")
            request = protocol.build(model, replace(small_request(protocol), **changes))
            for path, value in invalid.changes.items() if invalid else ():
                request = replace(request, body=with_field(request.body, path, value))
            return transport.send(Endpoint(servers[key].url), request, 30)

        transport = HttpTransport(Endpoint("http://127.0.0.1"))
        stack.callback(transport.close)
        yield send


@pytest.fixture(scope="module")
def spec(send):
    def spec(label, **changes):
        reply = judge(BY_LABEL[label], send(label, **changes))
        assert (reply.outcome, reply.message, reply.deviations) == ("ok", "", [])
        return reply

    return spec


@pytest.mark.parametrize("label", labels(Task.GENERATE))
def test_streamed_and_whole_answers_agree(spec, label):
    changes = {"history": (Message("system", "Be brief."),), "options": {Option.USAGE: True, Option.TEMPERATURE: 0}}
    whole, streamed = (spec(label, stream=stream, **changes) for stream in (False, True))
    assert whole.text == streamed.text
    assert len(whole.text.split()) == len(streamed.output_times) == whole.output_tokens == streamed.output_tokens == 8
    assert whole.finish == streamed.finish == "length"
    assert whole.prompt_tokens == streamed.prompt_tokens >= 10


def test_sglang_reads_the_same_in_both_of_its_stream_modes(spec):
    changes = {"stream": True, "options": {Option.LOGPROBS: 2}}
    cumulative, incremental = spec("sglang", **changes), spec("sglang", engine=["incremental"], **changes)
    assert (incremental.pieces, incremental.logprob_counts) == (cumulative.pieces, [2] * 8)


@pytest.mark.parametrize(("label", "stream"), modes(option=Option.LOGPROBS))
def test_logprobs(spec, label, stream):
    assert spec(label, stream=stream, options={Option.LOGPROBS: 2}).logprob_counts == [2] * 8


@pytest.mark.parametrize("label", labels(option=Option.STOP))
def test_stop(spec, label):
    stop = spec(label).text.split()[3]
    assert spec(label, options={Option.STOP: [stop]}).finish == "stop"


@pytest.mark.parametrize("label", labels(option=Option.FORCE_LENGTH))
def test_forced_length(spec, label):
    assert spec(label, max_tokens=90, options={Option.FORCE_LENGTH: True}).output_tokens == 90


@pytest.mark.parametrize("label", labels(option=Option.JSON_SCHEMA))
def test_json_schema(spec, label):
    assert "city" in json.loads(spec(label, max_tokens=50, options={Option.JSON_SCHEMA: CLOCK.schema}).text)


@pytest.mark.parametrize(("label", "stream"), modes(option=Option.TOOLS))
def test_reasoning_and_tool_calls_are_output(spec, label, stream):
    options = {Option.TOOLS: (CLOCK,), Option.TOOL_CHOICE: "named"}
    reply = spec(label, engine=["reasoning"], prompt="Use the clock", max_tokens=50, stream=stream, options=options)
    assert (list(reply.tool_calls), reply.tool_calls[0].name, reply.text) == ([0], "clock", "")
    assert "city" in json.loads(reply.tool_calls[0].arguments)
    assert len("".join(reply.reasoning).split()) == 4
    assert reply.first_answer_at is not None


@pytest.mark.parametrize("label", labels(Task.EMBED))
def test_embeddings(spec, label):
    plain = spec(label, prompt="a", texts=("b c",), options={Option.DIMENSIONS: 4})
    packed = spec(label, prompt="b c", options={Option.DIMENSIONS: 4, Option.BASE64: True})
    assert ([len(vector) for vector in plain.vectors], plain.prompt_tokens) == ([4, 4], 3)
    assert packed.vectors[0] == pytest.approx(plain.vectors[1])
    assert packed.base64 == (label == "openai-embeddings")


@pytest.mark.parametrize("label", labels(Task.RANK))
def test_ranking(spec, label):
    reply = spec(label, prompt="whales", texts=("bread", "whales", "violins"))
    assert (len(reply.scores), max(reply.scores, key=lambda pair: pair[1])[0], reply.prompt_tokens) == (3, 1, 6)


@pytest.mark.parametrize("label", labels(Task.DECIDE))
def test_decisions(spec, label):
    reply = spec(label)
    assert [(each.name, each.kind) for each in reply.answers] == [(each.name, each.kind) for each in QUESTIONS]
    assert [sum(each.probabilities.values()) for each in reply.answers] == pytest.approx([1, 1, 1])
    assert reply.answers[1].choice in QUESTIONS[1].options
    assert reply.output_tokens == 3


@pytest.mark.parametrize("label", labels())
def test_a_strict_server_refuses_the_unanswerable_and_survives_every_mistake(send, label):
    for invalid in BY_LABEL[label].invalid_requests(Model("m")):
        status = send(label, invalid).status
        assert 400 <= status < 500 or (status == 200 and not invalid.unanswerable), invalid.case


def rich_exchange(send, label, stream):
    options = {Option.USAGE: True, Option.LOGPROBS: 1, Option.DIMENSIONS: 2}
    return send(label, prompt="repeat: ü\u00b7世 🙂", max_tokens=2, stream=stream, options=options)


@pytest.mark.parametrize(("label", "stream"), modes())
def test_cutting_the_bytes_anywhere_changes_nothing(send, label, stream):
    def meaning(cuts):
        chunks = [(1.0, body[start:end]) for start, end in pairwise([0, *cuts, len(body)])]
        return judge(BY_LABEL[label], replace(exchange, chunks=chunks))

    exchange, chance = rich_exchange(send, label, stream), random.Random(label)
    for body in (exchange.body, exchange.body.replace(b"\n", b"\r\n"), exchange.body[:-20]):
        expected = replace(meaning([]), memo=None)
        for cuts in (range(len(body)), *(sorted(chance.sample(range(len(body)), 3)) for _ in range(15))):
            assert replace(meaning(cuts), memo=None) == expected


def corruptions(body, chance, each):
    """The body with one field of one JSON document replaced, `each` ways for every field."""
    lines = body.split(b"\n")
    for number, line in enumerate(lines):
        payload = line.removeprefix(b"data: ")
        if payload.startswith((b"{", b"[")) and payload != b"[DONE]":
            document = json.loads(payload)
            for path in field_paths(document):
                marked = json.dumps(with_field(document, path, "@@")).encode()
                versions = [marked.replace(b'"@@"', wrong) for wrong in (b"null", *chance.sample(WRONG, each))]
                for version in (*versions, json.dumps(with_field(document, path, ABSENT)).encode()):
                    yield b"\n".join([*lines[:number], line.replace(payload, version), *lines[number + 1 :]])


@pytest.mark.parametrize(("label", "stream"), modes())
def test_no_wrong_value_in_any_field_makes_the_judge_raise(send, label, stream):
    exchanges = [rich_exchange(send, label, stream)]
    if Option.TOOLS in BY_LABEL[label].options:
        exchanges.append(send(label, prompt="Use the clock", stream=stream, options={Option.TOOLS: (CLOCK,)}))
    outcomes = {
        judge(BY_LABEL[label], replace(exchange, chunks=[(1.0, body)])).outcome
        for exchange in exchanges
        for body in corruptions(exchange.body, random.Random(label), each=4)
    }
    assert "malformed" in outcomes
