import pytest

from tests.mock import Response, drop, error, hang
from tests.probe.breaking import CHAT, answering, cases, crash, raising, refusing
from tests.probe.planting import planted, probe, serving, worst
from tests.probe.probing import found, states

EVERY_SHAPE = ["openai-embeddings", "tgi", "rerank", "systemone", "kserve-v1", "tgis-grpc"]


@pytest.mark.parametrize("place", EVERY_SHAPE)
def test_a_mistake_that_only_the_engine_refuses_must_not_become_a_500(place):
    assert worst(planted(place, "status.server-error", refusing(crash))) == {"status.server-error": "error"}


@pytest.mark.parametrize(
    ("place", "when", "case"),
    [
        (CHAT, lambda request: b'"arguments":"{"' in request.raw, "cut-off tool arguments in the history"),
        (CHAT, lambda request: b"\\ud83d" in request.raw, "half a surrogate pair in the text"),
        (CHAT, lambda request: "min_p" in request.json, "sampling parameters that some engines lack"),
        ("openai-responses", lambda request: request.json and "input" not in request.json, "`input` missing"),
        ("anthropic-messages", lambda request: request.json.get("messages", 0) is None, "`messages` null"),
        (
            "kserve-v2",
            lambda request: b'"inputs":[{' in request.raw and b"shape" not in request.raw,
            "`inputs.0.shape` missing",
        ),
        ("llamacpp", lambda request: not request.raw, "an empty body"),
    ],
)
def test_the_finding_names_the_mistake(place, when, case):
    result = planted(place, "status.server-error", answering(crash, when))
    assert case in cases(result, "status.server-error")
    assert len(cases(result, "status.server-error")) <= 6


def test_a_valid_schema_that_the_server_lacks_must_not_become_a_500():
    fault = answering(crash, lambda request: b'"schema"' in request.raw)
    with serving(CHAT, fault) as server:
        result = probe(server, CHAT, "parameter.json-schema", "response")
    assert [finding.evidence.status for finding in result.findings] == ["500"]


@pytest.mark.parametrize("status", [503, 500])
def test_an_unknown_model_over_grpc_must_be_not_found(status):
    fault = answering(raising(status), lambda request: "no-such-model" in str(request.json))
    result = planted("kserve-v2-grpc", "status.server-error", fault)
    assert "an unknown model" in cases(result, "status.server-error")
    assert result.findings[0].curl.startswith("grpcurl")


def test_tgi_reports_its_own_failures_with_424():
    fault = refusing(lambda request: error(request, 424), lambda request: b'"top_p"' in request.raw)
    assert "top_p 2" in cases(planted("tgi", "status.server-error", fault), "status.server-error")


@pytest.mark.parametrize("failure", [hang, lambda request: drop()], ids=["hang", "drop"])
def test_a_mistake_that_gets_no_answer(failure):
    with serving("openai-embeddings", answering(failure, lambda request: not request.raw)) as server:
        result = probe(server, "openai-embeddings", "status", "health.died", timeout_s=1)
    assert worst(result) == {"status.no-answer": "error"}
    assert cases(result, "status.no-answer") == {"an empty body"}


@pytest.mark.parametrize(
    ("defaults", "check"), [({"model": "m"}, "status.unknown-model"), ({"input": "a"}, "status.nonsense-accepted")]
)
def test_lenience_is_a_warning(defaults, check):
    def lenient(request, answer):
        request.json.update(defaults)
        return answer(request)

    assert worst(planted("openai-embeddings", "status", lenient)) == {check: "warning"}


@pytest.mark.parametrize(
    "leak",
    [
        'Traceback (most recent call last):\n  File "/app/server.py", line 7, in embed',
        "aresponses() missing 1 required positional argument: 'input'",
        "java.lang.NullPointerException\n\tat org.example.Server.embed(Server.java:12)",
    ],
)
def test_a_leaked_exception(leak):
    result = planted("openai-embeddings", "status", refusing(lambda request: error(request, 400, leak)))
    assert worst(result) == {"status.traceback": "warning"}


def test_any_4xx_will_do():
    assert worst(planted("openai-embeddings", "status", refusing(lambda request: Response("no", 418)))) == {}


def test_a_stream_that_always_fails_is_not_blamed_on_each_mistake():
    assert worst(planted(CHAT, "status", answering(crash, lambda request: request.json.get("stream") is True))) == {}


def test_a_model_without_metadata_that_hangs_is_broken_and_gets_no_mistakes():
    with serving("kserve-v1", answering(hang, lambda request: True), metadata=False) as server:
        result = probe(server, "kserve-v1", "status", "response", timeout_s=0.7)
    assert (found(result), len(server.posts(":predict"))) == ({"response.no-answer"}, 2)


def test_a_model_without_metadata_is_not_called_broken():
    with serving(
        "kserve-v1",
        answering(crash, lambda request: "/sum" in request.path and request.json.get("instances")),
        metadata=False,
    ) as server:
        result = probe(server, "kserve-v1", "status", "response", "health", "mismatch")
    assert (found(result), states(result)["sum", "kserve-v1"]) == (set(), "unknown")
