"""The `output` family on text: the model is made to say something else whenever a condition holds."""

import itertools
import json
import threading

import pytest

from tests.mock import engine, language
from tests.mock.faults import edit_events, on
from tests.probe.planting import GENERATING, probe, run_of, serving, worst
from tests.probe.probing import run

CHAT = "openai-chat"
BANGS = ["!"] * 64


@pytest.fixture
def says(monkeypatch):
    """Takes a function from a generation and its right tokens to the tokens that it is to give instead, or None."""

    def plant(change):
        compose = engine.Generation._compose

        def changed(generation, *arguments):
            pieces = compose(generation, *arguments)
            return change(generation, pieces) or pieces

        monkeypatch.setattr(engine.Generation, "_compose", changed)

    return plant


def output_of(*checks, place=CHAT, faults=(), level="standard", **options):
    with serving(place, *faults, **options) as server:
        return probe(server, place, *(checks or ["output"]), level=level)


def body(generation):
    return generation.call.json


@pytest.mark.parametrize("place", GENERATING)
def test_garbage_is_an_error_on_every_protocol_at_gentle(says, place):
    says(lambda generation, pieces: BANGS)
    result = output_of(place=place, level="gentle")
    assert worst(result) == {"output.degenerate": "error"}
    assert result.findings[0].answer.startswith("!!!!!!!!")


@pytest.mark.parametrize(
    ("before", "after", "check"),
    [
        ([], ["<|im_end|>"], "output.control-token"),
        (["Easy.", "</think>"], [], "output.reasoning-tag"),
        (["Hm,", *language.ramble("thought", 70), "</think>"], [], "output.reasoning-tag"),
        ([], ["\nuser\n", "Thanks"], "output.past-turn"),
    ],
)
def test_what_the_server_should_have_removed(says, before, after, check):
    says(lambda generation, pieces: [*before, *pieces, *after])
    assert worst(output_of(level="gentle")) == {check: "error"}


def test_white_space_is_no_text(says):
    says(lambda generation, pieces: ["\n"] * 64)
    assert worst(output_of(level="gentle")) == {"output.no-text": "error"}


def test_a_simulator_that_loops_gets_one_warning(says):
    says(lambda generation, pieces: language.tokens(" one two three four five six seven eight" * 40))
    assert worst(output_of("output.degenerate", "output.wrong-answer", "output.long-prompt")) == {
        "output.degenerate": "warning"
    }


def test_a_base_model_may_run_on_in_line_breaks(says):
    says(lambda generation, pieces: [" a", " city."] + ["\n"] * 64)
    result = output_of(place="openai-completions")
    assert worst(result) == {}
    assert run_of(result, "output.long-prompt").status == "inconclusive"


def test_a_wordy_model_is_read_only_as_far_as_its_answer(says):
    says(lambda generation, pieces: generation.ask.schema is None and pieces + language.ramble("more", 100))
    with serving(CHAT) as server:
        assert worst(probe(server, CHAT, "output.intermittent", "output.past-turn")) == {}
    assert sum(request.output_tokens > 50 for request in server.posts()) == 2


def test_reasoning_that_leaves_room_for_half_an_answer_is_not_a_wrong_answer(says):
    def change(generation, pieces):
        length = generation.ask.cap - 4 if generation.ask.cap > 128 else 80
        return ["<think>", *language.ramble("thought", length), "</think>", " It", " is", " ", *pieces]

    says(change)
    assert worst(output_of("output.intermittent")) == {}


def test_fragments_in_a_stream_are_shown_beside_the_good_answer(says):
    says(lambda generation, pieces: body(generation).get("stream") and [piece[2:] for piece in pieces])
    (finding,) = output_of(level="gentle").findings
    assert (finding.check, finding.severity) == ("output.wrong-answer", "error")
    assert (finding.answer, finding.good_answer) == ("ris", "Paris")


@pytest.mark.parametrize(
    ("check", "condition"),
    [
        ("output.long-prompt", lambda generation: generation.prompt_tokens > 2048),
        ("output.with-parameter", lambda generation: body(generation).get("logprobs")),
        ("output.with-parameter", lambda generation: "seed" in body(generation)),
        ("output.with-parameter", lambda generation: generation.ask.stops and generation.ask.choices > 1),
    ],
)
def test_one_path_breaks_the_answer(says, check, condition):
    says(lambda generation, pieces: condition(generation) and BANGS)
    result = output_of(context=4096)
    assert worst(result) == {check: "error"}
    assert result.findings[0].good_answer == "walrus"


def test_the_start_of_a_long_prompt_is_forgotten(says):
    says(lambda generation, pieces: generation.prompt_tokens > 2048 and ["No", " idea."])
    assert worst(output_of("output.long-prompt", context=4096)) == {"output.long-prompt": "warning"}


def test_long_prompts_keep_to_the_budget():
    with serving(CHAT, context=4096) as server:
        probe(server, CHAT, "output.long-prompt", "output.prefix-cache", prompt_budget=0)
    assert max(request.prompt_tokens for request in server.posts()) < 50


@pytest.mark.parametrize("stale", [False, True])
def test_a_hit_in_the_prefix_cache_breaks_the_answer(says, stale):
    cache = {}

    def change(generation, pieces):
        prefix = generation.ask.turns[-1][:200]
        is_hit = len(prefix) == 200 and prefix in cache
        first = cache.setdefault(prefix, pieces)
        return is_hit and (first if stale else BANGS)

    says(change)
    assert worst(output_of("output.prefix-cache")) == {"output.prefix-cache": "error"}


def in_a_batch(spoils):
    """Holds each request for a moment. `spoils` gets the models of all that overlapped it, whichever came first."""
    held, lock = {}, threading.Lock()

    def change(generation, pieces):
        model = body(generation)["model"]
        with lock:
            held[generation] = [body(other)["model"] for other in held]
            for batch in held.values():
                batch.append(model)
        generation.call.wait(0.1)
        with lock:
            return spoils(held.pop(generation)) and BANGS

    return change


def test_answers_break_in_a_batch(says):
    says(in_a_batch(lambda models: len(models) > 1))
    assert worst(output_of("output.under-concurrency")) == {"output.under-concurrency": "error"}


def test_answers_break_only_beside_another_adapter(says):
    says(in_a_batch(lambda models: len(set(models)) > 1))
    with serving(CHAT, models={"m": "chat", "adapter": "chat"}) as server:
        result = run(server.url, "output.under-concurrency", protocols=[CHAT])
    assert worst(result) == {"output.under-concurrency": "error"}
    assert "two models" in result.findings[0].cases[0]


@pytest.mark.parametrize("replicas", [2, 5])
def test_one_bad_replica_is_not_blamed_on_a_path(says, replicas):
    turns = itertools.cycle(range(replicas))
    says(lambda generation, pieces: next(turns) == 1 and BANGS)
    assert set(worst(output_of())) - {"output.degenerate"} == {"output.intermittent"}


def test_one_request_spoils_all_later_answers(says):
    spoiled = []

    def change(generation, pieces):
        spoiled.extend(generation.ask.stops)
        return spoiled and BANGS

    says(change)
    checks = ("output.intermittent", "output.with-parameter", "output.stays-broken")
    assert worst(output_of(*checks)) == {"output.stays-broken": "error"}


def test_a_long_answer_falls_apart(says):
    says(lambda generation, pieces: len(pieces) > 9 and language.ramble("story", 200) + BANGS * 9)
    assert worst(output_of("output.long-answer", context=4096)) == {"output.long-answer": "error"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "".join(each if each.isascii() else "\ufffd" for each in text),
        lambda text: text.encode().decode("latin-1"),
        lambda text: "".join(each if each.isascii() else f"<0x{each.encode()[0]:X}>" for each in text),
    ],
)
def test_characters_are_decoded_wrongly(says, damage):
    says(lambda generation, pieces: [damage(piece) for piece in pieces])
    assert worst(output_of("output.unicode")) == {"output.unicode": "error"}


def test_json_stalls_in_white_space(says):
    says(lambda generation, pieces: generation.ask.schema is not None and ["{", '"colour":', *["\n "] * 99])
    checks = ("output.json", "parameter.json-object", "parameter.json-schema")
    assert worst(output_of(*checks)) == dict.fromkeys(checks, "error")


def test_a_nested_schema_is_not_enforced(says):
    says(lambda generation, pieces: "$defs" in (generation.ask.schema or {}) and [json.dumps({"place": "Paris"})])
    (finding,) = output_of("output.json").findings
    assert "does not fit the schema" in finding.observed


def test_json_breaks_only_with_thinking_switched_off(says):
    says(lambda generation, pieces: "chat_template_kwargs" in body(generation) and ["{", *pieces])
    (finding,) = output_of("output.json", reasoning=True).findings
    assert "thinking switched off" in finding.cases[0]


def test_streamed_json_goes_to_the_reasoning_field():
    def move(event):
        for choice in event["choices"]:
            choice["delta"]["reasoning_content"] = choice["delta"].pop("content", None)

    @on()
    def fault(request, answer):
        return edit_events(answer(request), move) if "response_format" in request.json else answer(request)

    (finding,) = output_of("output.json", faults=[fault]).findings
    assert "reasoning field" in finding.observed


def test_a_question_that_comes_back_is_no_answer_though_it_holds_the_code_word(says):
    says(lambda generation, pieces: language.tokens(generation.ask.turns[-1]))
    (finding,) = output_of(level="gentle").findings
    assert (finding.severity, finding.title) == ("error", "The question comes back as the answer")
