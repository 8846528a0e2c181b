"""Behaviour that a server's makers intend, or whose cause is known, gets the severity and advice that fit it."""

import json

import pytest

from infercheck.answers.defects import DefectKind
from infercheck.answers.markers import find_marker
from infercheck.errors import CouldNotTell, NotReady
from infercheck.inputs.inference_services import service_target
from tests.mock import MockServer
from tests.mock.faults import drop_events, error, on
from tests.mock.tampering import changing, ignoring, objects_in, only_streamed, overriding
from tests.probe.planting import planted, worst
from tests.probe.probing import run

CHAT = "openai-chat"


def when(condition, fault):
    return lambda request, answer: fault(request, answer) if condition(request.json) else answer(request)


def refusing(condition):
    return when(condition, lambda request, _: error(request, 400))


def test_tools_that_work_beside_a_format_when_strict_are_a_warning_that_names_the_flag():
    def has_no_strict_tool(body):
        return "response_format" in body and not any(tool["function"].get("strict") for tool in body.get("tools", ()))

    (finding,) = planted(CHAT, "tools.response-format", when(has_no_strict_tool, overriding(tools={}))).findings
    assert (finding.severity, finding.fixer, finding.by_design) == ("warning", "configuration", True)
    assert "--tool-strict-level function" in finding.fix


def test_refusals_that_openai_and_mistral_make_are_no_errors():
    no_properties = refusing(
        lambda body: any(each.get("parameters") == {"type": "object"} for each in objects_in(body))
    )
    assert worst(planted(CHAT, "tools.refused", no_properties)) == {}
    beside = refusing(lambda body: any(each.get("tool_calls") and each.get("content") for each in objects_in(body)))
    (finding,) = planted(CHAT, "tools.refused", beside).findings
    assert (finding.severity, finding.needs) == ("warning", ["text-beside-call"])


@pytest.mark.parametrize(("paths", "fixer"), [(["/responses"], "makers"), ([], "configuration")])
def test_a_conversation_that_only_one_route_refuses_is_not_blamed_on_the_template(paths, fixer):
    def has_a_result(body):
        return any(each.get("role") == "tool" or "output" in each for each in objects_in(body))

    with MockServer("vllm", faults=[on(*paths)(refusing(has_a_result))]) as server:
        result = run(server.url, "tools.refused", protocols=[CHAT, "openai-responses"])
    (finding,) = (each for each in result.findings if each.protocol == "openai-responses")
    assert (finding.severity, finding.fixer) == ("error", fixer)
    assert "--tool-call-parser" not in finding.fix


def test_the_tool_parser_is_advised_only_where_no_call_is_parsed():
    (unparsed,) = planted(CHAT, "parameter.tool-choice", ignoring("tools", "tool_choice"), natural_length=5).findings
    assert (unparsed.fixer, "--tool-call-parser" in unparsed.fix) == ("configuration", True)
    (parsed,) = planted(CHAT, "parameter.tool-choice", ignoring("tool_choice"), natural_length=5).findings
    assert (parsed.fixer, "--tool-call-parser" in parsed.fix) == ("makers", False)


def test_a_second_choice_without_a_finish_reason_still_counts_as_a_choice():
    def ends_the_second(event):
        return any(each.get("index") == 1 and each.get("finish_reason") for each in objects_in(event))

    def fault(request, answer):
        return drop_events(answer(request), ends_the_second)

    with MockServer("vllm", faults=[fault]) as server:
        result = run(server.url, "parameter.choices", "usage.wrong-count", protocols=[CHAT])
    assert worst(result) == {"parameter.choices": "warning"}


def test_a_reference_that_the_parser_does_not_follow_is_the_makers():
    def stringified(arguments):
        values = json.loads(arguments)
        return json.dumps({name: json.dumps(each) if isinstance(each, dict) else each for name, each in values.items()})

    fault = when(lambda body: not body.get("stream"), changing("arguments", to=stringified))
    (finding,) = planted(CHAT, "tools.wrong-arguments", fault).findings
    assert (finding.severity, finding.fixer, "`$ref`" in finding.fix) == ("error", "makers", True)


def test_json_that_only_a_stream_loses_names_the_tool_parser():
    fault = when(lambda body: "response_format" in body, only_streamed(changing("content", to=lambda _: "")))
    (finding,) = planted(CHAT, "output.json", fault).findings
    assert "--tool-call-parser" in finding.fix


@pytest.mark.parametrize(("owner", "severity"), [("sglang", "warning"), ("library", "error")])
def test_what_a_thin_route_lacks_is_a_warning(owner, severity):

    with MockServer("ollama", faults=[owned_by(owner), on("/api/chat")(ignoring("stop"))]) as server:
        target = {"models": ("m:latest",)}
        (finding,) = run(server.url, "parameter.stop", protocols=["ollama-chat"], target=target).findings
    assert (finding.severity, finding.by_design) == (severity, owner == "sglang")


def owned_by(owner):
    def fault(request, answer):
        response = answer(request)
        for each in objects_in(response.body):
            if "owned_by" in each:
                each["owned_by"] = owner
        return response

    return fault


@pytest.mark.parametrize(
    ("text", "is_markup"),
    [
        ('<\uff5cDSML\uff5cfunction_calls>\n<\uff5cDSML\uff5cinvoke name="f">', True),
        ("call:get_weather{city:Oslo}", True),
        ("To recall:names{a} is hard. Give me a call: {soon}", False),
    ],
)
def test_call_formats(text, is_markup):
    assert bool(find_marker(DefectKind.TOOL_MARKUP, text)) is is_markup


@pytest.mark.parametrize(("reason", "obstacle"), [("Stopped", CouldNotTell), ("MinimumReplicasUnavailable", NotReady)])
def test_an_llm_service_that_was_stopped(reason, obstacle):
    service = {"status": {"conditions": [{"type": "Ready", "status": "False", "reason": reason}]}}
    assert type(service_target(service).obstacle) is obstacle


def test_an_llm_service_without_a_route():
    addresses = [{"url": "http://chat.example.com"}, {"url": "http://chat.prod.svc"}]
    assert service_target({"status": {"addresses": addresses}}).url == "http://chat.prod.svc"
