"""The timed reader against scripted sockets. gevent runs unpatched here, so the servers are ordinary threads."""

import os
import resource
import socket
import ssl
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import gevent
import pytest
import trustme

from infercheck.protocols.core.request_spec import Model, RequestSpec
from infercheck.protocols.openai.completions import Chat
from infercheck.transport.endpoint import Endpoint, Tls
from infercheck.transport.timed.client import TimedClient
from infercheck.transport.timed.connection import keep_kernel_stamping
from infercheck.transport.timed.poller import Poller, best_poller
from infercheck.transport.timed.relayed import RelayedClient
from infercheck.transport.timed.request import Deadlines, TimedRequest

PATIENT = Deadlines(20, 20, 20, 30)
STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
CHUNKED = STREAM + b"transfer-encoding: chunked\r\n\r\n"
TOKEN = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'
FINISH = b'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}\n\n'
needs_stamps = pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps TCP reads")


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


WHOLE = CHUNKED + chunk(TOKEN) + chunk(FINISH) + chunk(b"")


def read_request(peer):
    with peer.makefile("rb") as file:
        head = b"".join(iter(lambda: file.readline().lstrip(b"\r\n"), b""))
        if not head:
            raise ConnectionError
        return head, file.read(int(head.lower().split(b"content-length: ")[1].split()[0]))


@contextmanager
def serving(script, host="127.0.0.1", context=None):
    """Runs `script(peer)` for each connection, then closes it."""

    def serve(peer):
        with suppress(OSError), context.wrap_socket(peer, server_side=True) if context else peer as ready:
            ready.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            script(ready)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"{'https' if context else 'http'}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


def answers(*steps, then=None):
    """Bytes are sent and numbers are slept. `then` is sent again and again."""

    def script(peer):
        read_request(peer)
        for step in steps:
            peer.sendall(step) if isinstance(step, bytes) else time.sleep(step)
        while then:
            peer.sendall(then)
            time.sleep(0.01 if len(then) < 100 else 0)

    return script


def timed(url, tls=None, reuse=True):
    return TimedClient(Endpoint.parse(url, tls=tls), best_poller(), sys.platform == "linux", reuse)


def portable(url):
    return TimedClient(Endpoint.parse(url), Poller(), kernel_stamps=False)


def relayed(url):
    return RelayedClient(Endpoint.parse(url), Poller())


def spec(client, prompt="hi", stream=True, leave_after_s=None, **deadlines):
    request = Chat().build(Model("m"), RequestSpec(prompt, stream=stream))
    attempt = TimedRequest(Chat(), request, replace(PATIENT, **deadlines), leave_after_s)
    client.send(attempt)
    return attempt, attempt.reply


def test_a_response_may_come_byte_by_byte():
    with serving(answers(*(step for byte in WHOLE for step in (bytes([byte]), 0.0002)))) as url:
        reply = spec(timed(url))[1]
    assert (reply.outcome, reply.text) == ("ok", "a")


@needs_stamps
@pytest.mark.parametrize("secure", [False, True])
def test_a_stalled_reader_still_knows_when_the_bytes_came(secure, authority):
    sent = []

    def script(peer):
        while read_request(peer):
            time.sleep(0.05)
            peer.sendall(WHOLE)
            sent.append(time.monotonic())

    with closing(keep_kernel_stamping()), serving(script, context=authority.context if secure else None) as url:
        client = timed(url, Tls(ca_bundle=authority.file))
        spec(client)
        sender = gevent.spawn(spec, client)
        gevent.sleep(0)
        time.sleep(0.3)
        attempt, reply = sender.get()
        client.close()
    assert reply.ok
    assert attempt.sent + reply.output_times[0] < sent[-1] + 0.05


@pytest.mark.parametrize(
    ("script", "deadlines", "message"),
    [
        (answers(5), {"first_output_s": 0.1}, "no response after 0.1 s"),
        (answers(CHUNKED, then=chunk(b": ping\n\n")), {"first_output_s": 0.3}, "no output after 0.3 s"),
        (answers(CHUNKED, chunk(TOKEN), then=chunk(b": ping\n\n")), {"idle_s": 0.1}, "no further output for 0.1 s"),
        (answers(CHUNKED, then=chunk(TOKEN)), {"total_s": 0.3}, "the response was not whole after 0.3 s"),
    ],
)
def test_deadlines(script, deadlines, message):
    with serving(script) as url:
        reply = spec(timed(url), **deadlines)[1]
    assert (reply.outcome, reply.message) == ("timeout", message)


def test_a_planned_cancel_keeps_what_had_come():
    with serving(answers(CHUNKED, then=chunk(TOKEN))) as url:
        reply = spec(timed(url), leave_after_s=0.3)[1]
    assert reply.outcome == "cancelled"
    assert reply.output_times


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (answers(STREAM + b"x: ", then=b"a" * 9000), "the headers went on"),
        (answers(STREAM, then=b"x: y\r\n" * 1000), "the headers went on"),
        (answers(CHUNKED, b"0\r\nx: ", then=b"a" * 9000), "the headers went on"),
        (answers(STREAM + b"\r\ndata: ", then=b"a" * 900_000), "the reply went on past 2 MiB in one body or event"),
        (answers(CHUNKED, then=chunk(TOKEN) * 100), "the reply went on past 32,0"),
        (
            answers(CHUNKED, then=chunk(TOKEN.replace(b'"content":"', b'"content":"' + b"a" * 9000))),
            "the reply went on",
        ),
    ],
)
def test_endless_responses_are_cut(script, message):
    with serving(script) as url:
        reply = spec(timed(url))[1]
    assert reply.outcome == "malformed"
    assert reply.message.startswith(message)


@pytest.mark.parametrize(("reuse", "expected"), [(True, 1), (False, 3)])
def test_connection_reuse(reuse, expected):
    peers = []

    def script(peer):
        peers.append(peer)
        while read_request(peer):
            peer.sendall(WHOLE)

    with serving(script) as url:
        client = timed(url, reuse=reuse)
        attempts = [spec(client)[0] for _ in range(3)]
        client.close()
    assert len(peers) == sum(attempt.connect_s is not None for attempt in attempts) == expected


@pytest.mark.parametrize("idle_s", [0, 0.05])
def test_a_kept_alive_connection_that_the_server_closes_is_no_failure(idle_s):
    with serving(answers(WHOLE, 0.005)) as url:
        client = timed(url)
        for _ in range(3):
            assert spec(client)[1].ok
            gevent.sleep(idle_s)


def test_a_request_dropped_on_a_reused_connection_is_not_sent_again():
    def script(peer):
        answers(WHOLE)(peer)
        answers(0.5)(peer)

    with serving(script) as url:
        client = timed(url)
        assert [spec(client)[1].outcome for _ in range(2)] == ["ok", "connection"]


def test_a_large_request_is_written_whole_and_an_early_refusal_is_heard():
    sizes = []

    def measures(peer):
        sizes.append(len(read_request(peer)[1]))
        peer.sendall(WHOLE)

    def refuses(peer):
        peer.recv(100)
        peer.sendall(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n")
        time.sleep(5)

    with serving(measures) as url:
        assert spec(timed(url), "a" * 9_000_000)[1].ok
    assert sizes[0] > 9_000_000
    with serving(refuses) as url:
        assert spec(timed(url), "a" * 9_000_000)[1].status == 413


def test_ipv6_literal():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 loopback")
    with serving(answers(WHOLE), "::1") as url:
        assert spec(timed(url))[1].ok


def test_a_refused_connection_is_the_servers_fault_and_a_lack_of_files_is_ours():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        client = timed(f"127.0.0.1:{reserved.getsockname()[1]}")
        assert spec(client)[1].outcome == "connection"
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        os.close(lowest_free := os.dup(0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        try:
            reply = spec(client)[1]
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert reply.outcome == "client"


@pytest.fixture
def authority(tmp_path):
    issuer = trustme.CA()
    issuer.file, issuer.client_file = tmp_path / "ca.pem", tmp_path / "client.pem"
    issuer.cert_pem.write_to_path(issuer.file)
    issuer.issue_cert("client.example").private_key_and_cert_chain_pem.write_to_path(issuer.client_file)
    issuer.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert("127.0.0.1").configure_cert(issuer.context)
    issuer.configure_trust(issuer.context)
    return issuer


def test_certificates_are_verified_unless_told_not_to(authority):
    with serving(answers(CHUNKED, chunk(TOKEN) * 2000, chunk(FINISH), chunk(b"")), context=authority.context) as url:
        assert "certificate verify failed" in spec(timed(url))[1].message
        assert len(spec(timed(url, Tls(ca_bundle=authority.file)), "a" * 300_000)[1].text) == 2000
        assert spec(timed(url, Tls(insecure=True)))[1].ok
        assert spec(timed(url.replace("https", "http")))[1].outcome == "connection"


def test_client_certificate(authority):
    authority.context.verify_mode = ssl.CERT_REQUIRED
    with serving(answers(WHOLE), context=authority.context) as url:
        assert spec(timed(url, Tls(authority.file)))[1].outcome == "connection"
        assert spec(timed(url, Tls(authority.file, authority.client_file)))[1].ok


def test_a_relayed_request_is_timed_from_the_open_connection(authority):
    authority.context.sni_callback = lambda *_: time.sleep(0.3)
    with serving(answers(WHOLE), context=authority.context) as url:
        began = time.monotonic()
        attempt, reply = spec(RelayedClient(Endpoint.parse(url, tls=Tls(authority.file)), Poller()))
    assert attempt.connect_s >= 0.3
    assert 0 < reply.output_times[0] <= attempt.elapsed_s <= time.monotonic() - began - attempt.connect_s


def test_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", ".inside.example,::1")
    urls = ["https://a.example", "http://a.example", "https://a.inside.example", "https://[::1]:8", "grpcs://a.example"]
    assert [Endpoint.parse(url).is_proxied for url in urls] == [True, False, False, False, False]
