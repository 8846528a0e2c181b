import pytest

from infercheck.probe.client_view import client_view
from infercheck.protocols.core.exchange import Ending, Exchange, Request
from infercheck.protocols.registry import protocols_named
from infercheck.reports.html import render_html
from infercheck.reports.terminal import render_terminal
from infercheck.results.probe import ProbeResult
from tests.mock import MockServer, end_after, on
from tests.probe.probing import run

SSE = "text/event-stream; charset=utf-8"


def view(body, content_type=SSE, ending=Ending.COMPLETE, protocol="openai-chat", status=200, stream=True):
    request = Request("POST", "/", stream=stream)
    exchange = Exchange(request, status, {"content-type": content_type}, [(0.0, body)], ending)
    return client_view(protocols_named(protocol)[0], exchange)


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        ((b'error: {"message": "too long"}\n\n',), "gets 0 events and raises no error."),
        ((b'{"error": "bare"}',), "gets 0 events and raises no error."),
        ((b"data: 1\n\ndata: unclosed",), "gets 1 event and raises no error. The last event's data is: 1"),
        (
            (b"data: 1\n\ndata: 2\n\n", SSE, Ending.DROPPED),
            "2 events, then a connection error. The last event's data is: 2",
        ),
        ((b": ping\n\n", SSE, Ending.TIMEOUT), "gets 0 events, then waits until its own timeout."),
        ((b"data: 1\n\n", "application/json"), "raises an error, because the content type is application/json."),
        ((b"data: \xff\n\n", "text/event-stream; charset=\u00e9"), "The last event's data is: \ufffd"),
    ],
)
def test_says_what_a_standard_client_gets(arguments, ending):
    assert view(*arguments).endswith(ending)


@pytest.mark.parametrize(
    "other", [{"protocol": "ollama-chat"}, {"status": 500}, {"stream": False}, {"ending": Ending.DISCONNECTED}]
)
def test_says_nothing_where_no_sse_client_would_read_to_the_end(other):
    assert view(b"data: 1\n\n", **other) is None


def test_a_stream_finding_shows_it_in_the_terminal_and_on_the_page():
    @on("/chat/completions")
    def hides_an_error(request, answer):
        response = answer(request)
        return response if response.events is None else end_after(response, 0, b'error: {"message": "no"}\n\n')

    with MockServer(faults=[hides_an_error]) as server:
        target = run(server.url, "hidden", "response", "stream", level="gentle", protocols=["openai-chat"])
    result = ProbeResult(verdict="fail", targets=[target])
    for report in (render_terminal(result, 200), render_html(result)):
        assert "A standard SSE client (httpx-sse) gets 0 events and raises no error." in report
