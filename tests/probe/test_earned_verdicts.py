"""What was not checked does not pass, and a healthy server is not blamed."""

import itertools

import pytest

from infercheck import api
from infercheck.answers.refusals import is_polite_refusal
from infercheck.protocols.http_json.errors import reports_failure
from tests.mock import MockServer, error, on
from tests.mock.tampering import changing, tampering
from tests.probe.breaking import answering
from tests.probe.planting import planted, run_of, worst

CHAT = "openai-chat"


def probed(*faults, mock=None, **options):
    with MockServer("vllm", faults=faults, **{"context": 4096} | (mock or {})) as server:
        return api.probe(server.url, **{"protocol": CHAT} | options)


def codes(result):
    return [problem.code for problem in result.problems]


def rate_limit(request):
    response = error(request, 429)
    response.headers["retry-after"] = "0"
    return response


def test_a_family_that_was_asked_for_and_refused_cannot_pass():
    no_tools = answering(lambda request: error(request, 400), lambda request: "tools" in request.json)
    result = probed(no_tools, only=["tools", "usage"])
    assert (result.verdict, codes(result)) == ("invalid", ["left-unchecked"])
    assert probed(no_tools, only=["tools", "usage"], skip="tools").verdict == "pass"


def test_a_name_that_applies_nowhere_cannot_pass():
    result = probed(only=["auth", "response.malformed"])
    assert (result.verdict, result.problems[0].message) == ("invalid", "No check of auth applies.")


@pytest.mark.parametrize("flag", ["protocol", "require"])
def test_a_named_protocol_behind_a_rate_limit_is_neither_passed_nor_failed(flag):
    limited = on("/responses")(lambda request, _: rate_limit(request))
    options = {flag: [CHAT, "openai-responses"]}
    result = probed(limited, only=["response.malformed", "health"], level="gentle", **options)
    assert (result.verdict, codes(result)) == ("invalid", ["left-unchecked"])


def expecting(*faults, mock=None, **expected):
    config = {"expect": [{"protocol": CHAT, "input": "What is the capital of France?"} | expected]}
    return probed(*faults, mock=mock, config=config, only="expect", level="gentle")


@pytest.mark.parametrize("reasoning_tokens", [4, 300, 900])
def test_an_expectation_is_judged_after_the_reasoning(reasoning_tokens):
    mock = {"reasoning": True, "reasoning_tokens": reasoning_tokens}
    assert expecting(mock=mock, equals="Paris").verdict == "pass"
    assert expecting(mock=mock, equals="Rome").verdict == "fail"


def test_an_expectation_without_an_answer_is_undecided():
    assert expecting(mock={"reasoning": True, "reasoning_tokens": 4000}, equals="Paris").verdict == "invalid"
    assert (
        expecting(answering(rate_limit, lambda request: b"France" in request.raw), equals="Paris").verdict == "invalid"
    )


def test_reasoning_in_the_text_neither_meets_nor_spoils_an_expectation():
    inline = changing("content", to=lambda text: f"<think>Rome? No.</think>{text}")
    assert expecting(inline, equals="Paris").verdict == "pass"
    assert expecting(inline, contains="Rome").verdict == "fail"


def now_and_then(change):
    count = itertools.count(1)
    return tampering(after=lambda each: "What is" in each.ask.turns[-1] and next(count) % 4 == 0 and change(each))


def saying(text):
    return now_and_then(lambda generation: setattr(generation, "steps", [("text", text)]))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("I'm sorry, but that is outside my area.", {}),
        ("Let's keep to your savings account, shall we?", {"output.intermittent": "warning"}),
        ("river stone morning", {"output.intermittent": "error"}),
    ],
)
def test_a_refusal_now_and_then_is_no_broken_answer(text, found):
    assert worst(planted(CHAT, "output.intermittent", saying(text))) == found


def test_a_model_that_declines_every_easy_question_is_not_called_wrong():
    declines = changing("content", to=lambda _: "I can only help with questions about your account.")
    result = planted(CHAT, "output.wrong-answer", declines)
    assert (worst(result), run_of(result, "output.wrong-answer").status) == ({}, "inconclusive")


def test_a_guardrails_fixed_reply_is_held_to_no_parameter():
    refusal = "Sorry, I can only help with your account here."

    def fixed(generation):
        generation.steps = [("text", f" {word}") for word in refusal.split()]
        generation.tool, generation.finish, generation.output_tokens = None, "end", len(generation.steps)

    assert worst(planted(CHAT, "parameter.stop", tampering(after=fixed))) == {}
    assert worst(planted(CHAT, "parameter.json-schema", tampering(after=fixed))) == {}
    assert worst(planted(CHAT, "tools.choice-ignored", tampering(after=fixed))) == {}


def test_garbage_in_the_reasoning_is_garbage():
    def spoil(generation):
        generation.steps = [(kind, "!!!!" if kind == "reasoning" else text) for kind, text in generation.steps]

    result = planted(CHAT, "output.degenerate", tampering(after=spoil), reasoning=True, reasoning_tokens=30)
    assert worst(result) == {"output.degenerate": "error"}


def test_a_filter_that_stops_some_questions_is_no_error():
    def filtered(request, answer):
        if b"code word" not in request.raw:
            return answer(request)
        blank = changing("content", to=lambda _: "")
        return changing("finish_reason", to=lambda _: "content_filter")(request, lambda each: blank(each, answer))

    result = probed(filtered, only=["output", "hidden.server-ended"])
    assert {(each.check, each.severity) for each in result.targets[0].findings} == {("hidden.server-ended", "info")}


@pytest.mark.parametrize(
    ("text", "is_refusal"),
    [
        ("I can't help with that.", True),
        ("Unfortunately, I am not able to discuss geography.", True),
        ("This request was blocked by our content policy.", True),
        ("The capital of France is Lyon.", False),
        ("Sorry" + "!" * 64, False),
    ],
)
def test_polite_refusals(text, is_refusal):
    assert is_polite_refusal(text) is is_refusal


@pytest.mark.parametrize(
    "document",
    [
        {"message": "Internal Server Error"},
        {"msg": "503 Service Unavailable", "request_id": "a1"},
        {"message": "Endpoint request timed out"},
        {"message": "CUDA out of memory. Tried to allocate 2 GiB"},
        {"data": None, "errors": [{"message": "Cannot read the input", "path": ["predict"]}]},
        {"errors": {"text": ["This field is required."]}},
        {"success": False, "message": "Try again"},
        {"status": "fail", "message": "Model is not loaded", "label": "none"},
    ],
)
def test_an_error_under_a_200(document):
    assert reports_failure(document)


@pytest.mark.parametrize(
    "document",
    [
        {"message": "An error in your sentence is the verb."},
        {"corrected": "He goes home.", "errors": ["agreement"]},
        {"errors": [{"offset": 3, "message": "The verb does not agree."}]},
        {"status": "fail", "reason": "a scratch on the lid"},
        {"status": "failed", "message": "Two welds are cracked.", "defects": 2},
        {"ok": False, "reason": "toxic", "score": 0.97},
    ],
)
def test_a_prediction_that_only_sounds_like_an_error(document):
    assert not reports_failure(document)
