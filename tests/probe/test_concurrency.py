import copy
import random
import threading

import pytest

from tests.mock import Response, drop, error, hang
from tests.mock.tampering import changing, is_streamed, tampering
from tests.probe.planting import GENERATING, PLACES, but, planted, probe, run_of, serving, worst

MIX_UP = {"concurrency.mix-up": "error"}


def batching(spoil):
    """Holds the first four requests that have an id until all are there. `spoil` also gets a copy of another."""
    batch, lock, together = [], threading.Lock(), threading.Barrier(4, timeout=10)

    def fault(request, answer):
        with lock:
            place = len(batch) if "x-request-id" in request.headers else 4
            batch.extend([copy.copy(request)] * (place < 4))
        if place >= 4:
            return answer(request)
        together.wait()
        return spoil(request, answer, batch[place - 1])

    return fault


def takes_its_input(request, answer, other):
    request.json = other.json | {name: request.json[name] for name in ("id",) if name in request.json}
    return answer(request)


@pytest.mark.parametrize("place", GENERATING)
def test_words_of_another_request_get_into_an_answer(place):
    def spoil(request, answer, other):
        return tampering(before=lambda spec: spec.turns.append(f"repeat: {other.json}".replace("':", "")))(
            request, answer
        )

    assert worst(planted(place, "concurrency.mix-up", batching(spoil))) == MIX_UP


@pytest.mark.parametrize("place", but(PLACES, *GENERATING))
def test_a_request_gets_the_result_of_another(place):
    assert worst(planted(place, "concurrency.mix-up", batching(takes_its_input))) == MIX_UP


@pytest.mark.parametrize("copies", [0, 4])
@pytest.mark.parametrize(
    ("place", "field"), [("kserve-v1", "predictions"), ("kserve-v2", "data"), ("kserve-v2-grpc", "raw_output_contents")]
)
def test_one_caller_gets_the_whole_batch_and_another_nothing(place, field, copies):
    fault = changing(field, to=lambda values: [values[0] * copies] if "raw" in field else values * copies)
    assert worst(planted(place, "concurrency", batching(lambda request, answer, _: fault(request, answer)))) == MIX_UP


@pytest.mark.parametrize("place", ["openai-chat", "kserve-v2", "kserve-v2-grpc"])
def test_an_answer_has_the_id_of_another_request(place):
    def spoil(request, answer, other):
        return changing("id", to=lambda _: other.headers["x-request-id"])(request, answer)

    assert worst(planted(place, "concurrency.mix-up", batching(spoil))) == MIX_UP


def test_an_answer_names_another_model_only_in_company():
    fault = changing("model", to=lambda _: "other")
    models = {"m": "chat", "other": "chat"}
    in_company = batching(lambda request, answer, _: fault(request, answer))
    assert worst(planted("openai-chat", "concurrency", in_company, models=models)) == {"concurrency.mix-up": "warning"}
    assert worst(planted("openai-chat", "concurrency", fault, models=models)) == {}


def test_text_that_differs_in_company_is_not_a_mix_up():
    result = planted("openai-chat", "concurrency", unsteady=True, ignores_prompt=True)
    assert (worst(result), run_of(result, "concurrency.mix-up").status) == ({}, "inconclusive")


def test_rounding_that_differs_in_company_is_not_a_mix_up():
    fault = changing("embedding", to=lambda vector: [value * 1.003 for value in vector])
    in_company = batching(lambda request, answer, _: fault(request, answer))
    assert worst(planted("openai-embeddings", "concurrency", in_company)) == {}


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_answers_at_random_is_not_a_mix_up(seed):
    chance = random.Random(seed)
    fault = changing("predictions", to=lambda _: [chance.choice(["cat", "dog", "bird"])])
    assert worst(planted("kserve-v1", "concurrency", fault)) == {}


@pytest.mark.parametrize("place", ["openai-chat", "tgis-grpc", "tei-embed", "kserve-v1", "kserve-v2-grpc"])
def test_a_request_fails_only_in_company(place):
    fault = batching(lambda request, answer, _: error(request, 500))
    assert worst(planted(place, "concurrency", fault)) == {"concurrency.overlap-failure": "error"}


def test_overlapping_requests_block_each_other():
    with serving("tei-embed", batching(lambda request, answer, _: hang(request))) as server:
        result = probe(server, "tei-embed", "concurrency", timeout_s=2)
    assert worst(result) == {"concurrency.overlap-failure": "error"}


def test_timing_out_in_the_queue_of_a_slow_server_is_not_a_fault():
    with serving("tei-embed", slots=1, ttft=0.4) as server:
        result = probe(server, "tei-embed", "concurrency.overlap-failure", timeout_s=1.4)
    assert worst(result) == {}


def burst(place, shed, count=20):
    """The server takes 24 requests, and sheds `count` after them."""
    served = []

    def fault(request, answer):
        served.append(request)
        return shed(request) if 24 < len(served) <= 24 + count else answer(request)

    with serving(place, fault) as server:
        return probe(server, place, "concurrency.overload", level="disruptive")


def hidden_in_the_stream(request):
    return Response(events=[{"error": "Model is overloaded"}]) if is_streamed(request) else error(request, 429)


@pytest.mark.parametrize(
    ("place", "shed"),
    [
        ("kserve-v1", lambda request: error(request, 500)),
        ("tgis-grpc", lambda request: error(request, 500)),
        ("openai-chat", lambda request: drop()),
        ("openai-embeddings", lambda request: error(request, 400)),
        ("tgi", hidden_in_the_stream),
    ],
)
def test_overload_gets_the_wrong_status(place, shed):
    assert worst(burst(place, shed)) == {"concurrency.overload": "error"}


@pytest.mark.parametrize(("place", "status"), [("openai-chat", 429), ("tgis-grpc", 503)])
def test_shedding_load_honestly_passes(place, status):
    result = burst(place, lambda request: error(request, status))
    assert worst(result) == {}
    assert "20 got" in run_of(result, "concurrency.overload").note


def test_the_server_does_not_recover_from_overload():
    result = burst("tei-embed", lambda request: error(request, 503) if request.method == "POST" else Response(), 1000)
    assert worst(result) == {"concurrency.overload": "warning"}
