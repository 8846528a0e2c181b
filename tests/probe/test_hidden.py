import pytest

from tests.mock import MockServer, Response, cut_after, end_after, error, on
from tests.mock.tampering import changing
from tests.probe.breaking import CHAT, answering, cases, crash, refusing
from tests.probe.planting import planted, probe, serving, worst
from tests.probe.probing import found, run

STREAM_ERRORS = {
    "an object": b'data: {"error": {"message": "too long", "code": 400}}\n\ndata: [DONE]\n\n',
    "a string": b'data: {"error": "too long", "error_type": "validation"}\n\n',
    "a flat error": b'data: {"object": "error", "message": "too long", "code": 400}\n\n',
    "event: error": b"event: error\ndata: too long\n\n",
    "an error: field": b'error: {"code": 400, "message": "too long"}\n\ndata: [DONE]\n\n',
    "a bare line": b'{"error": "too long"}\n',
}


def streamed(request):
    return request.json.get("stream") is True or request.path.endswith("_stream")


def gentle(place, *faults):
    with serving(place, *faults) as server:
        return probe(server, place, "hidden", level="gentle")


@pytest.mark.parametrize("form", STREAM_ERRORS)
@pytest.mark.parametrize("position", [0, 2])
def test_every_form_of_error_in_a_stream(form, position):
    result = gentle(CHAT, on()(lambda request, answer: end_after(answer(request), position, STREAM_ERRORS[form])))
    assert worst(result) == {"hidden.stream-error": "error"}
    assert "too long" in result.findings[0].observed


@pytest.mark.parametrize("place", [CHAT, "openai-responses", "anthropic-messages", "tgi", "ollama-chat", "llamacpp"])
@pytest.mark.parametrize("stop", [end_after, cut_after])
def test_a_stream_that_just_stops(place, stop):
    count = {"openai-responses": 6, "anthropic-messages": 4}.get(place, 2)
    result = gentle(place, on()(lambda request, answer: stop(answer(request), count)))
    assert worst(result) == {"hidden.cut-short": "error"}


@pytest.mark.parametrize("place", ["anthropic-messages", "ollama-generate", "kserve-v2-generate"])
def test_a_refusal_that_becomes_an_event_is_shown_beside_its_twin(place):
    def late(request):
        if "/api/" in request.path:
            return Response(b'{"error": "Internal"}\n', headers={"content-type": "application/x-ndjson"})
        return Response(events=[{"error": {"message": "Internal", "code": 500}}])

    result = planted(place, "hidden", refusing(late, streamed))
    assert worst(result) == {"hidden.stream-error": "error"}
    assert result.findings[0].expected.endswith("as the same request gets unstreamed")


def test_tgi_validates_after_the_status_line():
    def as_documented(request):
        refusal = {
            "error": "Input validation error: `inputs` must have less than 256 tokens",
            "error_type": "validation",
        }
        return Response(events=[refusal, "[DONE]"] if "/v1/" in request.path else [refusal])

    with MockServer("tgi", faults=[refusing(as_documented, lambda r: streamed(r) and r.json)]) as server:
        result = run(server.url, "hidden", "context", protocols=["tgi", CHAT])
    assert {(each.check, each.route, each.by_design) for each in result.findings} == {
        ("hidden.stream-error", "POST /generate_stream", True),
        ("hidden.stream-error", "POST /v1/chat/completions", True),
    }
    for finding in result.findings:
        assert "a prompt just over the limit, streamed" in finding.cases
        assert finding.expected == "422, as the same request gets unstreamed"


def test_a_short_prompt_with_a_cap_past_the_limit_is_refused_inside_the_stream():
    def refuses(request):
        return Response(events=[{"error": "too many tokens"}, "[DONE]"]) if streamed(request) else error(request, 422)

    result = planted(
        CHAT, "hidden", answering(refuses, lambda request: request.json.get("max_tokens") in range(257, 999))
    )
    assert cases(result, "hidden.stream-error") == {"max_tokens over the limit, streamed"}
    assert result.findings[0].expected == "422, as the same request gets unstreamed"


def test_tgi_failing_with_424_is_broken_and_not_refusing():
    with serving("tgi", answering(lambda request: error(request, 424), lambda request: True)) as server:
        assert found(probe(server, "tgi", "health")) == {"health.ready-but-failing"}


@pytest.mark.parametrize(
    ("body", "check"),
    [
        ({"error": {"message": "bad"}}, "hidden.error-body"),
        ({"error": "bad"}, "hidden.error-body"),
        (b"", "hidden.empty-answer"),
        ({"detail": "bad"}, "hidden.empty-answer"),
        ("Bad request", "hidden.empty-answer"),
    ],
)
def test_a_refusal_dressed_as_200(body, check):
    result = planted("openai-embeddings", "hidden", refusing(lambda request: Response(body)))
    assert worst(result) == {check: "error"}
    assert "`input` missing" in cases(result, check)


def test_a_stream_with_nothing_in_it():
    result = gentle(CHAT, on()(lambda request, answer: end_after(answer(request), 0, "[DONE]")))
    assert worst(result) == {"hidden.empty-answer": "error"}


def test_tritons_grpc_stream_has_no_status_to_refuse_with():
    def without_status_codes(call, answer):
        call.headers.pop("triton_grpc_error", None)
        return answer(call)

    assert worst(planted("kserve-v2-grpc", "hidden", without_status_codes)) == {"hidden.stream-error": "info"}


def test_an_honest_500_hides_nothing():
    assert worst(planted("openai-embeddings", "hidden", refusing(crash))) == {}


def test_an_answer_that_a_filter_ended():
    result = gentle(CHAT, changing("finish_reason", to=lambda reason: reason and "content_filter"))
    assert worst(result) == {"hidden.server-ended": "error"}
    assert "content_filter" in result.findings[0].observed


def test_counted_tokens_without_any_text():
    assert worst(gentle(CHAT, changing("content", to=lambda text: ""))) == {"hidden.empty-answer": "error"}
