"""Tool calls arrive whole, and the conversation goes on after them."""

import json
import re

import pytest

from infercheck.answers.structured import schema_error
from infercheck.probe.cases.tool_definitions import ORDINARY_TOOLS
from tests.mock.faults import error
from tests.mock.tampering import changing, editing, only_streamed, overriding, tampering
from tests.probe.planting import planted, probe, run_of, serving, worst

CHAT = "openai-chat"


def chosen_calls(change):
    """A tool parser's fault. Forced calls are decoded under a grammar, and bypass the parser."""

    def after(generation):
        if generation.finish == "tool" and generation.ask.tool_choice == "auto":
            change(generation)

    return tampering(after=after)


def writing(generation, kind, text):
    generation.steps = [(kind, "")] * (len(generation.steps) - 1) + [(kind, text)]


def as_text(template):
    def change(generation):
        writing(generation, "text", template % json.dumps({"name": generation.tool, "arguments": {}}))
        generation.tool, generation.finish = None, "end"

    return chosen_calls(change)


def arguments(change):
    return chosen_calls(lambda generation: writing(generation, "tool", change(generation.text("tool"))))


def values(change):
    return arguments(lambda text: json.dumps({key: change(value) for key, value in json.loads(text).items()}))


def failing(status, *texts):
    return lambda request, answer: error(request, status) if all(t in request.raw for t in texts) else answer(request)


def only_with(field, fault):
    return lambda request, answer: fault(request, answer) if field in request.json else answer(request)


MARKUP = as_text("<tool_call>%s</tool_call>")
FAULTS = {
    "markup in a stream": ("unparsed-call", only_streamed(MARKUP), "<tool_call>"),
    "no arguments": ("broken-call", only_streamed(arguments(lambda text: "" if text == "{}" else text)), "are empty"),
    "arguments encoded twice": ("broken-call", arguments(json.dumps), "is not of type 'object'"),
    "a prefixed name": ("broken-call", chosen_calls(lambda g: setattr(g, "tool", f"functions.{g.tool}")), "functions."),
    "numbers as strings": ("wrong-arguments", values(lambda v: str(v) if type(v) is int else v), "do not fit"),
    "digits as numbers": ("wrong-arguments", values(lambda v: int(v) if v == "10115" else v), "postcode"),
    "escaped twice": ("wrong-arguments", values(lambda v: json.dumps(v)[1:-1] if type(v) is str else v), "twice"),
    "a digit lost": ("stream-differs", only_streamed(arguments(lambda text: text.replace("7.5", "7"))), "other arg"),
    "stop after a call": ("finish-reason", chosen_calls(lambda g: setattr(g, "finish", "end")), "does not say so"),
    "a cut call called whole": (
        "finish-reason",
        tampering(after=lambda g: g.tool and setattr(g, "finish", "tool")),
        "cut off",
    ),
    "a list of types refused": ("refused", failing(400, b'["string","null"]'), "400"),
    "reasoning in the history": ("server-error", failing(500, b"reasoning_content"), "500"),
    "its own ids refused": ("next-round", failing(400, b'"tool_call_id":"call_'), "400"),
    "required ignored": (
        "choice-ignored",
        tampering(before=lambda ask: ask.tool_choice == "required" and setattr(ask, "tool_choice", "auto")),
        "one is required",
    ),
    "text swallowed": (
        "plain-answer",
        only_with("tools", only_streamed(changing("content", to=lambda text: " "))),
        "white space",
    ),
    "the end of a text held back": (
        "plain-answer",
        only_with("tools", only_streamed(changing("content", to=lambda text: text.rstrip(".") + "<"))),
        "streamed text",
    ),
    "a format stops calls": ("response-format", only_with("response_format", overriding(tools={})), "never with it"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_an_error(name):
    check, fault, observed = FAULTS[name]
    result = planted(CHAT, f"tools.{check}", fault, context=512)
    assert worst(result) == {f"tools.{check}": "error"}
    assert observed in result.findings[0].observed


def test_one_cause_is_one_finding_that_shows_both_answers():
    with serving("anthropic-messages", only_streamed(MARKUP)) as server:
        (finding,) = probe(server, "anthropic-messages", "tools", "stream.tool-call", "parameter.tool-choice").findings
    assert finding.answer.startswith("<tool_call>")
    assert finding.good_answer == 'get_weather({"city":"Oslo"})'
    assert "--tool-call-parser" in finding.fix


def test_what_the_simplest_call_shows_is_left_to_the_stream_check():
    from_one = changing("tool_calls", to=lambda calls: [call | {"index": 1} for call in calls])
    with serving(CHAT, from_one) as server:
        assert worst(probe(server, CHAT, "tools.broken-call", "stream.tool-call")) == {"stream.tool-call": "error"}


def test_a_slip_on_one_wording_is_the_models():
    slip = chosen_calls(lambda generation: "in Oslo." in generation.ask.turns[-1] and writing(generation, "tool", "{"))
    assert worst(planted(CHAT, "tools.broken-call", slip)) == {}


def test_a_server_error_on_one_wording_is_a_warning():
    check = "tools.server-error"
    assert worst(planted(CHAT, check, failing(500, b"Call book_room"))) == {check: "warning"}
    assert worst(planted(CHAT, check, failing(500, b"book_room"))) == {check: "error"}


def test_what_a_weak_model_does_both_ways_is_a_warning():
    invents = values(lambda value: "Paris" if value == "Oslo" else value)
    assert worst(planted(CHAT, "tools.wrong-arguments", invents)) == {"tools.wrong-arguments": "warning"}


def test_refusing_all_tools_and_never_calling_are_inconclusive():
    result = planted(CHAT, "tools", failing(400, b'"tools"'))
    assert (result.findings, {(run.status, run.refused) for run in result.surfaces[0].checks}) == (
        [],
        {("inconclusive", True)},
    )
    result = planted("ollama-chat", "tools", ignores_prompt=True)
    assert (result.findings, run_of(result, "tools.broken-call").status) == ([], "inconclusive")


def test_the_ordinary_tools_have_valid_schemas():
    assert {schema_error(each.tool.schema or {}) for each in ORDINARY_TOOLS} == {None}


@pytest.mark.parametrize(("asked", "fixer"), [("", "configuration"), (" and ", "makers")])
def test_the_choice_of_parser_is_blamed_only_if_a_plain_call_comes_as_text(asked, fixer):
    def fault(request, answer):
        is_met = request.json.get("messages") and asked in request.json["messages"][-1]["content"]
        return MARKUP(request, answer) if is_met else answer(request)

    (finding,) = planted(CHAT, "tools.unparsed-call", fault).findings
    assert (finding.severity, finding.fixer) == ("error", fixer)


def test_a_call_that_the_model_miswrote_is_a_warning():
    extra_brace = as_text("<tool_call>%s}</tool_call>")
    assert worst(planted(CHAT, "tools.unparsed-call", extra_brace)) == {"tools.unparsed-call": "warning"}
    assert worst(planted(CHAT, "tools.unparsed-call", only_streamed(extra_brace))) == {"tools.unparsed-call": "error"}


@pytest.mark.parametrize(("written", "severity"), [(str, "warning"), (int, "error")])
def test_logprobs_show_who_turned_a_number_into_a_string(written, severity):
    def with_logprobs(document):
        for choice in document["choices"]:
            for call in choice["message"].get("tool_calls") or ():
                given = json.loads(call["function"]["arguments"])
                text = json.dumps(call["function"] | {"arguments": given | {"nights": written(given["nights"])}})
                choice["logprobs"] = {"content": [{"token": text, "logprob": -0.1}]}

    as_string = arguments(lambda text: re.sub(r'("nights":\s*)(\d+)', r'\1"\2"', text))
    result = planted(CHAT, "tools.wrong-arguments", only_with("logprobs", editing(with_logprobs)), as_string)
    assert worst(result) == {"tools.wrong-arguments": severity}


def test_a_twin_that_reasoned_differently_proves_nothing():
    invents = only_streamed(changing("arguments", to=lambda text: text.replace("O", "Au")))
    other_course = only_streamed(changing("reasoning_content", "reasoning", to=str.upper))
    check = "tools.wrong-arguments"
    assert worst(planted(CHAT, check, invents, reasoning=True)) == {check: "error"}
    assert worst(planted(CHAT, check, invents, other_course, reasoning=True)) == {check: "warning"}
