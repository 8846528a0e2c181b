"""Generated requests find a fault that needs two features, and name exactly those two."""

import itertools
import json
import random

import pytest

from infercheck.probe.config import Waiver
from infercheck.probe.generated.covering import Covering
from infercheck.probe.generated.features import Effect, Feature, Hides, as_sent, hidden_by
from infercheck.probe.waivers import apply_waivers
from infercheck.results.compare_probe import compare_probe
from infercheck.results.probe import ProbeResult
from tests.mock import MockServer
from tests.mock.faults import cut_after, drop_events, error
from tests.mock.tampering import changing, only_streamed, overriding
from tests.probe.planting import planted, probe, run_of, serving, worst

CHAT = "openai-chat"
FAMILIES = ("combination", "relation", "output.with-parameter", "response", "stream", "usage", "tools.server-error")


def turns(body, role=None):
    return [each for each in body.get("messages", ()) if role in (None, each["role"])]


def neighbours(body):
    return set(itertools.pairwise(each["role"] for each in turns(body)))


def form(body):
    return (body.get("response_format") or {}).get("type")


# How a server would notice each feature. Features in one group rule each other out, or imply each other.
GROUPS = (
    {"stream": lambda body: body.get("stream")},
    {"max-completion-tokens": lambda body: "max_completion_tokens" in body},
    {"choices": lambda body: body.get("n") == 2, "default-sampling": lambda body: "temperature" not in body},
    {"seed": lambda body: body.get("seed")},
    {"top-p": lambda body: body.get("top_p")},
    {"top-k": lambda body: body.get("top_k") == 20, "top-k-off": lambda body: body.get("top_k") == -1},
    {"penalties": lambda body: body.get("presence_penalty")},
    {"logprobs": lambda body: body.get("logprobs")},
    {"stop": lambda body: body.get("stop"), "stop-string": lambda body: isinstance(body.get("stop"), str)},
    {
        "reasoning-on": lambda body: body.get("reasoning_effort") == "low",
        "thinking-off": lambda body: "chat_template_kwargs" in body,
    },
    {"json-schema": lambda body: form(body) == "json_schema", "json-object": lambda body: form(body) == "json_object"},
    {
        "tools": lambda body: body.get("tools"),
        "many-tools": lambda body: len(body.get("tools", ())) > 8,
        "tool-choice-required": lambda body: body.get("tool_choice") == "required",
        "tool-choice-named": lambda body: isinstance(body.get("tool_choice"), dict),
        "tool-choice-none": lambda body: body.get("tool_choice") == "none",
        "one-call": lambda body: body.get("parallel_tool_calls") is False,
    },
    {
        "tool-round": lambda body: turns(body, "tool"),
        "third-round": lambda body: sum("tool_calls" in each for each in turns(body)) > 2,
        "user-after-tool": lambda body: ("tool", "user") in neighbours(body),
        "empty-result": lambda body: any(not each["content"] for each in turns(body, "tool")),
    },
    {"user-twice": lambda body: ("user", "user") in neighbours(body)},
    {"system": lambda body: turns(body)[0]["role"] == "system", "developer": lambda body: turns(body, "developer")},
    {"content-parts": lambda body: any(isinstance(each["content"], list) for each in turns(body))},
    {"long-prompt": lambda body: any(len(str(each["content"])) > 2000 for each in turns(body, "user"))},
    {"non-ascii": lambda body: not json.dumps(body, ensure_ascii=False).isascii()},
    {"user-id": lambda body: body.get("user")},
)
HAS = {name: has for group in GROUPS for name, has in group.items()}
PAIRS = [pair for first, second in itertools.combinations(GROUPS, 2) for pair in itertools.product(first, second)]


def when(names, fault):
    def conditional(request, answer):
        is_met = request.json.get("messages") and all(HAS[name](request.json) for name in names)
        return fault(request, answer) if is_met else answer(request)

    return conditional


def status(code, message="the engine raised an exception"):
    return lambda request, answer: error(request, code, message)


def generated(*faults, place=CHAT, only=FAMILIES, **options):
    with serving(place, *faults, **{"context": 8192, **options}) as server:
        return probe(server, place, *only)


def named(result):
    assert result.problem is None
    return [(each.check, set(each.needs)) for each in result.findings]


@pytest.mark.parametrize("pair", random.Random(22).sample(PAIRS, 20), ids="+".join)
def test_a_fault_behind_a_pair_is_shrunk_to_exactly_that_pair(pair):
    result = generated(when(pair, status(500)), only=["combination.failure"])
    assert named(result) == [("combination.failure", set(pair))]


def made_up_features(chance):
    features = []
    for number in range(chance.randint(2, 30)):
        parent = chance.choice(features) if features and chance.random() < 0.3 else None
        slot = "" if parent else chance.choice(["", "", "a", "b"])
        traits = {"hides": chance.choice([Hides.NOTHING] * 6 + list(Hides)), "tokens": chance.choice([0] * 9 + [500])}
        features.append(Feature(str(number), "", None, Effect.NONE, slot=slot, parent=parent, **traits))
    return features


@pytest.mark.parametrize("seed", range(10))
def test_every_pair_that_can_be_sent_meets_in_a_row_that_does_not_hide_it(seed):
    features = made_up_features(random.Random(seed))
    covering, forbidden = Covering(features, 10_000), as_sent(*features[-2:])
    covering.forbid(forbidden)
    rows = covering.plan()

    def is_possible(row):
        slots = [each.slot for each in row if each.slot]
        return len(slots) == len(set(slots)) and not forbidden <= row

    assert rows == covering.plan()
    assert all(map(is_possible, rows))
    for pair in filter(is_possible, itertools.starmap(as_sent, itertools.product(features, repeat=2))):
        most = max(hidden_by(pair), Hides.THE_ANSWER if any(each.is_costly for each in pair) else Hides.NOTHING)
        assert any(pair <= row and hidden_by(row) <= most for row in rows), pair


def test_the_same_requests_are_sent_in_every_run():
    def bodies():
        with serving(CHAT, context=8192) as server:
            assert probe(server, CHAT, "combination").findings == []
        return [each.json for each in server.log]

    assert bodies() == bodies()


def test_one_cause_is_one_finding_that_says_what_it_needs():
    def crashes(request, answer):
        return status(500)(request, answer) if request.json.get("stop") and form(request.json) else answer(request)

    (finding,) = generated(crashes).findings
    assert finding.needs == ["stop", "response-format"]
    assert finding.observed.startswith("500 when `stop` and a JSON schema (or JSON mode) are sent together; each works")
    assert not any(f'"{field}"' in finding.curl for field in ("tools", "logprobs", "n", "stream", "seed"))


def test_a_second_combination_is_new_against_a_baseline_and_a_waiver():
    old, new = (when(pair, status(500)) for pair in (("stop", "seed"), ("logprobs", "system")))
    before, after = (
        ProbeResult(verdict="fail", targets=[generated(*faults, only=["combination"])])
        for faults in ([old], [old, new])
    )
    compare_probe(before, after)
    apply_waivers([Waiver(check="combination.failure", needs=["stop", "seed"], reason="known")], after.targets, None)
    standing = {frozenset(each.needs): (each.baseline, bool(each.waived)) for each in after.targets[0].findings}
    assert standing == {
        frozenset({"stop", "seed"}): ("unchanged", True),
        frozenset({"logprobs", "system"}): ("new", False),
    }


def test_what_a_written_request_meets_too_keeps_its_id_and_gains_its_needs():
    fault = when(("stream", "json-schema"), status(500))
    (alone,) = generated(fault, only=["output.json", "response"]).findings
    (explained,) = generated(fault, only=["output.json", "response", "combination"]).findings
    assert (explained.id, explained.check) == (alone.id, "response.server-error")
    assert (alone.needs, explained.needs) == ([], ["stream", "json-schema"])


def test_a_size_is_shrunk_too():
    (finding,) = generated(when(("many-tools", "seed"), status(500)), only=["combination"]).findings
    assert "it takes 9 tools, not 8" in finding.observed


def without_done(request, answer):
    return drop_events(answer(request), lambda event: event == "[DONE]")


def dropping(field):
    def fault(request, answer):
        request.json.pop(field)
        return answer(request)

    return fault


def without_system(request, answer):
    request.json["messages"] = turns(request.json)[1:]
    return answer(request)


def rewriting(change):
    return changing("content", to=lambda text: change(text) if isinstance(text, str) else text)


FAULTS = {
    "no terminator": (("stream", "developer"), without_done, "stream.no-terminator"),
    "a refused order of roles": (("user-after-tool",), status(400, "wrong order"), "combination.refused"),
    "logprobs dropped": (("logprobs", "stop"), dropping("logprobs"), "combination.ignored"),
    "a schema dropped": (("json-schema", "user-twice"), dropping("response_format"), "combination.ignored"),
    "one choice": (("choices", "tools"), overriding(choices=1), "combination.ignored"),
    "a system message lost in streams": (("stream", "system"), without_system, "relation.stream"),
    "text lost": (("seed", "user-twice"), rewriting(lambda text: text[:-2]), "relation.unused-feature"),
    "garbage": (("penalties", "system"), rewriting(lambda text: "!" * 64), "output.with-parameter"),
    "a renamed call": (("tool-choice-named", "top-p"), changing("name", to=str.upper), "combination.tool-call"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_is_no_error_status_is_shrunk_too(name):
    needs, fault, check = FAULTS[name]
    assert named(generated(when(needs, fault), only=[check, "combination"])) == [(check, set(needs))]


@pytest.mark.parametrize("echo", ["[type=model_type, input_value={}, input_type=list]", "'loc': (), 'input': {}"])
def test_a_refusal_that_quotes_the_request_is_still_one_cause(echo):
    def refuse(request, _):
        return error(request, 400, f"Input should be a string {echo.format(turns(request.json, 'tool')[-1])}")

    result = generated(when(("tool-round", "content-parts"), refuse), only=["combination"])
    assert named(result) == [("combination.refused", {"tool-round", "content-parts"})]


def test_text_that_a_streamed_schema_loses_is_one_finding():
    fault = when(("stream", "json-schema"), rewriting(lambda text: ""))
    result = generated(fault, only=["output.json", "output.with-parameter", "relation"])
    assert [each.check for each in result.findings] == ["output.json"]


def test_a_leaked_tag_is_not_blamed_on_the_sampling_settings():
    fault = when(("stop", "user-twice"), rewriting(lambda text: f"</think>{text}"))
    (finding,) = generated(fault, only=["output.with-parameter"]).findings
    assert (finding.fixer, "parser" in finding.fix) == ("makers", True)


def test_a_stop_string_may_take_every_log_probability_with_it():
    def fault(request, answer):
        matches = isinstance(stop := request.json["stop"], list) and len(stop) > 1
        return (dropping("logprobs") if matches else lambda *_: answer(request))(request, answer)

    assert named(generated(when(("stop", "logprobs"), fault), only=["combination"])) == []


@pytest.mark.parametrize(("change", "severity"), [("{} Use no tool at all.", "warning"), ("{:.8}", "error")])
def test_a_prompt_that_an_unused_feature_lengthens_is_milder_than_one_that_it_cuts(change, severity):
    def fault(request, answer):
        request.json["messages"][-1]["content"] = change.format(str(turns(request.json)[-1]["content"]))
        return answer(request)

    result = generated(when(["user-id"], fault), only=["relation.unused-feature"])
    assert {each.severity for each in result.findings if "prompt" in each.observed} == {severity}


def test_a_continued_turn_that_comes_back_with_the_reply_is_not_counted_as_output():
    def fault(request, answer):
        last = (turns(request.json) or [{}])[-1]
        if last.get("role") != "assistant" or request.json.get("stream") or not isinstance(last["content"], str):
            return answer(request)
        request.json |= {"max_tokens": 1, "max_completion_tokens": 1}
        return rewriting(lambda text: f"{last['content']} {text}")(request, answer)

    assert named(generated(fault, only=["combination.failure", "usage.wrong-count", "parameter.max-tokens"])) == []


def test_a_refused_parameter_is_honest_and_hides_no_other_pair():
    refusals = [when([name], status(400, f"no {name}")) for name in ("top-p", "logprobs", "choices")]
    result = generated(*refusals, when(("stop", "system"), status(500)), only=["combination"])
    assert named(result) == [("combination.failure", {"stop", "system"})]
    assert "logprobs: refused with 400" in run_of(result, "combination.refused").note


@pytest.mark.parametrize("reasoning_tokens", [4, 150])
def test_reasoning_that_only_the_stream_lacks(reasoning_tokens):
    silent = only_streamed(changing("reasoning_content", "reasoning", to=lambda text: ""))
    result = generated(silent, only=["relation.stream"], reasoning=True, reasoning_tokens=reasoning_tokens)
    assert named(result) == [("relation.stream", {"stream"})]


def test_a_batch_that_changes_base64_vectors_only():
    def reverses(request, answer):
        if request.json.get("encoding_format") == "base64" and isinstance(request.json.get("input"), list):
            request.json["input"].reverse()
        return answer(request)

    result = generated(reverses, place="openai-embeddings")
    assert named(result) == [("relation.unused-feature", {"batch", "base64"})]


def test_a_seed_is_judged_only_where_greedy_replies_repeat():
    numbers = itertools.count()
    varying = changing("content", to=lambda text: f"{text} {next(numbers)}")

    def sampling(request, answer):
        return varying(request, answer) if request.json.get("temperature") else answer(request)

    assert worst(planted(CHAT, "relation.seed", sampling)) == {"relation.seed": "warning"}
    assert run_of(planted(CHAT, "relation.seed", varying), "relation.seed").status == "inconclusive"


def test_a_count_that_leaves_out_the_tools():
    def forgets(request, answer):
        return (
            dropping("tools")(request, answer)
            if "count" in request.path and "tools" in request.json
            else answer(request)
        )

    assert named(planted("anthropic-messages", "relation.token-count", forgets)) == [
        ("relation.token-count", {"tools"})
    ]


def test_a_previous_response_that_is_ignored():
    def forgets(request, answer):
        request.json.pop("previous_response_id", None)
        return answer(request)

    check = "relation.previous-response"
    assert worst(planted("openai-responses", check, forgets)) == {check: "error"}


def test_a_small_default_limit():
    def limits(request, answer):
        request.json.setdefault("max_tokens", 16)
        return answer(request)

    assert worst(planted(CHAT, "relation.default-limit", limits, itl=0.003)) == {"relation.default-limit": "warning"}


def test_vectors_that_differ_each_time():
    numbers = itertools.count()

    def unsteady(request, answer):
        request.json["input"] = f"word{next(numbers)}"
        return answer(request)

    assert worst(planted("openai-embeddings", "relation.repeat", unsteady)) == {"relation.repeat": "error"}


def test_a_tool_schema_is_shrunk_to_the_construct_that_fails():
    def chokes(request, answer):
        is_met = request.json.get("tool_choice") and b'"maxLength"' in request.raw
        return status(500)(request, answer) if is_met else answer(request)

    assert named(generated(chokes, only=["tools.server-error"])) == [("tools.server-error", {"schema-max-length"})]


def test_an_unknown_context_gets_no_prompt_of_many_times_its_size():
    with MockServer("generic", context=256) as server:
        assert probe(server, CHAT, "combination", "response").findings == []
    assert max(len(each.raw) for each in server.log) < 6000


def test_a_stream_that_breaks_where_the_whole_reply_gets_a_500_is_the_same_cause():
    def raises(request, answer):
        return cut_after(answer(request), 1) if request.json.get("stream") else status(500)(request, answer)

    result = generated(when(["seed"], raises), only=["combination"], context=2048)
    assert named(result) == [("combination.failure", {"seed"})]
