"""One table of responses, which the probe's client and each of load's must judge alike."""

import gzip
import re
import time
import zlib
from contextlib import closing

import pytest

from infercheck.protocols.core.judge import judge
from infercheck.protocols.core.request_spec import Model, RequestSpec
from infercheck.protocols.openai.completions import Chat
from infercheck.transport.client import open_transport
from infercheck.transport.endpoint import Endpoint
from tests.transport.test_timed import (
    CHUNKED,
    FINISH,
    STREAM,
    TOKEN,
    WHOLE,
    answers,
    chunk,
    portable,
    read_request,
    relayed,
    serving,
    spec,
    timed,
)

BODY = TOKEN + FINISH


def probing(url, stream=True):
    endpoint = Endpoint.parse(url)
    with closing(open_transport(endpoint)) as transport:
        return judge(Chat(), transport.send(endpoint, Chat().build(Model("m"), RequestSpec("hi", stream=stream)), 20))


def loading(client):
    def send(url, stream=True):
        with closing(client(url)) as opened:
            return spec(opened, stream=stream)[1]

    return send


@pytest.fixture(params=["probe", "timed", "portable", "relayed"])
def send(request):
    clients = {"timed": timed, "portable": portable, "relayed": relayed}
    return loading(clients[request.param]) if request.param in clients else probing


def encoded(encoding, *pieces):
    head = STREAM + b"content-encoding: %b\r\ntransfer-encoding: chunked\r\n\r\n" % encoding
    return [head, *map(chunk, pieces), chunk(b"")]


def redirect(status, location):
    return b"HTTP/1.1 %d Moved\r\nlocation: %b\r\ncontent-length: 5\r\n\r\nmoved" % (status, location)


RESPONSES = {
    "chunked": ([CHUNKED, chunk(TOKEN), 0.01, chunk(FINISH), chunk(b"")], "ok"),
    "ended by closing": ([STREAM + b"\r\n", TOKEN, FINISH], "ok"),
    "with a length": ([STREAM + b"content-length: %d\r\n\r\n" % len(BODY), BODY], "ok"),
    "after 100 Continue": ([b"HTTP/1.1 100 Continue\r\ncontent-length: 0\r\n\r\n", WHOLE], "ok"),
    "gzip": (encoded(b"gzip", gzip.compress(BODY)), "ok"),
    "gzip byte by byte": (encoded(b"X-Gzip", *(bytes([byte]) for byte in gzip.compress(BODY))), "ok"),
    "gzip in two members": (encoded(b"gzip", gzip.compress(TOKEN) + gzip.compress(FINISH)), "ok"),
    "gzip that expands": (encoded(b"gzip", gzip.compress(TOKEN * 3000 + FINISH)), "ok"),
    "deflate": (encoded(b"deflate", zlib.compress(BODY)), "ok"),
    "deflate without a header": (encoded(b"deflate", zlib.compress(BODY, wbits=-15)), "ok"),
    "identity": (encoded(b"identity", BODY), "ok"),
    "plain text labelled gzip": (encoded(b"gzip", BODY), "malformed"),
    "brotli, unasked": (encoded(b"br", b"\x1b\x03"), "malformed"),
    "connection broken": ([CHUNKED, chunk(TOKEN)], "truncated"),
    "no ending": ([CHUNKED, chunk(TOKEN), chunk(b"")], "truncated"),
    "no events": ([CHUNKED, chunk(b"")], "empty"),
    "503": ([b"HTTP/1.1 503 Busy\r\ncontent-length: 0\r\n\r\n"], "http_error"),
    "not HTTP": ([b"SSH-2.0-OpenSSH\r\n"], "connection"),
    "nothing": ([], "connection"),
}


@pytest.mark.parametrize(("steps", "outcome"), RESPONSES.values(), ids=RESPONSES)
def test_outcomes(send, steps, outcome):
    with serving(answers(*steps)) as url:
        assert send(url).outcome == outcome


def test_a_compression_bomb_is_cut(send):
    bomb = gzip.compress(b"0" * (33 << 20), compresslevel=1)
    with serving(answers(b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\n", bomb)) as url:
        assert re.search(r"went on past 3?2 MiB", send(url, stream=False).message)


@pytest.mark.parametrize(
    ("status", "hops", "outcome", "requests"),
    [(307, 1, "ok", 2), (308, 3, "ok", 4), (307, 4, "http_error", 4), (302, 1, "http_error", 1)],
)
def test_a_redirect_that_keeps_the_method_is_followed_three_times_at_most(send, status, hops, outcome, requests):
    received = []

    def script(peer):
        while True:
            received.append(read_request(peer))
            peer.sendall(redirect(status, b"hop%d?a=1" % len(received)) if len(received) <= hops else WHOLE)

    with serving(script) as url:
        assert send(url).outcome == outcome
    assert len(received) == requests
    assert len({body for _, body in received}) == 1
    assert requests == 1 or received[1][0].startswith(b"POST /v1/chat/hop1?a=1 ")


def test_a_redirect_to_another_origin_is_not_followed(send):
    visits = []
    with serving(visits.append) as other, serving(answers(redirect(307, other.encode()))) as url:
        reply = send(url)
    assert (reply.outcome, reply.message, visits) == ("http_error", f"redirected to {other}", [])


def test_the_time_of_a_redirect_counts_towards_the_first_token(send):
    def script(peer):
        while True:
            moved = b"/moved" in read_request(peer)[0]
            time.sleep(0 if moved else 0.05)
            peer.sendall(WHOLE if moved else redirect(307, b"/moved"))

    with serving(script) as url:
        assert send(url).output_times[0] >= 0.05
