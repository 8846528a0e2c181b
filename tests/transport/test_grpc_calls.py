import json
import socket
import subprocess
import sys
import threading
from contextlib import closing

import grpc
import pytest
import trustme

from infercheck.errors import InputError
from infercheck.protocols.core.exchange import GRPC, Ending, Request
from infercheck.protocols.core.judge import MAX_DOCUMENT_BYTES, judge
from infercheck.protocols.core.request_spec import Model, RequestSpec
from infercheck.protocols.registry import protocols_named
from infercheck.results.outcomes import Outcome
from infercheck.transport.endpoint import Endpoint, Tls
from infercheck.transport.grpc.client import GrpcTransport
from infercheck.transport.reproduce import grpcurl_line
from tests.mock import MockGrpcServer
from tests.mock.messages import Refusal, Response

(TGIS,) = protocols_named("tgis-grpc")
WHOLE, STREAM = (TGIS.build(Model("m"), RequestSpec("Hello", 4, stream)) for stream in (False, True))
KEY = "sk-grpc-secret-key"


def send(url, request=WHOLE, timeout_s=20, watch=None, **settings):
    endpoint = Endpoint.parse(url, **settings)
    with closing(GrpcTransport(endpoint)) as transport:
        return transport.send(endpoint, request, timeout_s, watch)


def answering(make):
    return MockGrpcServer("tgis", faults=[lambda request, answer: make(request)])


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("INVALID_ARGUMENT", 400),
        ("UNAUTHENTICATED", 401),
        ("RESOURCE_EXHAUSTED", 429),
        ("UNKNOWN", 500),
        ("DATA_LOSS", 500),
        ("UNIMPLEMENTED", 501),
        ("UNAVAILABLE", 503),
        ("DEADLINE_EXCEEDED", 504),
    ],
)
def test_a_status_is_recorded_with_its_http_equivalent(code, status):
    # A server in front of a dead backend passes on gRPC's own words for being unreachable.
    details = "failed to connect to all addresses"
    with answering(lambda _: Response(details, grpc.StatusCode[code], {"x-ext-auth-reason": "why"})) as server:
        exchange = send(server.url)
    assert (exchange.ending, exchange.grpc_status, exchange.status) == (Ending.COMPLETE, code, status)
    assert json.loads(exchange.body) == {"error": details}
    assert exchange.headers["x-ext-auth-reason"] == "why"
    assert len(server.log) == 1


def test_an_error_after_messages_is_the_last_chunk():
    def events():
        yield {"text": "a"}
        raise Refusal(500, "boom")

    with answering(lambda _: Response(events=events())) as server:
        exchange = send(server.url, STREAM)
    assert (exchange.status, exchange.grpc_status) == (200, "INTERNAL")
    assert [json.loads(data) for _, data in exchange.chunks] == [{"text": "a"}, {"error": "boom"}]
    assert judge(TGIS, exchange).outcome is Outcome.STREAM_ERROR


def test_unreachable_is_not_unavailable():
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"grpc://127.0.0.1:{port.getsockname()[1]}"
        refused = send(url)
        port.listen()
        silent = send(url, timeout_s=0.3)
    assert [(each.ending, each.status) for each in (refused, silent)] == [(Ending.UNREACHABLE, None)] * 2
    assert "refused" in refused.detail


def test_a_stalled_stream_times_out_and_a_watcher_can_leave():
    def events(request):
        yield {"text": "a"}
        request.ended.wait(30)

    with answering(lambda request: Response(events=events(request))) as server:
        assert send(server.url, STREAM, timeout_s=1).ending is Ending.TIMEOUT
        left = send(server.url, STREAM, watch=lambda exchange: True)
        assert (left.ending, left.status, len(left.chunks)) == (Ending.DISCONNECTED, 200, 1)
        assert server.log[-1].ended.wait(20)


@pytest.mark.parametrize(
    ("message", "words"), [(b"\xff\xff\xff", "cannot be parsed"), (MAX_DOCUMENT_BYTES + 1, "larger than 32 MiB")]
)
def test_an_unusable_message_is_malformed(message, words):
    with answering(lambda _: Response(bytes(message))) as server:
        reply = judge(TGIS, send(server.url))
    assert reply.outcome is Outcome.MALFORMED
    assert words in reply.message


@pytest.mark.parametrize("body", [b"{", [], {"requests": 7}, {"unknown": 1}, {"model_id": "\ud800"}])
def test_a_body_with_no_grpc_form_is_never_sent(body):
    request = Request(GRPC, WHOLE.path, body)
    with MockGrpcServer("tgis") as server, closing(GrpcTransport(endpoint := Endpoint.parse(server.url))) as transport:
        assert (transport.can_encode(WHOLE), transport.can_encode(request)) == (True, False)
        assert transport.send(endpoint, request, 20).ending is Ending.LOCAL_FAULT
        assert server.log == []


def test_tls_is_verified(tmp_path, monkeypatch):
    authority, bundle = trustme.CA(), tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(bundle)
    leaf = authority.issue_cert("127.0.0.1")
    with MockGrpcServer(
        "tgis", api_key=KEY, tls=(leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes())
    ) as server:
        assert send(server.url, api_key=KEY).ending is Ending.UNREACHABLE
        assert send(server.url, api_key=KEY, tls=Tls(bundle)).status == 200
        monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
        assert send(server.url).status == 401
    assert server.log[0].headers["mm-model-id"] == "m"


def test_ipv6():
    try:
        server = MockGrpcServer("tgis", host="::1")
    except RuntimeError:
        pytest.skip("no IPv6 loopback")
    with server:
        assert send(server.url).status == 200


def test_a_path_in_the_url_is_refused():
    with pytest.raises(InputError, match="has a path"):
        send("grpc://127.0.0.1:1/v2")


UNDER_GEVENT = """
from gevent import monkey; monkey.patch_all()
import sys, gevent
from grpc.experimental.gevent import init_gevent; init_gevent()
from infercheck.protocols.core.request_spec import Model, RequestSpec
from infercheck.protocols.caikit.nlp import GrpcGeneration
from infercheck.protocols.core.judge import judge
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.grpc.client import GrpcTransport

protocol, endpoint = GrpcGeneration(), Endpoint.parse(sys.argv[1])
transport, request = GrpcTransport(endpoint), protocol.build(Model("m"), RequestSpec("Hello", 3, stream=True))
calls = [gevent.spawn(transport.send, endpoint, request, 60) for _ in range(150)]
print(sum(judge(protocol, call.get()).ok for call in calls))
transport.close()
"""


def test_many_streams_overlap_under_gevent():
    together = threading.Barrier(150)

    def waits_for_the_rest(request, answer):
        together.wait(50)
        return answer(request)

    with MockGrpcServer("caikit", faults=[waits_for_the_rest]) as server:
        done = subprocess.run(
            [sys.executable, "-c", UNDER_GEVENT, server.url], capture_output=True, text=True, timeout=90
        )
    assert (done.stdout.strip(), done.stderr) == ("150", "")


def test_the_grpcurl_line_holds_no_secret_and_no_local_path():
    endpoint = Endpoint.parse("grpc://[::1]:8033", KEY, {"X-Token": "another-secret", "Host": "m.example"})
    assert grpcurl_line(endpoint, Request(GRPC, WHOLE.path, {"model_id": "it's"}, {"mm-model-id": "$(m)"})) == (
        'grpcurl -plaintext -import-path "$(infercheck protos)" -proto tgis.proto -authority m.example'
        ' -H "authorization: Bearer $INFERCHECK_API_KEY" -H \'x-token: \'"$INFERCHECK_SECRET_X_TOKEN"'
        """ -H 'mm-model-id: $(m)' -d '{"model_id":"it'"'"'s"}' '[::1]:8033' fmaas.GenerationService/Generate"""
    )
