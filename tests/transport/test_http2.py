"""HTTP/2 against a scripted server. tests/real/test_http2.py has nginx."""

import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import pytest
import trustme

from infercheck.probe.client.reproduce import command_line, version_flag
from infercheck.protocols.core.exchange import Ending, Request
from infercheck.transport.client import open_transport
from infercheck.transport.endpoint import Endpoint, Tls
from tests.mock import MockServer

GET = Request("GET", "/v1/models")
OK = [(":status", "200")]
GRACEFUL_GOAWAY = bytes.fromhex("000008 07 00 00000000 00000001 00000000")


def whole(peer, connection):
    peer.send_headers(1, OK)
    peer.send_data(1, b"hello", end_stream=True)


def tls_context(*offered):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    context.set_alpn_protocols(offered)
    return context


@contextmanager
def serving(answer, tls=None, when=h2.events.StreamEnded):
    """Speaks nothing but HTTP/2, and calls `answer` at the event `when`."""
    seen = SimpleNamespace(requests=[], uploaded=0, closed=threading.Event())

    def converse(connection):
        peer = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        peer.initiate_connection()
        while data := connection.recv(1 << 16):
            for event in peer.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    seen.requests.append((event.stream_id, dict(event.headers)))
                if isinstance(event, h2.events.DataReceived) and when is h2.events.StreamEnded:
                    seen.uploaded += len(event.data)
                    peer.acknowledge_received_data(event.flow_controlled_length, 1)
                if isinstance(event, when):
                    answer(peer, connection)
            connection.sendall(peer.data_to_send())

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError, h2.exceptions.ProtocolError),
                tls.wrap_socket(self.request, server_side=True) if tls else self.request as connection,
            ):
                converse(connection)
            seen.closed.set()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        seen.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_address[1]}"
        try:
            yield seen
        finally:
            server.shutdown()


def send(url, *requests, timeout_s=10, watch=None, headers=None):
    endpoint = Endpoint.parse(url, headers=headers, tls=Tls(insecure=True))
    with closing(open_transport(endpoint, allow_http2=True)) as transport:
        return [transport.send(endpoint, request, timeout_s, watch) for request in requests or [GET]][-1]


@pytest.fixture(scope="module")
def tls():
    return tls_context("h2")


@pytest.mark.parametrize("secure", [False, True])
def test_each_request_gets_a_connection_and_large_bodies_arrive(secure, tls):
    with serving(whole, tls if secure else None) as server:
        exchange = send(server.url, GET, Request("POST", "/x", b"x" * 300_000), headers={"Host": "model.internal"})
    assert (exchange.status, exchange.body, exchange.http2) == (200, b"hello", True)
    assert [(stream, headers[b":authority"]) for stream, headers in server.requests] == [(1, b"model.internal")] * 2
    assert server.uploaded == 300_000


def test_a_tls_server_without_http2_gets_http1():
    with MockServer(tls=tls_context("http/1.1")) as mock:
        exchange = send(mock.url, GET, GET)
    assert (exchange.status, exchange.http2, len(mock.log), mock.connections) == (200, False, 2, 3)


def test_an_answer_before_the_end_of_the_upload_is_read(tls):
    def too_large(peer, connection):
        peer.send_headers(1, [(":status", "413")], end_stream=True)

    with serving(too_large, tls, when=h2.events.RequestReceived) as server:
        exchange = send(server.url, Request("POST", "/x", b"x" * 300_000))
    assert (exchange.status, exchange.ending) == (413, Ending.COMPLETE)


def test_a_graceful_goaway_lets_the_response_finish(tls):
    def last_request(peer, connection):
        connection.sendall(peer.data_to_send() + GRACEFUL_GOAWAY)
        whole(peer, connection)

    with serving(last_request, tls) as server:
        exchange = send(server.url)
    assert (exchange.body, exchange.ending) == (b"hello", Ending.COMPLETE)


@pytest.mark.parametrize(
    ("sequel", "watch", "ending"),
    [
        (lambda peer, connection: peer.reset_stream(1, 2), None, Ending.DROPPED),
        (lambda peer, connection: peer.close_connection(2), None, Ending.DROPPED),
        (lambda peer, connection: connection.shutdown(socket.SHUT_RDWR), None, Ending.DROPPED),
        (lambda peer, connection: None, None, Ending.TIMEOUT),
        (lambda peer, connection: None, lambda exchange: True, Ending.DISCONNECTED),
    ],
)
def test_a_stream_that_does_not_finish(sequel, watch, ending, tls):
    def half(peer, connection):
        peer.send_headers(1, OK)
        peer.send_data(1, b"hel")
        connection.sendall(peer.data_to_send())
        sequel(peer, connection)

    with serving(half, tls) as server:
        exchange = send(server.url, timeout_s=1 if ending is Ending.TIMEOUT else 10, watch=watch)
        assert server.closed.wait(10)
    assert (exchange.status, exchange.body, exchange.ending) == (200, b"hel", ending)


def test_the_curl_line_works_without_tls():
    with serving(whole) as server:
        endpoint = Endpoint.parse(server.url)
        line = command_line(endpoint, GET, flags=version_flag(endpoint, send(server.url)))
        assert subprocess.run(line, shell=True, capture_output=True, timeout=20).stdout.endswith(b"hello")


def test_load_says_that_it_needs_http1(cli, tmp_path):
    with serving(whole) as server:
        outcome = cli("load", server.url, "--out", tmp_path)
    assert outcome.code == 3
    assert "speaks only HTTP/2, and load is sent over HTTP/1.1" in outcome.err
