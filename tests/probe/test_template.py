"""Every part of a conversation reaches the model or is refused."""

import pytest

from tests.mock.faults import error, on
from tests.mock.tampering import changing, objects_in, omitting, overriding, tampering
from tests.probe.planting import planted, run_of, serving, worst
from tests.probe.probing import run

CHAT = "openai-chat"
LOST = "template.lost-message"


def rewriting(edit, *paths):
    """`edit` changes each object of a request in place."""

    @on(*paths)
    def fault(request, answer):
        for each in list(objects_in(request.json)):
            edit(each)
        return answer(request)

    return fault


def blanking(field, **match):
    return rewriting(lambda each: match.items() <= each.items() and field in each and each.update({field: ""}))


def first_part_only(each):
    for key in ("content", "system"):
        if isinstance(each.get(key), list):
            each[key] = each[key][:1]


def first_system_message_for_all(each):
    system = [message for message in each.get("messages", []) if message["role"] == "system"]
    for message in system:
        message["content"] = system[0]["content"]


def cases(result):
    return {case for finding in result.findings for case in finding.cases}


@pytest.mark.parametrize(
    ("place", "fault", "lost"),
    [
        (CHAT, blanking("content", role="system"), "the system message"),
        ("openai-responses", blanking("instructions"), "`instructions`"),
        ("anthropic-messages", rewriting(first_part_only), "the second system text part"),
        ("ollama-chat", blanking("content", role="assistant"), "the first assistant turn"),
    ],
)
def test_the_lost_place_is_named(place, fault, lost):
    result = planted(place, LOST, fault)
    assert worst(result) == {LOST: "error"}
    assert lost in cases(result)
    assert "the first user turn" not in cases(result)


@pytest.mark.parametrize(
    ("place", "fault", "lost"),
    [
        (CHAT, blanking("content", role="tool"), "the last tool result"),
        ("anthropic-messages", blanking("content", type="tool_result"), "the second of two tool results"),
        ("openai-responses", blanking("arguments"), "a tool call's arguments"),
    ],
)
def test_lost_tool_data_is_named(place, fault, lost):
    result = planted(place, "template.lost-tool-data", fault)
    assert worst(result) == {"template.lost-tool-data": "error"}
    assert lost in cases(result)


@pytest.mark.parametrize(
    ("fault", "severity", "advice"),
    [
        (rewriting(first_system_message_for_all), "warning", "merge them into one"),
        (rewriting(lambda each: each.get("role") == "system" and first_part_only(each)), "warning", "-format string"),
        (blanking("content", role="developer"), "warning", "send it as `system`"),
        (blanking("content", role="system"), "error", "Check --chat-template and"),
    ],
)
def test_the_advice_fits_what_models_own_templates_lose(fault, severity, advice):
    (finding,) = planted(CHAT, LOST, fault).findings
    assert (finding.severity, advice in finding.fix) == (severity, True)


def test_a_loss_on_one_route_is_not_blamed_on_the_template():
    with serving(CHAT, rewriting(first_part_only, "/messages")) as server:
        (finding,) = run(server.url, LOST, protocols=[CHAT, "anthropic-messages"]).findings
    assert (finding.severity, finding.fixer, "use openai-chat" in finding.fix) == ("error", "makers", True)


def test_what_the_template_of_gpt_oss_leaves_out_is_a_warning():
    def harmony(each):
        each.pop("$defs", None)
        for call in each.get("tool_calls", [])[1:]:
            call["function"]["arguments"] = "{}"

    with serving(CHAT, rewriting(harmony)) as server:
        result = run(server.url, "template.lost-tool-data", protocols=[CHAT])
    assert worst(result) == {"template.lost-tool-data": "warning"}
    assert cases(result) == {"`$defs` in a tool's schema", "the second of two parallel calls"}


def test_a_template_without_tools_earns_one_warning():
    no_definitions = overriding(tools={}, tool_text="", tool_choice="auto")
    with serving(
        CHAT, no_definitions, rewriting(lambda each: each.pop("tool_calls", None) and each.update(content=""))
    ) as server:
        result = run(server.url, "template", "tools")
    assert [(each.check, each.severity) for each in result.findings] == [("template.no-tools", "warning")]


def test_lost_definitions_are_an_error_if_the_template_renders_calls():
    result = planted(CHAT, "template", overriding(tools={}, tool_text="", tool_choice="auto"))
    assert (worst(result), cases(result)) == ({"template.lost-tool-data": "error"}, {"a tool's description"})


def test_tools_that_only_one_route_drops_are_an_error():
    with serving(CHAT, rewriting(lambda each: each.pop("tools", None), "/messages")) as server:
        result = run(server.url, "template.no-tools", "template.lost-tool-data")
    assert [(each.check, each.protocol) for each in result.findings] == [
        ("template.lost-tool-data", "anthropic-messages")
    ]


@pytest.mark.parametrize(("status", "found"), [(400, {}), (500, {"template.server-error": "error"})])
def test_a_conversation_may_be_refused_but_not_crash(status, found):
    def fault(request, answer):
        return error(request, status) if b'"developer"' in request.raw else answer(request)

    assert worst(planted(CHAT, "template", fault)) == found


def test_reading_one_part_of_a_responses_output_message_is_a_warning():
    result = planted("openai-responses", LOST, rewriting(lambda each: "status" in each and first_part_only(each)))
    assert (worst(result), cases(result)) == ({LOST: "warning"}, {"an assistant's second text part"})


def test_a_repeated_message_is_a_warning():
    twice = rewriting(
        lambda each: each.update(instructions=f"{each['instructions']} " * 2) if "instructions" in each else 0
    )
    result = planted("openai-responses", "template.repeated-message", twice)
    assert (worst(result), cases(result)) == ({"template.repeated-message": "warning"}, {"`instructions`"})


def test_counts_that_leave_out_cached_tokens_blame_nothing():
    def without_cached(generation):
        generation.prompt_tokens -= generation.cached_tokens

    assert worst(planted(CHAT, "template", tampering(recalling, without_cached))) == {}


def recalling(ask):
    """Lets the mock's model, which reads only the last turn, read them all."""
    ask.turns = [" ".join(ask.turns)]


def test_the_models_answer_outranks_an_estimated_count():
    @on()
    def estimated(request, answer):
        words = len(str(request.json["messages"][-1]).split())
        return changing("prompt_tokens", to=lambda _: words)(request, answer)

    assert worst(planted(CHAT, LOST, estimated, tampering(before=recalling))) == {}


def test_without_counts_recall_is_weaker_evidence():
    uncounted = (omitting("usage"), tampering(before=recalling))
    assert worst(planted(CHAT, LOST, *uncounted)) == {}
    result = planted(CHAT, LOST, blanking("content", role="developer"), *uncounted)
    assert worst(result) == {LOST: "warning"}
    assert "a developer message" in cases(result)
    assert run_of(planted(CHAT, LOST, *uncounted, ignores_prompt=True), LOST).status == "inconclusive"
