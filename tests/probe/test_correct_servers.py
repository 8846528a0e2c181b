"""No false alarms: a correct server gets no finding, however odd its model."""

import pytest

from infercheck.probe.expectation import Expectation
from infercheck.probe.registry import CHECKS
from tests.mock import MockGrpcServer, MockServer
from tests.mock.flavours import FLAVOURS
from tests.mock.media import audio_server
from tests.probe.planting import ANSWER_FAMILIES, GENERATING, PLACES, but, probe, serving
from tests.probe.probing import run

ODD_MODELS = {
    "reasons first": {"reasoning": True},
    "differs between greedy runs": {"unsteady": True},
    "sends several tokens a chunk": {"tokens_per_chunk": 5},
    "ends after one token": {"natural_length": 1},
}
ODD_ON_EVERY_PROTOCOL = {
    "wordy": {"reasoning": True, "unsteady": True, "tokens_per_chunk": 3},
    "terse": {"ignores_prompt": True, "natural_length": 1},
}


def assert_silent(result, but_for=None):
    shown = [each for each in result.findings if each.severity != "info" and (each.check, each.severity) != but_for]
    assert [(each.check, each.protocol, each.observed) for each in shown] == []
    assert result.verdict == "pass"
    assert any(surface.state == "working" for surface in result.surfaces)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_the_whole_catalogue_is_silent_and_cheap(flavour):
    with MockServer(flavour) as server:
        assert_silent(run(server.url))
    assert server.engine.output_tokens <= 5000


@pytest.mark.parametrize(("flavour", "models"), [("triton", ()), ("caikit", ()), ("tgis", ("m",))])
def test_the_whole_catalogue_is_silent_over_grpc(flavour, models):
    with MockGrpcServer(flavour) as server:
        assert_silent(run(server.url, target={"models": models}))


@pytest.mark.parametrize("oddity", ["refuses_optional", "ignores_prompt"])
def test_every_check_gets_to_run_and_is_silent_on_a_server_that(oddity):
    ran = {"gateway.cooldown"}  # It applies only once a cooldown has been seen.
    for place in ("openai-chat", "openai-embeddings", "rerank", "systemone", "kserve-v2"):
        queries = [Expectation(protocol=place, input=[1, 2, 3, 4], refuses=key) for key in (None, "no-key")]
        target = {"models": (PLACES[place][1],), "forbidden_key": "viewer-key", "expectations": queries}
        settings = {"level": "disruptive", "key": "owner-key", "required": (place,), "long_stream_s": 30}
        with serving(place, api_key="owner-key", forbidden_key="viewer-key", **{oddity: True}) as server:
            result = run(server.url, protocols=[place], target=target, **settings)
        assert_silent(result, but_for=("output.wrong-answer", "warning") if oddity == "ignores_prompt" else None)
        ran |= {each.check for surface in result.surfaces for each in surface.checks}
    # The rest of `drift` needs a reference, a baseline or an adapter, and is seen to be silent in its own tests.
    ran |= {"client.too-large", "concurrency.interference", "relation.previous-response", "relation.token-count"}
    with audio_server() as server:
        result = run(server.url, "media")
    ran |= {each.check for surface in result.surfaces for each in surface.checks}
    # So is `input`, which needs the user's own requests.
    assert ran - {"drift.replicas"} == {check.id for check in CHECKS if check.family not in ("drift", "input")}
    assert "drift.replicas" in ran


@pytest.mark.parametrize("model", ODD_MODELS)
def test_the_whole_catalogue_is_silent_on_a_model_that(model):
    with serving("openai-chat", **ODD_MODELS[model]) as server:
        assert_silent(probe(server, "openai-chat"))


@pytest.mark.parametrize("model", ODD_ON_EVERY_PROTOCOL)
@pytest.mark.parametrize("place", but(GENERATING, "openai-chat"))
def test_an_odd_model_is_no_fault_on_any_protocol(place, model):
    with serving(place, **ODD_ON_EVERY_PROTOCOL[model]) as server:
        assert_silent(probe(server, place, *ANSWER_FAMILIES))


@pytest.mark.parametrize("place", PLACES)
def test_refusing_every_optional_parameter_passes(place):
    with serving(place, refuses_optional=True) as server:
        result = probe(server, place, "stream", "parameter", "usage")
    assert_silent(result)
    runs = [each for surface in result.surfaces for each in surface.checks if each.check.startswith(ANSWER_FAMILIES)]
    # To refuse a parameter is all that its own check asks. Any other check is left with nothing to judge.
    for refused in (each for each in runs if "refused" in (each.note or "")):
        assert (refused.status, refused.refused) == (
            ("passed", False) if "parameter." in refused.check else ("inconclusive", True)
        )


def test_a_model_that_never_writes_a_word_is_one_fault():
    with serving("openai-chat", natural_length=0) as server:
        result = probe(server, "openai-chat")
    assert [each.check for each in result.findings if each.severity != "info"] == ["hidden.empty-answer"]
