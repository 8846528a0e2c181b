import json
import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from infercheck.demo import DemoServer
from infercheck.probe import registry
from infercheck.probe.registry import CHECKS, find_check
from infercheck.probe.settings import DEFAULT_PROMPT_BUDGET
from infercheck.probe.target_probe import TargetProbe
from infercheck.results.probe import FAMILIES
from tests.mock import MockServer, error, hang, on

DOCS = Path(__file__).parents[2] / "docs"
QUICK = ("--protocol", "openai-chat", "--only", "status")
ID_OF_CHAT_500 = "dd6c3c4de0eb"


@on()
def crashes_on_bad_json(request, answer):
    return error(request, 500, f"cannot parse; your headers: {request.headers}") if request.problem else answer(request)


@on()
def ignores_the_model(request, answer):
    request.json["model"] = "m"
    return answer(request)


def findings(outcome):
    return [finding for target in json.loads(outcome.out)["targets"] for finding in target["findings"]]


def test_the_demo_server_shows_exactly_its_planted_faults(cli):
    with DemoServer(port=0) as server:
        outcome = cli("probe", server.url, "--json")
    assert outcome.code == 1
    assert sorted((each["check"], each["protocol"]) for each in findings(outcome)) == [
        ("client.no-tools", "openai-chat"),
        ("context.silent-truncation", "openai-completions"),
        ("hidden.stream-error", "openai-chat"),
        ("mismatch.server-error", "kserve-v1"),
        ("output.long-prompt", "openai-chat"),
        ("status.server-error", "openai-chat"),
    ]


def test_a_findings_id_does_not_depend_on_the_url(cli):
    with MockServer(faults=[crashes_on_bad_json], prefix="/anywhere") as server:
        assert [each["id"] for each in findings(cli("probe", server.url, *QUICK, "--json"))] == [ID_OF_CHAT_500]


def test_a_dead_url_does_not_stop_the_rest(cli):
    with MockServer() as dead:
        pass
    with MockServer() as sound, MockServer(faults=[crashes_on_bad_json]) as faulty:
        assert cli("probe", dead.url, sound.url, *QUICK).code == 3
        outcome = cli("probe", dead.url, sound.url, faulty.url, *QUICK, "--json")
    assert outcome.code == 1
    assert [target["verdict"] for target in json.loads(outcome.out)["targets"]] == ["invalid", "pass", "fail"]


def test_a_server_that_is_not_ready_fails(cli):
    with MockServer(faults=[lambda request, answer: error(request, 503, "Loading model")]) as server:
        outcome = cli("probe", server.url, "--json")
        assert cli("probe", server.url, "--wait", "100ms").code == 1
    assert (outcome.code, [each["check"] for each in findings(outcome)]) == (1, ["health.not-ready"])


def test_warnings_fail_only_when_asked(cli):
    with MockServer(faults=[ignores_the_model]) as server:
        assert cli("probe", server.url, *QUICK).code == 0
        assert cli("probe", server.url, *QUICK, "--fail-on", "warning").code == 1


@pytest.mark.parametrize(
    ("protocol", "only", "code"),
    [
        ("openai-chat", "health", 0),
        ("openai-responses", "health", 1),
        ("openai-responses", "usage", 1),
        ("tgis-grpc", "health", 1),
    ],
)
def test_a_required_protocol_must_work(cli, protocol, only, code):
    with MockServer("generic") as server:
        assert cli("probe", server.url, "--level", "gentle", "--only", only, "--require", protocol).code == code


@pytest.mark.parametrize("only", ["auth", "expect", "parameter.base64"])
def test_a_probe_in_which_no_check_applies_does_not_pass(cli, only):
    with MockServer() as server:
        outcome = cli("probe", server.url, "--protocol", "openai-chat", "--only", only)
    assert (outcome.code, "No selected check applies" in outcome.out) == (3, True)


def test_many_models_are_sampled_and_the_rest_named(cli):
    with MockServer(models={f"model-{number}": "chat" for number in range(6)}) as server:
        probe = ("probe", server.url, "--protocol", "openai-chat", "--only", "health.not-ready", "--json")
        assert json.loads(cli(*probe).out)["targets"][0]["models_left_out"] == ["model-4", "model-5"]
        assert json.loads(cli(*probe, "--all-models").out)["targets"][0]["models_left_out"] == []


@pytest.mark.parametrize(
    ("waiver", "code", "notices"),
    [
        ("check: status.server-error", 0, []),
        ("check: status.server-error, protocol: openai-chat, model: m, route: /v1/chat/completions", 0, []),
        ("check: status.server-error, expires: 2999/1/31", 0, []),
        ("check: status.server-error, expires: 30 June 2020", 1, ["waiver-expired"]),
        ("check: status.server-error, protocol: tgi", 1, ["waiver-unused"]),
    ],
)
def test_a_waived_finding_stays_visible_and_does_not_fail(cli, tmp_path, waiver, code, notices):
    (config := tmp_path / "probe.yaml").write_text(f"waivers:\n  - {{{waiver}, reason: known}}\n")
    with MockServer(faults=[crashes_on_bad_json]) as server:
        outcome = cli("probe", server.url, *QUICK, "--config", config, "--json")
    assert (outcome.code, [each["code"] for each in json.loads(outcome.out)["warnings"]]) == (code, notices)
    assert [bool(each["waived"]) for each in findings(outcome)] == [code == 0]


def test_a_waiver_cannot_name_a_whole_family(cli, tmp_path):
    (config := tmp_path / "probe.yaml").write_text("waivers:\n  - {check: status, reason: known}\n")
    with MockServer() as server:
        outcome = cli("probe", server.url, "--config", config)
    assert (outcome.code, "such as status.server-error" in outcome.err) == (2, True)


def test_only_new_findings_fail_against_a_baseline(cli, tmp_path):
    with MockServer() as sound, MockServer(faults=[crashes_on_bad_json]) as faulty:
        cli("probe", sound.url, *QUICK, "--out", tmp_path / "sound")
        cli("probe", faulty.url, *QUICK, "--out", tmp_path / "faulty")
        assert cli("probe", faulty.url, *QUICK, "--baseline", tmp_path / "faulty").code == 0
        assert cli("probe", faulty.url, *QUICK, "--baseline", tmp_path / "sound").code == 1


def test_each_target_gets_only_its_own_key(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SECOND_KEY", "second-secret")
    with MockServer(api_key="first-secret") as first, MockServer(api_key="second-secret") as second:
        config = tmp_path / "probe.yaml"
        config.write_text(f"targets:\n- url: {first.url}\n- url: {second.url}\n  api_key: ${{SECOND_KEY}}\n")
        assert cli("probe", "--config", config, "--api-key", "first-secret", *QUICK).code == 0
    assert {request.headers["authorization"] for request in second.log} == {"Bearer second-secret"}


def test_no_credential_reaches_any_output_though_the_server_echoes_it(cli, tmp_path):
    with MockServer(faults=[crashes_on_bad_json]) as server:
        url = server.url.replace("://", "://user:url%2Fhush@")
        outcome = cli("probe", url, *QUICK, "--api-key", "key-hush", "-H", "X-Token: header-hush", "--out", tmp_path)
        outputs = [outcome.out, outcome.err, *(file.read_text() for file in tmp_path.iterdir())]
    assert "[redacted]" in (tmp_path / "report.html").read_text()
    assert len(outputs) == 6
    assert not [text for text in outputs if "hush" in text or "dXNlcjp1cmwvaHVzaA" in text]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "statis"], "Did you mean status?"),
        (["--only", "status", "--skip", "status"], "no check is selected"),
        (["--only", "context", "--level", "gentle"], "higher --level"),
        (["--protocol", "openai_chat"], "Did you mean openai-chat?"),
        (["--header", "no colon"], "Name: value"),
        (["--api-key", "line\nbreak"], "line break"),
        (["--input", "absent.json"], "absent.json"),
        (["--out", os.devnull], "--out"),
        (["--timeout", "soon"], "--timeout"),
    ],
)
def test_bad_input_is_refused_before_any_traffic(cli, arguments, message):
    with MockServer() as server:
        outcome = cli("probe", server.url, *arguments)
    assert (outcome.code, server.log) == (2, [])
    assert message in outcome.err


def signalled(number, folder, hangs_on, *arguments, faults=()):
    """The exit code and the result of a probe that gets a signal while a request hangs."""
    stuck = threading.Event()

    @on()
    def hangs(request, answer):
        if hangs_on(request):
            stuck.set()
            hang(request)
        return answer(request)

    with MockServer(faults=[hangs, *faults]) as server:
        command = [sys.executable, "-m", "infercheck", "probe", server.url, "--timeout", "10m", "--out", folder]
        with subprocess.Popen([*command, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            try:
                assert stuck.wait(60)
                process.send_signal(number)
                assert b"Traceback" not in process.communicate(timeout=30)[1]
            finally:
                process.kill()
    return process.returncode, json.loads((folder / "result.json").read_text())


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(
    ("number", "code", "hangs_on"),
    [
        (signal.SIGINT, 130, lambda request: request.problem),
        (signal.SIGTERM, 143, lambda request: request.json.get("stream")),
    ],
)
def test_a_signal_ends_the_probe_at_once_and_saves_it(tmp_path, number, code, hangs_on):
    exit_code, result = signalled(number, tmp_path, hangs_on, "--protocol", "openai-chat")
    assert (exit_code, result["verdict"], result["interrupted"]) == (code, "invalid", True)
    assert result["targets"][0]["surfaces"][0]["state"] == "working"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_signal_keeps_the_findings_on_a_broken_server(tmp_path):
    crashes = on()(lambda request, answer: error(request, 500))
    code, result = signalled(signal.SIGINT, tmp_path, lambda request: "prompt" in request.json, faults=[crashes])
    assert (code, [each["check"] for each in result["targets"][0]["findings"]]) == (130, ["response.server-error"])


def test_the_default_prompt_budget_is_stated_truly(cli):
    stated = f"{DEFAULT_PROMPT_BUDGET:,}"
    assert stated in cli("probe", "--help").out
    assert stated in (DOCS / "probing.md").read_text()


def test_the_catalogue_covers_every_family_and_its_page_is_current(cli):
    assert {check.family for check in CHECKS} == set(FAMILIES)
    assert len({check.id for check in CHECKS}) == len(CHECKS)
    assert cli("checks", "--markdown").out == (DOCS / "checks.md").read_text()


def test_one_check_is_explained(cli):
    assert "TGI opens the stream" in cli("checks", "hidden.stream-error").out
    assert cli("checks", "hidden.nothing").code == 2


def test_a_bug_of_ours_keeps_what_was_found(cli, monkeypatch):
    monkeypatch.delenv("INFERCHECK_DEBUG")
    monkeypatch.setattr(TargetProbe, "_require_something_probed", lambda *_: 1 / 0)
    with MockServer(faults=[ignores_the_model]) as server:
        outcome = cli("probe", server.url, *QUICK, "--json")
    assert (outcome.code, [each["check"] for each in findings(outcome)]) == (3, ["status.unknown-model"])
    assert "ZeroDivisionError" in outcome.out


def test_the_demo_probes_and_loads_its_own_server(cli, tmp_path):
    outcome = cli("demo", "--out", tmp_path)
    probed, loaded = (json.loads((tmp_path / name / "result.json").read_text()) for name in ("probe", "load"))
    assert (outcome.code, probed["verdict"], loaded["stages"][0]["output_tokens"]) == (0, "fail", 320 * 32)


def test_a_check_that_raises_costs_only_itself(cli, monkeypatch):
    monkeypatch.delenv("INFERCHECK_DEBUG")
    broken = replace(find_check("response.server-error"), run=lambda _: 1 / 0)
    monkeypatch.setattr(registry, "CHECKS", (broken, find_check("status.unknown-model")))
    with MockServer(faults=[ignores_the_model]) as server:
        outcome = cli("probe", server.url, "--protocol", "openai-chat", "--json")
    (problem,) = json.loads(outcome.out)["problems"]
    assert (outcome.code, [each["check"] for each in findings(outcome)]) == (3, ["status.unknown-model"])
    assert problem["code"] == "check-failed"
    assert "response.server-error" in problem["message"]


def test_verbose_logs_requests_and_decisions_without_the_key():
    with MockServer(faults=[crashes_on_bad_json]) as server:
        command = [sys.executable, "-m", "infercheck", "probe", server.url, *QUICK, "--api-key", "sk-very-secret", "-v"]
        log = subprocess.run(command, capture_output=True, text=True).stderr
    assert f"POST {server.url}/v1/chat/completions: 500" in log
    assert "status.server-error found" in log
    assert "[redacted]" in log
    assert "sk-very-secret" not in log
