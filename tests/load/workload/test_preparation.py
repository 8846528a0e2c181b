from itertools import count

import pytest

from infercheck.errors import InputError
from infercheck.load.workload.calibration import calibrate
from infercheck.load.workload.prepared import PreparedPart
from infercheck.load.workload.signature import workload_signature
from infercheck.load.workload.text import story_prompt
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Model, Option
from infercheck.results.outcomes import Outcome
from tests.mock import error, on

BOTH = (Option.USAGE, Option.FORCE_LENGTH)


def test_two_requests_make_lengths_exact(prepared):
    run = prepared("workload: {prompt_tokens: {min: 10, max: 900}, output_tokens: [3, 70]}")
    assert (run.calibration_requests, run.notes) == (2, {})
    for call in run.calls(6):
        reply = run.send(call)
        assert (reply.prompt_tokens, reply.output_tokens) == (call.asked_prompt_tokens, call.asked_output_tokens)


@pytest.mark.parametrize("characters_per_token", [1, 2.5, 4, 5])
@pytest.mark.parametrize("tokens", [64, 128, 1000, 100_000])
def test_lengths_hold_for_tokenizers_that_split_words(characters_per_token, tokens):
    def counted(text):
        return 25 + int(len(text) / characters_per_token)

    fit = calibrate(lambda text, _: Reply(prompt_tokens=counted(text)), "run", (), tokens, None)
    measured = {"template_tokens": fit.template_tokens, "tokens_per_word": fit.tokens_per_word}
    part = PreparedPart(name="", protocol="", variant=None, model=Model("m"), **measured)
    assert counted(story_prompt("x", part.words_for(tokens))) == pytest.approx(tokens, rel=0.02, abs=2)


@pytest.mark.parametrize("failing", [{0}, {1}, {0, 2}, {0, 1, 2}])
def test_passing_failures_cost_neither_an_option_nor_the_fit(failing):
    numbers = count()

    def send(text, options):
        return Reply(Outcome.EMPTY, 200) if next(numbers) in failing else Reply(prompt_tokens=7 + len(text.split()))

    fit = calibrate(send, "run", BOTH, 128, None)
    assert (fit.options, fit.template_tokens, fit.tokens_per_word) == (BOTH, 7, 1)


def test_a_server_that_always_fails_is_still_loaded(prepared):
    broken = on("/completions")(lambda request, answer: error(request, 500, "out of memory"))
    run = prepared("target: {protocol: openai-chat}", faults=[broken])
    assert "out of memory" in run.notes["not-calibrated"]
    assert run.calibration_requests <= 6


@pytest.mark.parametrize("status", [400, 500])
def test_a_refused_option_is_dropped_and_reported(prepared, status):
    @on("/chat/completions")
    def strict(request, answer):
        return error(request, status, "unknown field") if "ignore_eos" in request.json else answer(request)

    run = prepared("", faults=[strict])
    assert list(run.notes) == ["length-not-forced"]
    assert run.send(run.calls(1)[0]).prompt_tokens == 128


def test_refused_extra_fields_are_the_users_mistake(prepared):
    with pytest.raises(InputError, match=r"refuses the fields in workload\.extra"):
        prepared("workload: {extra: {temperature: -1}}")


def test_a_prompt_shorter_than_the_template_is_reported(prepared):
    assert "at least 4 tokens" in prepared("workload: {prompt_tokens: 1}").notes["prompt-below-template"]


@pytest.mark.parametrize(
    ("text", "flavour", "cause"),
    [
        ("workload: {prompt_tokens: 4000}", "vllm", "4,000 prompt tokens and 128 output tokens, but .* holds 4,096"),
        ("workload: {turns: 17}", "vllm", "in each of 17 turns"),
        ("target: {context_tokens: 200}", "vllm", "holds 200"),
        ("workload: {stream: false}\ngates: [ttft.p95 < 1s]", "vllm", "never have data: .*stream: false"),
        ("target: {protocol: openai-embeddings}\nslo: {tpot: 1s}", "vllm-pooling", "slo.tpot can never have data"),
        ("target: {protocol: rerank}\ngates: [output_tokens_per_s > 1]", "vllm-pooling", "generates no tokens"),
    ],
)
def test_what_could_never_work_is_refused(prepared, text, flavour, cause):
    with pytest.raises(InputError, match=cause):
        prepared(text, flavour)


def test_the_fingerprint_holds_the_workload_and_nothing_else(prepared):
    def of(text):
        run = prepared(text)
        return workload_signature(run.scenario, run.preparation)

    plain = of("stages: [{rate: 2, requests: 5}]")
    same = "seed: 3\ngates: [e2e.p50 < 1s]\nworkload: {prompt_tokens: 128, stream: true}\n"
    assert of(same + "stages: [{users: 1, requests: 1, warmup: yes}, {name: a, rate: 2, requests: 5}]") == plain
    longer = of("workload: {prompt_tokens: 129}\nstages: [{rate: 2, requests: 5}]")
    assert longer == plain | {"parts": [plain["parts"][0] | {"prompt_tokens": 129}]}


def test_a_model_that_is_not_listed_is_used_only_if_it_answers(prepared):
    @on("/chat/completions")
    def has_an_alias(request, answer):
        request.json["model"] = request.json["model"].replace("alias", "m")
        return answer(request)

    run = prepared("target: {protocol: openai-chat, model: alias}", faults=[has_an_alias])
    assert list(run.notes) == ["model-not-listed"]
    assert run.send(run.calls(1)[0]).ok
    with pytest.raises(InputError, match="has no model named 'other'"):
        prepared("target: {protocol: openai-chat, model: other}", faults=[has_an_alias])
