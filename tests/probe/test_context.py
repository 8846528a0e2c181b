import re

import pytest

from infercheck.probe.settings import DEFAULT_PROMPT_BUDGET
from tests.mock import MockServer, Response, error, hang, on
from tests.probe.breaking import CHAT, answering, cases, crash, is_inference, refusing, words_in
from tests.probe.planting import planted, probe, run_of, serving, worst
from tests.probe.probing import found, run

LIMIT = 256
ONE_PASS = ["openai-embeddings", "tei-embed", "ollama-embed", "rerank", "score", "decisions", "systemone"]


def is_long(request):
    return words_in(request) > 128


def cuts_to(words):
    def fault(request, answer):
        if is_inference(request):
            request.raw = re.sub(rb"(?: hello){%d,}" % words, b" hello" * words, request.raw)
        return answer(request)

    return fault


def no_limit_stated(request):
    return error(request, 400, "Too long")


def note(result):
    return run_of(result, "context.silent-truncation").note


def test_a_clean_refusal_and_clamping_are_noted_and_pass():
    result = planted(CHAT, "context")
    assert worst(result) == {}
    assert "a prompt just over the limit, streamed: refused with 400" in note(result)
    assert "prompt + max_tokens over the limit: clamped" in note(result)


@pytest.mark.parametrize(
    ("fault", "check", "handling"),
    [
        (cuts_to(LIMIT - 20), "context.silent-truncation", "silently truncated"),
        (refusing(lambda request: Response({"choices": []}), is_long), "context.empty-answer", "empty answer"),
        (refusing(lambda request: Response({"error": "no"}), is_long), "context.hidden-error", "error hidden in a 200"),
        (refusing(crash, is_long), "context.server-error", "failed with 500"),
        (refusing(hang, lambda r: is_long(r) and not r.json.get("stream")), "context.no-answer", "hung"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_bad_ways_of_handling_overflow_are_told_apart(fault, check, handling):
    with serving("openai-completions", fault) as server:
        result = probe(server, "openai-completions", "context", timeout_s=1)
    assert worst(result) == {check: "error"}
    assert f"a prompt just over the limit: {handling}" in note(result)


def test_an_overflow_hidden_in_the_stream_is_reported_once():
    fault = refusing(
        lambda request: Response(events=[{"error": "long"}]), lambda r: is_long(r) and r.json.get("stream")
    )
    with serving("sglang", fault) as server:
        result = probe(server, "sglang", "context", "hidden.stream-error")
    assert worst(result) == {"hidden.stream-error": "error"}
    assert cases(result, "hidden.stream-error") == {"a prompt just over the limit, streamed"}
    assert {each.status for each in result.surfaces[0].checks if each.check.startswith("context")} == {"passed"}


def test_a_prompt_cut_to_half_the_window():
    def halves(request, answer):
        return cuts_to(LIMIT // 2)(request, answer) if words_in(request) > LIMIT - 20 else answer(request)

    result = planted("ollama-chat", "context", halves)
    assert worst(result) == {"context.silent-truncation": "error"}
    assert result.findings[0].by_design


def test_old_messages_dropped_to_make_room():
    @on()
    def forgets(request, answer):
        del request.json["messages"][:-1]
        return answer(request)

    result = planted(CHAT, "context", forgets)
    assert cases(result, "context.silent-truncation") == {"a conversation just over the limit"}


@pytest.mark.parametrize("place", ONE_PASS)
def test_embeddings_rankings_and_decisions_at_the_limit(place):
    assert worst(planted(place, "context", refusing(crash, is_long))) == {"context.server-error": "error"}
    assert "context.silent-truncation" in worst(planted(place, "context", cuts_to(LIMIT - 30)))


@pytest.mark.parametrize("place", [CHAT, "openai-embeddings", "rerank"])
def test_a_batch_size_below_the_context(place):
    assert set(worst(planted(place, "context", answering(crash, is_long)))) == {
        "context.lower-than-advertised",
        "context.server-error",
    }
    assert set(worst(planted(place, "context", answering(no_limit_stated, is_long)))) == {
        "context.lower-than-advertised"
    }


def test_refusing_prompt_plus_cap_is_no_fault():
    fault = answering(no_limit_stated, lambda request: words_in(request) + request.json["max_tokens"] > LIMIT)
    result = planted(CHAT, "context", fault)
    assert worst(result) == {}
    assert "prompt + max_tokens over the limit: refused with 400" in note(result)


def test_generation_past_the_limit():
    @on()
    def shifts(request, answer):
        request.engine.context = LIMIT * (1 if request.json["max_tokens"] == 1 else 2)
        return answer(request)

    assert worst(planted(CHAT, "context", shifts)) == {"context.window-shift": "warning"}


def searched(*faults, context, **settings):
    with MockServer("generic", context=context, faults=faults) as server:
        result = run(server.url, "context", protocols=[CHAT, "openai-completions"], **settings)
    return result, [len(request.raw.split()) for request in server.posts() if words_in(request) > 80], server


def test_an_unpublished_limit_is_read_from_an_error():
    result, _, _ = searched(context=1000)
    assert (result.surfaces[0].context_limit, result.surfaces[0].context_limit_source) == (1000, "an error message")
    assert found(result) == set()


@pytest.mark.parametrize(
    ("fault", "checks"),
    [
        (refusing(no_limit_stated, is_long), set()),
        (refusing(crash, is_long), {"context.server-error"}),
        (cuts_to(2980), {"context.silent-truncation"}),
    ],
)
def test_a_search_finds_the_limit_and_never_more_than_doubles(fault, checks):
    result, _, server = searched(fault, context=3000)
    assert found(result) == checks
    assert 2900 <= result.surfaces[0].context_limit <= 3010
    accepted = 0
    for request in server.posts():
        assert words_in(request) <= max(2 * accepted, 72)
        accepted = max(accepted, request.prompt_tokens)


@pytest.mark.parametrize("budget", [0, 1000, 20_000])
def test_the_prompt_budget_is_never_exceeded(budget):
    result, sizes, _ = searched(refusing(no_limit_stated, is_long), context=100_000, prompt_budget=budget)
    assert budget // 4 <= sum(sizes) <= budget
    assert {each.status for each in result.surfaces[0].checks} == {"inconclusive"}
    assert "--prompt-budget" in note(result)


def test_the_default_budget_covers_every_route_of_a_128k_model():
    with MockServer(context=131_072) as server:
        result = run(server.url, "context")
    runs = [each for surface in result.surfaces for each in surface.checks]
    assert sum(surface.state == "working" for surface in result.surfaces) == 6
    assert {each.status for each in runs} == {"passed"}
    assert sum(words_in(request) for request in server.posts()) <= DEFAULT_PROMPT_BUDGET
