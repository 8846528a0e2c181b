"""Client profiles against planted faults: the rows, whom a finding hurts, its severity, and the gate of --client."""

import json
from xml.etree import ElementTree

import pytest

from infercheck import api
from infercheck.errors import InputError
from infercheck.probe.profiles.profile import profiles
from infercheck.reports.html import render_html
from infercheck.reports.junit import render_junit
from infercheck.reports.markdown import render_markdown
from tests.mock import MockServer, Response, edit_events, error, on
from tests.mock.media import vision
from tests.mock.tampering import changing, editing, ignoring, objects_in, omitting, only_streamed

CHAT, RESPONSES, MESSAGES = "openai-chat", "openai-responses", "anthropic-messages"


def probed(*faults, flavour="vllm", server=None, **options):
    with MockServer(flavour, faults=faults, **{"context": 65536, "natural_length": 6} | (server or {})) as mock:
        return api.probe(mock.url, **{"only": "client"} | options)


def rows(result):
    return {(row.name, row.protocol): row.verdict for row in result.targets[0].clients}


def hurt(result):
    return {row.name: row.verdict for row in result.targets[0].clients if row.verdict != "works"}


def findings(result):
    return [(each.check, each.severity, each.clients) for each in result.targets[0].findings]


def refusing(text, status=400):
    return on()(lambda request, answer: error(request, status) if text in json.dumps(request.json) else answer(request))


def dropping(field, key, value):
    @on()
    def fault(request, answer):
        if isinstance(request.json.get(field), list):
            request.json[field] = [each for each in request.json[field] if each.get(key) != value]
        return answer(request)

    return fault


def test_every_client_works_on_a_correct_server():
    result = probed()
    assert rows(result) == {
        (each.name, protocol): "works" for each in profiles().values() for protocol in each.protocols
    }
    assert (len(profiles()), result.verdict, findings(result)) == (10, "pass", [])


@pytest.mark.parametrize(
    ("client", "text", "needs"),
    [
        ("codex", '"web_search"', "type: web_search"),
        ("codex", '"namespace": "', "namespace"),
        ("codex", '"summary_text"', "type: reasoning"),
        ("claude-code", '"adaptive"', "thinking"),
        ("claude-code", '"is_error": true', "is_error"),
        ("opencode", '"maxLength"', "maxLength"),
        ("openai-python", '"parsed_arguments"', "parsed_arguments"),
    ],
)
def test_a_refusal_is_shrunk_to_the_part_that_it_needs(client, text, needs):
    result = probed(refusing(text), client=client)
    (finding,) = result.targets[0].findings
    assert (result.verdict, finding.check, finding.needs, finding.clients) == (
        "fail",
        "client.refused",
        [needs],
        [client],
    )
    (row,) = (each for each in result.targets[0].clients if each.verdict == "breaks")
    assert row.findings == [finding.id]
    assert needs in row.reason


def test_what_only_a_product_meets_warns_by_default_and_fails_only_its_own_gate():
    fault = dropping("tools", "type", "namespace")
    by_default = probed(fault, protocol=RESPONSES)
    assert (by_default.verdict, findings(by_default)) == ("pass", [("client.lost-part", "warning", ["codex"])])
    assert hurt(by_default) == {"codex": "breaks"}
    assert probed(fault, client="codex").verdict == "fail"
    assert probed(fault, client="openai-agents").verdict == "pass"


def test_a_refusal_that_a_setting_of_the_client_avoids_names_the_setting():
    result = probed(refusing("item_reference"), protocol=RESPONSES, server={"reasoning": True})
    assert findings(result) == [("client.refused", "error", ["vercel-ai"])]
    assert "store: false" in result.targets[0].findings[0].fix


def test_a_dropped_system_turn_breaks_claude_code_alone():
    assert hurt(probed(dropping("messages", "role", "system"), protocol=MESSAGES)) == {"claude-code": "breaks"}


def test_a_warning_that_breaks_a_library_becomes_an_error_and_is_reported_once():
    result = probed(only_streamed(omitting("created_at")), protocol=RESPONSES, only="client,stream")
    assert findings(result) == [("stream.missing-field", "error", ["vercel-ai"])]


def test_an_order_of_events_that_no_client_minds_is_a_warning():
    ends_twice = on()(
        lambda request, answer: edit_events(
            answer(request), lambda event: [event, event] if event["type"] == "message_stop" else None
        )
    )
    result = probed(ends_twice, protocol=MESSAGES, only="client,stream.event-order")
    assert (hurt(result), findings(result)) == ({}, [("stream.event-order", "warning", [])])


def test_joined_roles_are_named_as_the_cause_of_the_refusal_that_follows():
    repeat = editing(lambda event: [it["delta"].update(role="assistant") for it in objects_in(event) if "delta" in it])
    result = probed(repeat, protocol=CHAT)
    assert findings(result) == [("client.unreadable-reply", "error", ["openai-python"])]
    assert "assistantassistant" in result.targets[0].findings[0].observed


def test_a_stream_without_a_finish_reason_breaks_only_the_clients_that_wait_for_one():
    result = probed(only_streamed(omitting("finish_reason")), protocol=CHAT)
    assert hurt(result) == {"vercel-ai": "breaks", "opencode": "breaks"}


def test_empty_arguments_break_every_client_of_the_route():
    result = probed(changing("partial_json", to=lambda _: ""), protocol=MESSAGES)
    assert set(rows(result).values()) == {"breaks"}
    assert len(findings(result)) == 1


@pytest.mark.parametrize("text", ["context_management", '"display"', '"role": "system"'])
def test_claude_code_outlives_the_refusal_of_a_part_that_it_can_do_without(text):
    result = probed(refusing(text), client="claude-code")
    assert (result.verdict, hurt(result)) == ("pass", {"claude-code": "degraded"})


def test_claude_code_does_not_outlive_a_server_error():
    assert hurt(probed(refusing("context_management", 500), client="claude-code")) == {"claude-code": "breaks"}


def test_an_ignored_schema_breaks_the_library_that_parses_it():
    result = probed(ignoring("output_config"), protocol=MESSAGES, only="client,parameter.json-schema")
    assert findings(result) == [("parameter.json-schema", "error", ["anthropic-python"])]
    assert hurt(result) == {"anthropic-python": "breaks"}


def test_an_honest_refusal_of_a_feature_degrades_its_library_without_a_finding():
    no_counting = on("/count_tokens")(lambda request, answer: error(request, 404))
    result = probed(no_counting, protocol=MESSAGES, only="client,relation.token-count,parameter.stop")
    assert (findings(result), hurt(result)) == ([], {"anthropic-python": "degraded"})


def test_a_client_gate_counts_the_main_faults_and_not_what_no_client_meets():
    @on()
    def crashes_on_bad_json(request, answer):
        return error(request, 500) if request.problem else answer(request)

    result = probed(crashes_on_bad_json, omitting("created"), client="opencode", only="status,response")
    assert sorted(findings(result)) == [("response.missing-field", "info", []), ("status.server-error", "error", [])]


@pytest.mark.parametrize(
    ("client", "least", "most"), [("claude-code", 75, 85), ("codex", 40, 48), ("opencode", 28, 34)]
)
def test_only_a_client_probe_sends_the_real_size_and_only_on_that_clients_route(client, least, most):
    with MockServer(context=65536, natural_length=6) as server:
        api.probe(server.url, only="client", protocol=list(profiles()[client].protocols))
        assert max(len(each.raw) for each in server.posts()) < 10_000
        server.log.clear()
        assert api.probe(server.url, only="client", client=client).verdict == "pass"
    assert least < max(len(each.raw) for each in server.posts() if each.json.get("stream")) / 1000 < most
    assert len({each.path for each in server.posts()}) == 1


def test_a_small_context_is_a_warning_that_names_each_agent_and_an_error_for_its_gate():
    result = probed(server={"context": 9000})
    assert (result.verdict, hurt(result)) == ("pass", {"claude-code": "breaks", "codex": "breaks"})
    assert findings(probed(server={"context": 4096}, client="codex")) == [("client.too-large", "error", ["codex"])]


def test_tools_that_are_dropped_only_at_the_real_size_are_found():
    @on()
    def keeps_ten(request, answer):
        request.json["tools"] = request.json.get("tools", [])[-10:]
        return answer(request)

    assert findings(probed(keeps_ten, client="claude-code")) == [("client.too-large", "error", ["claude-code"])]


@pytest.mark.parametrize("client", ["claude-code", "codex"])
def test_an_image_in_a_tool_result_must_reach_a_model_that_sees(client):
    @on()
    def drops_it(request, answer):
        for result in [each for each in objects_in(request.json) if "tool_use_id" in each or "output" in each]:
            result.update({name: "" for name in ("content", "output") if isinstance(result.get(name), list)})
        return answer(request)

    assert probed(vision(), client=client).verdict == "pass"
    (row,) = probed(drops_it, vision(), client=client).targets[0].clients
    assert (row.verdict, row.reason) == ("breaks", "an image in a tool result never reaches the model")


def test_the_help_names_every_client(cli):
    shown = cli("probe", "--help").out
    assert [name for name in profiles() if name not in shown] == []


def test_a_server_without_tools_passes_unless_a_client_is_named():
    result = probed(refusing('"tools"'), protocol=CHAT)
    assert (result.verdict, {(check, severity) for check, severity, _ in findings(result)}) == (
        "pass",
        {("client.no-tools", "info")},
    )
    assert (rows(result)["langchain", CHAT], rows(result)["browser", CHAT]) == ("breaks", "works")
    assert probed(refusing('"tools"'), client="opencode").verdict == "fail"


def test_a_model_that_never_calls_a_tool_is_no_fault_and_no_pass():
    @on()
    def never_calls(request, answer):
        request.json["tool_choice"] = "none"
        return answer(request)

    result = probed(never_calls, client="opencode")
    assert (result.verdict, findings(result), hurt(result)) == ("invalid", [], {"opencode": "unchecked"})


def test_a_named_client_fails_where_its_protocol_is_not_offered():
    result = probed(flavour="generic", client="codex")
    assert (result.verdict, hurt(result)) == ("fail", {"codex": "not-offered"})


def _with_header(name, value, method):
    def fault(request, answer):
        response = answer(request)
        if request.method == method:
            response.headers.pop(name, None) if value is None else response.headers.update({name: value})
        return response

    return fault


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (on(method="OPTIONS")(lambda request, answer: Response({}, 401)), "preflight gets 401"),
        (_with_header("access-control-allow-headers", "content-type", "OPTIONS"), "the header authorization"),
        (_with_header("access-control-allow-origin", None, "POST"), "the reply has no Access-Control-Allow-Origin"),
        (_with_header("access-control-allow-origin", "*, *", "POST"), "allows the origin *, *"),
    ],
)
def test_what_stops_a_browser(fault, reason):
    result = probed(fault, client="browser", api_key="owner-key", server={"api_key": "owner-key"})
    assert result.verdict == "fail"
    assert reason in result.targets[0].clients[0].reason


def test_skipping_a_check_takes_its_finding_away_and_leaves_the_row_true():
    result = probed(_with_header("access-control-allow-origin", None, "POST"), client="browser", skip="client.cors")
    assert (result.verdict, findings(result), hurt(result)) == ("pass", [], {"browser": "breaks"})


def test_a_context_too_small_for_our_short_request_is_not_blamed_on_its_shape():
    result = probed(server={"context": 24}, protocol=CHAT)
    assert findings(result) == [("client.too-large", "warning", ["opencode"])]


def test_names_are_read_as_people_type_them_and_from_the_config():
    assert probed(client=["Browser", " browser"]).clients == ["browser"]
    assert probed(config={"clients": ["OpenCode"]}).clients == ["opencode"]
    assert probed(config={"clients": "browser, opencode"}, level="gentle").clients == ["browser", "opencode"]
    with pytest.raises(InputError, match="unknown client 'claud-code'") as raised:
        probed(client="Claud Code")
    assert "claude-code" in raised.value.hint
    with pytest.raises(InputError, match="codex speaks none of the chosen protocols"):
        probed(client="codex", protocol=CHAT)


def test_the_fixture_takes_a_client(infercheck):
    with MockServer(faults=[refusing('"web_search"')], context=65536) as server:
        assert infercheck(server.url, client="browser").require_clean_probe(only="client").clients == ["browser"]
        with pytest.raises(pytest.fail.Exception, match="codex"):
            infercheck(server.url).require_clean_probe(client="codex", only="client")


def test_every_report_has_the_rows_before_the_findings():
    result = probed(refusing('"web_search"'), client="codex,browser")
    for page in (render_markdown(result), render_html(result)):
        assert 0 < page.index("400 for") < page.index("client.refused")
    cases = {each.get("name"): each for each in ElementTree.fromstring(render_junit(result)).iter("testcase")}
    assert cases[f"codex on {RESPONSES}"].find("failure") is not None
    assert len(cases[f"browser on {CHAT}"]) == 0
