"""KServe, Caikit and TGIS: against the mock servers, recorded answers, and arbitrary JSON."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infercheck.discovery.identify import identify
from infercheck.discovery.sample_requests import small_request
from infercheck.protocols.core.exchange import Exchange
from infercheck.protocols.core.fields import ABSENT, field_paths, with_field
from infercheck.protocols.core.judge import judge
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Finish
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec, TensorSpec
from infercheck.protocols.registry import PROTOCOLS, protocols_named
from infercheck.results.outcomes import Outcome
from infercheck.transport.client import open_transport
from infercheck.transport.endpoint import Endpoint
from tests.mock import MockGrpcServer, MockServer

OURS = [protocol for protocol in PROTOCOLS if protocol.name.startswith(("kserve", "caikit", "tgis"))]
SUM = Model("sum", inputs=(TensorSpec("input-0", "FP32", (-1, 4)),))
RECORDED = {
    (line["server"].partition("-")[0], line["case"]): line
    for line in map(json.loads, (Path(__file__).parents[1] / "recorded/tensor_servers.jsonl").read_text().splitlines())
}
every_protocol = pytest.mark.parametrize("protocol", OURS, ids=lambda protocol: protocol.label)


def named(name, variant=None):
    return protocols_named(name, variant)[0]


def read(protocol, *bodies, stream=False, status=200, headers=None):
    chunks = [(0.1, body if isinstance(body, bytes) else json.dumps(body).encode()) for body in bodies]
    request = protocol.build(SUM, RequestSpec("Hi", stream=stream))
    return judge(protocol, Exchange(request, status, headers or {}, chunks))


@pytest.fixture
def served(protocol):
    """A function that sends a request to a correct server of the protocol, and the model as discovery saw it."""
    flavour = {"kserve-v1": "kserve", "kserve-v2": "triton"}.get(protocol.listing, protocol.name.partition("-")[0])
    name = {Task.INFER: "sum", Task.GENERATE: "m"}.get(protocol.task, "embedder")
    with (MockGrpcServer if protocol.is_grpc else MockServer)(flavour) as server:
        endpoint = Endpoint.parse(server.url)
        with closing(open_transport(endpoint)) as transport:
            listed = identify(endpoint, transport, [name]).find(name)
            assert listed.advertises(protocol) and protocol.applies_to(listed.model)
            yield (lambda request: judge(protocol, transport.send(endpoint, request, 20))), listed.model


@every_protocol
def test_a_correct_server_answers_valid_requests_and_refuses_mistakes(protocol, served):
    send, model = served
    spec = replace(small_request(protocol, 5), rows=2, options={Option.FORCE_LENGTH: True, Option.TEMPERATURE: 0})
    assert protocol.knows_valid_request(model)
    for stream in {False, protocol.streams}:
        reply = send(protocol.build(model, replace(spec, stream=stream)))
        assert (reply.outcome, reply.deviations) == (Outcome.OK, [])
        if protocol.task is Task.GENERATE:
            assert len(reply.text.split()) == 5
            assert (reply.output_tokens, reply.finish) == (
                (5, Finish.LENGTH) if protocol.reports_usage else (None, None)
            )
        elif protocol.task is Task.RANK:
            assert sorted(index for index, _ in reply.scores) == [0, 1, 2]
        elif protocol.task is Task.EMBED:
            assert len(reply.vectors) == 1
        else:
            data = named("kserve-v2").body(model, spec)["inputs"][0]["data"]
            answer = reply.tensors[0].values if reply.tensors else reply.predictions
            assert answer == ([data[:4], data[4:]] if protocol.variant == "explain" else [sum(data[:4]), sum(data[4:])])
    proven = [invalid.changes for invalid in protocol.invalid_requests(model) if invalid.unanswerable]
    for changes in (*proven, *({path: ABSENT} for path in protocol.required)):
        body = protocol.body(model, spec)
        for path, value in changes.items():
            body = with_field(body, path, value)
        assert not send(protocol.wrap(model, body, False)).ok, changes


@every_protocol
def test_any_edited_body_can_be_wrapped(protocol):
    body = protocol.body(SUM, small_request(protocol))
    for path in field_paths(body):
        for value in (ABSENT, None, "x", 7, [], {}, [[]], [None]):
            assert protocol.wrap(SUM, with_field(body, path, value), protocol.streams).content()
    for invalid in protocol.invalid_requests(SUM):
        edited = body
        for path, value in invalid.changes.items():
            edited = with_field(edited, path, value)
        assert edited != body, invalid.case


@pytest.mark.parametrize(
    ("server", "case", "name", "outcome"),
    [
        ("triton", "v2.valid", "kserve-v2", Outcome.OK),
        ("triton", "v2.wrong_shape", "kserve-v2", Outcome.HTTP_ERROR),
        ("triton", "v2.strings_as_fp32", "kserve-v2", Outcome.HTTP_ERROR),
        ("triton", "route.v2_generate", "kserve-v2-generate", Outcome.HTTP_ERROR),
        ("triton", "sum:grpc.valid", "kserve-v2-grpc", Outcome.OK),
        ("triton", "sum:grpc.valid_raw", "kserve-v2-grpc", Outcome.OK),
        ("kserve", "sum:route.v1_predict", "kserve-v1", Outcome.OK),
        ("kserve", "sum:v2.valid", "kserve-v2", Outcome.OK),
        ("kserve", "sum:grpc.valid", "kserve-v2-grpc", Outcome.OK),
        ("kserve", "echo:route.v1_predict", "kserve-v1", Outcome.HTTP_ERROR),
        ("kserve", "echo:route.v2_infer", "kserve-v2", Outcome.HTTP_ERROR),
    ],
)
def test_recorded_answers(server, case, name, outcome):
    line = RECORDED[server, case]
    reply = read(named(name), line["body"].encode(), status=200 if line["status"] == "OK" else line["status"])
    assert (reply.outcome, reply.deviations) == (outcome, [])
    if reply.ok:
        assert (reply.predictions or reply.tensors[0].values) == [pytest.approx(10.2)]
    else:
        assert reply.message == json.loads(line["body"])["error"]


def output(**changes):
    return {"model_name": "sum__isvc-1a2b", "outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 1]} | changes]}


@pytest.mark.parametrize(
    ("name", "document", "outcome"),
    [
        ("kserve-v2", output(data=[[1.5]]), Outcome.OK),
        ("kserve-v2", output(data=[1, 2], shape=[-1, 1]), Outcome.OK),
        ("kserve-v2", output(data=[1, 2, 3]), Outcome.MALFORMED),
        ("kserve-v2", output(), Outcome.MALFORMED),
        ("kserve-v2", {"outputs": []}, Outcome.EMPTY),
        ("kserve-v2-grpc", output(), Outcome.MALFORMED),
        ("kserve-v2-grpc", output() | {"raw_output_contents": ["YWJj"]}, Outcome.MALFORMED),
        ("kserve-v2-grpc", {}, Outcome.EMPTY),
        ("kserve-v1", {"label": "cat"}, Outcome.OK),
        ("kserve-v1", {"predictions": []}, Outcome.EMPTY),
        ("caikit", {"result": {"data": {"values": [0.5]}}}, Outcome.MALFORMED),
        ("tgis-grpc", {"responses": [{"text": "a", "stop_reason": "ERROR"}]}, Outcome.STREAM_ERROR),
    ],
)
def test_what_a_success_holds_decides(name, document, outcome):
    reply = read(named(name), document)
    assert (reply.outcome, reply.deviations) == (outcome, [])


def test_errors_and_cuts_inside_streams():
    sse = {"content-type": "text/event-stream"}
    caikit_error = b'event: error\r\ndata: {"details": "no stream", "code": 500, "id": "1"}\r\n\r\n'
    triton_error = b'data: {"text_output":"a"}\n\ndata: {"error":"boom"}\n\n'
    replies = [
        read(named("caikit"), caikit_error, stream=True, headers=sse),
        read(named("kserve-v2-generate"), triton_error, stream=True, headers=sse),
        read(named("kserve-v2-grpc", "stream"), {"error_message": "bad shape"}),
    ]
    assert [(reply.outcome, reply.message) for reply in replies] == [
        (Outcome.STREAM_ERROR, message) for message in ("no stream", "boom", "bad shape")
    ]
    assert read(named("tgis-grpc"), {"text": "a"}, stream=True).outcome is Outcome.TRUNCATED


KEYS = [
    "outputs",
    "name",
    "datatype",
    "shape",
    "data",
    "contents",
    "fp32_contents",
    "bytes_contents",
    "raw_output_contents",
    "parameters",
    "result",
    "binary_data_size",
    "scores",
    "values",
    "responses",
    "text",
    "stop_reason",
    "details",
    "generated_text",
    "text_output",
    "infer_response",
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.sampled_from(["FP32", "BYTES", "", "NaN", "YWJj"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(JSON, st.sampled_from(KEYS))
def test_no_document_raises_in_a_reader_or_as_a_sample(value, key):
    tensor = {"name": "y", "datatype": "FP32", "shape": [1], "data": [1], key: value}
    for protocol in OURS:
        for document in (value, {key: value}, {"outputs": [tensor]}):
            assert read(protocol, document, stream=key < "n").outcome in Outcome
        for sample in (value, {"instances": value}, {"inputs": [tensor]}):
            model = replace(SUM, sample=sample)
            assert protocol.build(model, RequestSpec("Hi")).content()
            assert all(invalid.changes for invalid in protocol.invalid_requests(model))
