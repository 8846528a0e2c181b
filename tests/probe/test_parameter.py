import base64
import struct

import pytest

from tests.mock.tampering import changing, ignoring, is_streamed, only_streamed, overriding, tampering
from tests.probe.planting import GENERATING, but, planted, probe, run_of, serving, worst

WITH_STOP = but(GENERATING, "openai-responses", "kserve-v2-generate")
WITH_JSON_MODE = ["openai-chat", "openai-responses", "ollama-chat", "ollama-generate"]
WITH_TOOL_CHOICE = ["openai-chat", "openai-responses", "anthropic-messages"]
NO_LOGPROBS = ignoring("logprobs", "top_logprobs", "top_n_tokens", "n_probs", "return_logprob")


def stops_only_at_whole_tokens(spec):
    spec.stops = [stop for stop in spec.stops if " " not in stop]


def as_doubles(vector):
    return base64.b64encode(struct.pack("<16d", *struct.unpack("<16f", base64.b64decode(vector)))).decode()


IGNORED = [
    (but(GENERATING, "kserve-v2-generate"), overriding(cap=200), "max-tokens", "error"),
    (["openai-chat"], only_streamed(overriding(cap=200)), "max-tokens", "error"),
    (["openai-chat"], ignoring("max_completion_tokens"), "max-completion-tokens", "error"),
    (WITH_STOP, tampering(before=stops_only_at_whole_tokens), "stop", "error"),
    (["openai-completions"], only_streamed(ignoring("stop")), "stop", "error"),
    (["openai-chat", "openai-completions"], ignoring("n"), "choices", "error"),
    (["openai-chat", "openai-completions"], NO_LOGPROBS, "logprobs", "error"),
    (
        ["openai-responses", "tgi", "ollama-chat", "ollama-generate", "llamacpp", "sglang"],
        NO_LOGPROBS,
        "logprobs",
        "warning",
    ),
    (["openai-chat"], ignoring("top_logprobs"), "logprobs", "warning"),
    (WITH_JSON_MODE, overriding(schema=None), "json-object", "error"),
    ([*WITH_JSON_MODE, "tgi", "llamacpp", "sglang"], overriding(schema=None), "json-schema", "error"),
    (["openai-chat"], overriding(schema={}), "json-schema", "error"),
    (["anthropic-messages"], overriding(schema=None), "json-schema", "error"),
    (WITH_TOOL_CHOICE, ignoring("tool_choice"), "tool-choice", "error"),
    (["openai-embeddings"], ignoring("encoding_format"), "base64", "error"),
    (
        ["openai-embeddings"],
        changing("embedding", to=lambda v: as_doubles(v) if isinstance(v, str) else v),
        "base64",
        "error",
    ),
    (["openai-embeddings", "tei-embed", "ollama-embed"], ignoring("dimensions"), "dimensions", "error"),
    (["rerank", "caikit/rank", "caikit-grpc/rank"], ignoring("top_n"), "top-n", "error"),
]


@pytest.mark.parametrize(
    ("place", "fault", "name", "severity"), [(place, *row) for places, *row in IGNORED for place in places]
)
def test_a_parameter_is_accepted_and_ignored(place, fault, name, severity):
    assert worst(planted(place, f"parameter.{name}", fault)) == {f"parameter.{name}": severity}


def test_an_ignored_cap_is_not_also_blamed_on_the_counts_or_the_other_name():
    with serving("openai-chat", ignoring("max_tokens")) as server:
        result = probe(server, "openai-chat", "parameter", "usage", "response")
    assert worst(result) == {"parameter.max-tokens": "error"}


def test_a_cap_that_the_model_may_call_something_else_is_inconclusive():
    result = planted("kserve-v2-generate", "parameter.max-tokens", overriding(cap=200))
    assert run_of(result, "parameter.max-tokens").status == "inconclusive"


@pytest.mark.parametrize(("words", "severity"), [(5, "error"), (100, "warning")])
@pytest.mark.parametrize("place", WITH_TOOL_CHOICE)
def test_a_forced_tool_is_not_called(place, words, severity):
    result = planted(place, "parameter.tool-choice", overriding(tool_choice="none"), natural_length=words)
    assert worst(result) == {"parameter.tool-choice": severity}


@pytest.mark.parametrize("place", but(WITH_STOP, "tgi", "caikit", "caikit-grpc"))
def test_the_start_of_a_stop_string_is_streamed(place):
    def leak(generation):
        if generation.stop and is_streamed(generation.call):
            generation.steps[-1] = ("text", generation.stop[:4])

    with serving(place, tampering(after=leak)) as server:
        result = probe(server, place, "parameter.stop", "parameter.stop-leak")
    assert worst(result) == {"parameter.stop-leak": "warning"}


def test_a_model_that_reasons_past_the_cap_is_given_more_room():
    result = planted("openai-chat", "parameter", overriding(schema=None), reasoning=True, reasoning_tokens=60)
    assert worst(result) == {"parameter.json-object": "error", "parameter.json-schema": "error"}


@pytest.mark.parametrize("name", ["max-tokens", "max-completion-tokens", "stop"])
def test_an_answer_too_short_to_tell_is_inconclusive(name):
    result = planted("openai-chat", f"parameter.{name}", natural_length=1)
    assert run_of(result, f"parameter.{name}").status == "inconclusive"
