import pytest

from tests.mock import MockServer, Response, drop, error, kill, on
from tests.probe.breaking import CHAT, crash, refusing
from tests.probe.probing import found, run, states

KSERVE = [CHAT, "kserve-v1", "kserve-v2"]


def where(result):
    return {(each.check, each.model, each.route) for each in result.findings}


def test_the_wrong_protocol_gets_a_500_in_both_directions():
    with MockServer("kserve", faults=[refusing(crash)]) as server:
        result = run(server.url, "mismatch", protocols=KSERVE)
    assert where(result) >= {
        ("mismatch.server-error", "m", "POST /v1/models/{model}:predict"),
        ("mismatch.server-error", "m", "POST /v2/models/{model}/infer"),
        ("mismatch.server-error", "sum", "POST /openai/v1/chat/completions"),
    }
    assert "broken" not in states(result).values()


def test_a_model_that_is_missing_from_the_openai_list_is_known_by_its_answer():
    unlisted = on("/openai/v1/models", method="GET")(lambda request, answer: error(request, 404))
    with MockServer("kserve", faults=[unlisted, refusing(crash)]) as server:
        result = run(server.url, "mismatch", protocols=KSERVE)
    assert ("mismatch.server-error", "m", "POST /v1/models/{model}:predict") in where(result)


@pytest.mark.parametrize("level", ["gentle", "standard"])
@pytest.mark.parametrize(("model", "check"), [("m", "mismatch.server-error"), ("sum", "response.server-error")])
def test_failing_v2_metadata_is_a_mismatch_unless_the_model_takes_tensors(model, check, level):
    fault = on(f"/v2/models/{model}", method="GET")(lambda request, answer: crash(request))
    with MockServer("kserve", faults=[fault]) as server:
        target = {"sample": [[1, 2, 3, 4]]}
        result = run(server.url, "mismatch", "response.server-error", protocols=KSERVE, level=level, target=target)
    assert where(result) == {(check, model, "GET /v2/models/{model}")}
    assert result.findings[0].protocol == "kserve-v2"


@pytest.mark.parametrize(
    ("flavour", "path", "reply"),
    [
        ("vllm", "/v1/embeddings", {"object": "error", "message": "The model does not support Embeddings API"}),
        ("vllm", "/v1/rerank", {}),
        ("ollama", "/api/embed", {"model": "m:latest", "embeddings": []}),
        ("llamacpp", "/api/chat", {"choices": [{"message": {"content": "Hi"}}]}),
    ],
)
def test_the_wrong_protocol_gets_a_200(flavour, path, reply):
    with MockServer(flavour, faults=[on(path)(lambda request, answer: Response(reply))]) as server:
        result = run(server.url, "mismatch", target={"models": ("m",)})
    assert {(each.check, each.route) for each in result.findings} == {("mismatch.false-success", f"POST {path}")}


@pytest.mark.parametrize(
    ("status", "checks"), [(400, set()), (404, set()), (501, set()), (500, {"mismatch.server-error"})]
)
def test_only_a_5xx_other_than_501_is_a_fault(status, checks):
    with MockServer(faults=[on("/decisions")(lambda request, answer: error(request, status))]) as server:
        result = run(server.url, "mismatch", protocols=[CHAT, "decisions"])
    assert (found(result), states(result)["m", "decisions"]) == (checks, "not-offered")


def test_the_wrong_protocol_loses_the_connection():
    with MockServer(faults=[on("/embeddings")(lambda request, answer: drop())]) as server:
        assert found(run(server.url, "mismatch", protocols=[CHAT, "openai-embeddings"])) == {"mismatch.server-error"}


@pytest.mark.parametrize(("flavour", "protocol"), [("vllm-pooling", CHAT), ("vllm", "openai-embeddings")])
def test_the_wrong_protocol_kills_the_server(flavour, protocol):
    path = "/chat/completions" if protocol == CHAT else "/embeddings"
    with MockServer(flavour, faults=[on(path)(lambda request, answer: kill(request))]) as server:
        result = run(server.url)
    assert [(each.check, each.protocol) for each in result.findings] == [("health.died", protocol)]
