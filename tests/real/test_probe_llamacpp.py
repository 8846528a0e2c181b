import re

from tests.real import servers
from tests.real.reproducing import FAULT_FAMILIES, assert_reproduced, checks_of, errors, probe, rerun, routes

CHAT = "POST /v1/chat/completions"
# A long prompt takes a CPU several seconds, so each build gets them on one route.
ONLY_CHAT = ("--protocol", "openai-chat")


def test_b9222_answers_bad_bodies_with_500(llamacpp_b9222):
    target = probe(llamacpp_b9222.url, only=("status", "mismatch", "health"))
    assert checks_of(errors(target)) == {"status.server-error"}
    found = routes(target, "status.server-error")
    assert set(found) == {CHAT, "POST /v1/completions", "POST /v1/responses", "POST /v1/messages", "POST /completion"}
    assert all("malformed JSON" in finding["cases"] for finding in found.values())
    assert "tool without a function" in found[CHAT]["cases"]
    assert "`messages` missing" in set(found["POST /v1/messages"]["cases"]) - set(found[CHAT]["cases"])
    assert_reproduced(errors(target))


def test_b9222_handles_overflow_correctly(llamacpp_b9222):
    target = probe(llamacpp_b9222.url, *ONLY_CHAT, only=("context", "hidden"))
    assert target["findings"] == []
    assert {run["status"] for run in target["surfaces"][0]["checks"]} == {"passed"}


def test_b6191_cuts_long_prompts_and_answers_ollamas_route_in_another_shape():
    with servers.llamacpp("b6191") as server:
        target = probe(server.url, *ONLY_CHAT, "--protocol", "ollama-chat", only=FAULT_FAMILIES)
        assert checks_of(errors(target)) == {
            "context.silent-truncation",
            "status.server-error",
            "mismatch.false-success",
        }
        _, output = rerun(routes(target, "context.silent-truncation")[CHAT])
        assert int(re.search(r'"prompt_tokens":(\d+)', output)[1]) < 512
        assert_reproduced(errors(target, "status"))


def test_b6191_without_context_shift_hides_the_refusal_in_the_stream():
    with servers.llamacpp("b6191", "--no-context-shift") as server:
        target = probe(server.url, *ONLY_CHAT, only=("context", "hidden"))
        (finding,) = errors(target)
        status, output = rerun(finding)
    assert (finding["check"], status) == ("hidden.stream-error", "200")
    assert "a prompt just over the limit, streamed" in finding["cases"]
    assert "\nerror: " in output


def test_embeddings_stop_at_the_batch_size():
    with servers.llamacpp("b9222", "--embeddings", "--pooling", "mean", "-b", "256", "-ub", "256") as server:
        target = probe(server.url, "--protocol", "openai-embeddings", only=("context",))
        assert checks_of(errors(target)) == {"context.lower-than-advertised", "context.server-error"}
        assert_reproduced(errors(target))
