import hashlib
import math
import random
from types import SimpleNamespace

import pytest

from infercheck.answers.fingerprint import prompts
from infercheck.answers.fingerprint.distance import Method, distance, total_variation
from infercheck.answers.fingerprint.reading import json_fields, outputs_of, positions_of
from infercheck.results.fingerprint import Answer, Position


def position(**top):
    return Position(token=max(top, key=top.get), top=top)


def test_the_inputs_do_not_change_without_a_new_version():
    names = [name for task in ("generate", "embed", "rank") for name in prompts.short_inputs(task)]
    texts = [prompts.input_text(name, chat) for name in (*names, *prompts.LONG_TOKENS) for chat in (True, False)]
    assert (prompts.VERSION, hashlib.sha256(repr(texts).encode()).hexdigest()[:12]) == (1, "69b7636a4ddb")
    assert not set("'\"") & set("".join(texts))


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (position(a=0.6, b=0.4), position(a=0.7, b=0.3), 0.1),
        (position(a=1.0), position(b=1.0), 1.0),
        (position(a=0.3, b=0.101), position(a=0.3, c=0.1), 0.001),
    ],
)
def test_total_variation(one, other, expected):
    assert total_variation(one, other) == total_variation(other, one) == pytest.approx(expected)


def test_sure_positions_and_those_after_a_differing_token_do_not_count():
    one = Answer(positions=[position(think=1.0), position(a=0.55, b=0.45), position(x=1.0)])
    other = Answer(positions=[position(think=1.0), position(a=0.45, b=0.55), position(y=1.0)])
    assert distance(Method.PROBABILITIES, [(one, other)]) == pytest.approx(0.1)


@pytest.mark.parametrize(("one", "other"), [(" the", "\u0120the"), (" the", "\u2581the"), ("", "<|im_end|>")])
def test_servers_may_spell_a_token_differently(one, other):
    read = [positions_of([SimpleNamespace(token=each, logprob=-0.1, top_logprobs=None)]) for each in (one, other)]
    assert read[0] == read[1] != []


def test_a_projected_vector_keeps_its_distance():
    chance = random.Random(0)
    vector = [chance.gauss(0, 1) for _ in range(4096)]
    moved = [value + chance.gauss(0, 0.1) for value in vector]
    pair = tuple(Answer(outputs=outputs_of({"vector": each})) for each in (vector, moved))
    assert len(pair[0].outputs["vector"].numbers) == 32
    assert distance(Method.SCORES, [pair]) == pytest.approx(0.1, rel=0.3)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"request_id": "b", "latency_ms": 90, "model_version": "2"}, 0),
        ({"rows": [{"label": "dog", "score": 0.8}]}, 1),
        ({"rows": [{"label": "cat", "score": 0.6}]}, 0.25),
        ({"rows": [{"label": "cat", "score": math.nan}]}, 1),
        ({"class": 702}, 1),
    ],
)
def test_a_prediction_is_compared_field_by_field_without_its_metadata(changes, expected):
    document = {"rows": [{"label": "cat", "score": 0.8}], "class": 701, "request_id": "a", "latency_ms": 4}
    pair = tuple(Answer(outputs=outputs_of(json_fields(each))) for each in (document, document | changes))
    assert distance(Method.OUTPUTS, [pair]) == pytest.approx(expected)
