import itertools

import pytest

from tests.mock import Response, all_at_once, cut_after, end_after, error, gzipped, on
from tests.mock.tampering import is_streamed
from tests.probe.planting import GENERATING, planted, probe, run_of, serving, worst

PAGE = {"content-type": "text/html"}


def through(proxy):
    return on()(lambda request, answer: proxy(answer(request)))


def held_back(response):
    """Each event keeps its own chunk, but none is sent until the last is there."""
    response.events = response.events and list(response.events)
    return response


@pytest.mark.parametrize(
    ("place", "proxy"),
    [
        *((place, held_back) for place in ("anthropic-messages", "ollama-chat", "kserve-v2-generate", "tgis-grpc")),
        ("openai-chat", gzipped),
        ("openai-responses", all_at_once),
    ],
)
def test_a_stream_is_held_back(place, proxy):
    result = planted(place, "gateway.buffering", through(proxy), itl=0.025)
    assert worst(result) == {"gateway.buffering": "error"}


def test_one_slow_short_answer_does_not_hide_buffering():
    delays_s = iter([1])

    @on()
    def pauses_once(request, answer):
        if is_streamed(request) and request.json.get("max_tokens") == 1:
            request.wait(next(delays_s, 0))
        return held_back(answer(request))

    assert worst(planted("openai-chat", "gateway.buffering", pauses_once, itl=0.025)) == {"gateway.buffering": "error"}
    assert not list(delays_s)


def test_the_whole_answer_comes_in_one_event():
    result = planted("openai-chat", "gateway.buffering", itl=0.025, tokens_per_chunk=100)
    assert worst(result) == {"gateway.buffering": "error"}


@pytest.mark.parametrize(
    "pace",
    [{"ttft": 0.1}, {"itl": 0.005}, {"itl": 0.005, "tokens_per_chunk": 8}],
    ids=["slow start", "steady", "chunks"],
)
def test_a_model_at_its_own_pace_is_not_buffering(pace):
    assert run_of(planted("openai-chat", "gateway.buffering", **pace), "gateway.buffering").status == "passed"


def test_a_fast_model_whose_first_token_varies_is_not_buffering():
    delays_s = itertools.cycle([0.2, 0, 0, 0.2, 0, 0.2])

    @on()
    def queues(request, answer):
        request.wait(next(delays_s) if is_streamed(request) else 0)
        return answer(request)

    assert worst(planted("openai-chat", "gateway.buffering", queues)) == {}


def limited_to(size, refusal=lambda: Response("<h1>413 Request Entity Too Large</h1>", 413, PAGE)):
    return on()(lambda request, answer: refusal() if len(request.raw) > size else answer(request))


@pytest.mark.parametrize("place", ["openai-chat", "anthropic-messages", "tgi", "ollama-chat", "tei-embed", "score"])
def test_a_body_limit_is_below_the_context(place):
    result = planted(place, "gateway", limited_to(1000))
    assert worst(result) == {"gateway.body-limit": "error", "gateway.html-error": "warning"}


def test_a_body_limit_above_the_context_is_no_fault():
    assert worst(planted("openai-chat", "gateway", limited_to(4000))) == {}


def test_a_413_for_too_many_tokens_is_not_a_body_limit():
    body = {"error": "Input validation error: `inputs` must have less than 128 tokens. Given: 232"}
    assert worst(planted("tei-embed", "gateway.body-limit", limited_to(1000, lambda: Response(body, 413)))) == {}


def long_stream(place, fault, duration_s=5, **options):
    def on_long_answers(request, answer):
        return fault(request, answer) if "lighthouse" in str(request.json) else answer(request)

    with serving(place, on_long_answers, natural_length=500, **options) as server:
        return probe(server, place, "gateway.stream-cut", long_stream_s=duration_s)


@pytest.mark.parametrize(
    ("place", "cut"),
    [*((place, cut_after) for place in GENERATING), ("openai-chat", end_after), ("ollama-chat", end_after)],
)
def test_a_long_stream_is_cut_off(place, cut):
    result = long_stream(place, through(lambda response: cut(response, 20)))
    assert worst(result) == {"gateway.stream-cut": "error"}


@pytest.mark.parametrize(
    ("fault", "options", "status"),
    [
        (through(lambda response: response), {"itl": 0.01, "duration_s": 0.5}, "passed"),
        (through(lambda response: response), {}, "inconclusive"),
        (lambda request, answer: error(request, 400), {}, "inconclusive"),
        (through(lambda response: end_after(response, 0, {"error": "too many tokens"})), {}, "inconclusive"),
    ],
    ids=["lasts", "ends early", "refused", "refused in the stream"],
)
def test_a_long_stream_is_not_cut_off(fault, options, status):
    assert run_of(long_stream("openai-chat", fault, **options), "gateway.stream-cut").status == status


@pytest.mark.parametrize(("context", "title"), [(4096, "A request size limit"), (256, "A large body gets")])
def test_a_server_error_for_a_large_body_is_told_from_the_context_limit(context, title):
    with serving("openai-chat", limited_to(10_000, lambda: Response("", 500)), context=context) as server:
        (finding,) = probe(server, "openai-chat", "gateway.body-limit", "context", "response").findings
    assert (finding.check, finding.severity) == ("gateway.body-limit", "error")
    assert finding.title.startswith(title)
    assert "a body of 10," in finding.observed
