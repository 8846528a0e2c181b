"""Which canaries are chosen, when they are sent, and how many wrong answers it takes to fail a stage."""

import random
from contextlib import closing

import pytest

from infercheck.discovery.resolve import resolve
from infercheck.load.content.canary import Answer, Canary, find_miss, is_answer
from infercheck.load.content.pacing import CanaryPacer
from infercheck.load.content.selection import select_canaries
from infercheck.load.records.format import CanaryMark
from infercheck.load.scenario.target import TargetSettings
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.load.stats.content import CanaryEvidence
from infercheck.protocols.core.judge import judge
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Reply
from infercheck.transport.client import open_transport
from infercheck.transport.endpoint import Tls
from tests.answers.test_garbage import SALAD
from tests.load.content.saying import says
from tests.mock import MockServer, error, on
from tests.mock.language import obey


def chosen_on(server, protocol=None, **workload):
    """The canaries, and the bodies of the requests that it took to choose them."""
    endpoint = TargetSettings(url=server.url).endpoint(None, {}, Tls(), 30)
    bodies = []
    with closing(open_transport(endpoint)) as transport:
        found = resolve(endpoint, transport, protocol=protocol)

        def send(request, timeout_s):
            bodies.append(request.body)
            return judge(found.protocol, transport.send(found.server.endpoint, request, timeout_s))

        return select_canaries(found, WorkloadSettings(**workload), (), send), bodies


def mark(question, wrong=False, **fields):
    fields = {"answered": True, "defect": "wrong-answer" if wrong else None, "e2e_ms": 30} | fields
    return CanaryMark(part=0, question=question, sent_s=0, **fields)


def breaks(marks):
    evidence = CanaryEvidence()
    for each in marks:
        evidence.add(each)
    return evidence.broken


@pytest.mark.parametrize(
    ("flavour", "protocol", "options"),
    [
        ("vllm", "openai-chat", {}),
        ("vllm", "openai-chat", {"reasoning": True}),
        ("vllm", "openai-completions", {}),
        ("vllm", "anthropic-messages", {}),
        ("vllm-pooling", "openai-embeddings", {}),
        ("vllm-pooling", "rerank", {}),
    ],
)
def test_a_healthy_model_gets_five_canaries(flavour, protocol, options):
    with MockServer(flavour, context=1024, **options) as server:
        chosen, _ = chosen_on(server, protocol)
    assert (len(chosen.canaries), chosen.missing_because, chosen.sampled) == (5, None, False)


@pytest.mark.parametrize(("text", "garbage"), [("tok " * 16, False), ("one two three", False), ("!" * 16, True)])
def test_a_model_that_cannot_answer_costs_two_requests(text, garbage):
    with MockServer("vllm", faults=[says(lambda _: text)]) as server:
        chosen, bodies = chosen_on(server)
    assert (chosen.canaries, chosen.garbage_alone, len(bodies)) == ([], garbage, 2)
    assert "even without load" in chosen.missing_because


@pytest.mark.parametrize("damaged", ["the the of", "!" * 16])
def test_canaries_that_break_only_when_repeated_are_kept_to_fail_the_stage(damaged):
    seen = set()

    def garbage_from_the_cache(request):
        prompt = str(request.json.get("messages"))
        return damaged if prompt in seen else seen.add(prompt)

    with MockServer("vllm", faults=[says(garbage_from_the_cache)]) as server:
        assert len(chosen_on(server)[0].canaries) == 5


def test_a_polite_refusal_is_no_wrong_answer():
    canary, refusal = Canary(question=0, prompt=""), "I can only help with questions about your account."
    assert not is_answer(Task.GENERATE, canary, Reply(pieces=[refusal]))
    with MockServer(
        "vllm", faults=[says(lambda request: refusal if "capital" in str(request.json) else None)]
    ) as server:
        assert len(chosen_on(server)[0].canaries) == 4


def test_token_noise_is_garbage_even_before_the_load():
    with MockServer("vllm", faults=[says(lambda _: SALAD)]) as server:
        assert chosen_on(server)[0].garbage_alone


def test_along_the_workloads_path_only_misses_in_a_row_count():
    assert not breaks(mark(n % 3, wrong=n % 8 > 0, along_path=True) for n in range(1000))
    assert breaks(mark(n % 3, wrong=True, along_path=True) for n in range(12))
    assert breaks(mark(n % 3, wrong=True, garbled=True, along_path=True) for n in range(3))


def test_a_server_that_refuses_temperature_gets_canaries_that_may_miss_more():
    @on("/chat/completions")
    def refuses(request, answer):
        return error(request, 400) if "temperature" in request.json else answer(request)

    with MockServer("vllm", faults=[refuses]) as server:
        chosen, _ = chosen_on(server)
    assert (len(chosen.canaries), chosen.sampled) == (5, True)


def test_a_canary_goes_to_the_same_model_but_is_not_shaped_by_extra_or_served_from_a_response_cache():
    extra = {
        "options": {"num_ctx": 8192, "temperature": 2},
        "min_tokens": 99,
        "response_format": {"type": "json_object"},
    }
    with MockServer("vllm") as server:
        chosen, bodies = chosen_on(server, extra=extra)
    assert len(chosen.canaries) == 5
    assert all(body["options"] == {"num_ctx": 8192} and body["temperature"] == 0 for body in bodies)
    assert len({str(body) for body in bodies}) == len(bodies) == 10


@pytest.mark.parametrize(
    ("text", "defect", "garbled"),
    [
        ("The code word is Walrus.", None, None),
        ("The code word is a secret.", "wrong-answer", False),
        ("The code word is tiger.", "crossed", True),
        ("!" * 16, "repeated-token", True),
        (" walrus." + "\n" * 14, "repeated-token", False),
        ("", "blank", False),
    ],
)
def test_a_slip_is_told_from_garbage_and_from_the_answer_to_another_request(text, defect, garbled):
    canaries = [Canary(question=number, prompt="") for number in range(5)]
    miss = find_miss(Task.GENERATE, canaries[0], Reply(pieces=[text]), canaries)
    assert (miss and miss.defect, miss and miss.garbled) == (defect, garbled)


@pytest.mark.parametrize(
    ("vector", "defect"),
    [([1, 0.05], None), ([0, 1], "crossed"), ([1, 1], "wrong-vector"), ([0, 0], "wrong-vector"), ([1], "wrong-vector")],
)
def test_a_vector_may_drift_but_not_change(vector, defect):
    canaries = [Canary(question=n, prompt="", alone=Answer(vectors=[v])) for n, v in enumerate(([1, 0], [0, 1]))]
    miss = find_miss(Task.EMBED, canaries[0], Reply(vectors=[vector]), canaries)
    assert (miss and miss.defect) == defect


@pytest.mark.parametrize(("scores", "wrong"), [([(1, 0.88), (0, 0.11)], False), ([(0, 0.9), (1, 0.1)], True)])
def test_scores_stay_with_their_documents(scores, wrong):
    canary = Canary(question=0, prompt="", alone=Answer(scores=[0.1, 0.9]))
    assert bool(find_miss(Task.RANK, canary, Reply(scores=scores))) == wrong


def test_chance_misses_do_not_break_canaries():
    assert not breaks(mark(n % 5, wrong=n == 0) for n in range(3))
    assert not breaks(mark(n % 5, wrong=n % 5 < 2) for n in range(1000)), "two questions that batching always tips"
    assert not breaks(mark(n % 5, wrong=n % 51 == 0) for n in range(10_000)), "rare misses in a long stage"
    assert not breaks(mark(n % 5, wrong=n % 4 == 0, sampled=True) for n in range(1000))
    assert not breaks(mark(n % 5, answered=False) for n in range(100))


def test_faults_break_canaries_however_late_or_rare():
    assert breaks(mark(n % 5, wrong=n >= 996) for n in range(1000))
    assert breaks(mark(n % 5, wrong=n % 3 == 0) for n in range(12))
    assert breaks(mark(n % 5, wrong=n in (1, 902), garbled=n in (1, 902)) for n in range(1000))
    assert breaks(mark(n % 5, wrong=True, sampled=True) for n in range(12))


@pytest.mark.parametrize("always_missed", [None, 2])
def test_canaries_take_under_a_hundredth_of_the_time_and_of_the_tokens(always_missed):
    chance = random.Random(0)
    pacer = CanaryPacer([Canary(question=n, prompt="", alone_s=0.02, tokens=30) for n in range(5)], open_loop=False)
    seconds = tokens = 0
    for _ in range(5000):
        took_s, computed = chance.uniform(0.2, 1), chance.randrange(100, 400)
        seconds, tokens = seconds + took_s, tokens + computed
        pacer.earn(took_s, computed)
        while pacer.is_due or pacer.is_confirming:
            pacer.spend(mark(pacer.next.question, wrong=pacer.next.question == always_missed), 30)
    assert 0.005 < pacer.sent * 30 / tokens < 0.01
    assert pacer.sent * 0.03 / seconds < 0.01


def test_a_chatty_model_gets_room_for_its_answer():
    preamble = "Great question, and I am very glad to help you with it today, so let me now look at all that you said:"

    @on("/chat/completions")
    def chatty(request, answer):
        message = request.json["messages"][-1]
        message["content"] = f"Repeat: {preamble.rstrip(':')} {obey(message['content'])}"
        return answer(request)

    with MockServer("vllm", faults=[chatty], context=1024, itl=0) as server:
        assert len(chosen_on(server)[0].canaries) == 5
