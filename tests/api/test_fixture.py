"""The pytest fixture, and the examples of docs/python.md in a suite of their own."""

import os
import subprocess
import sys

import pytest

from tests.mock import MockServer, error, on
from tests.test_docs import ROOT, blocks

KEY = "sk-the-owners-key"
FRANCE = "Capital of France?"
SUITE, *SCRIPTS = blocks(ROOT / "docs" / "python.md", "python")

NOT_PATCHED = """
def test_nothing_is_patched():
    import socket, sys
    assert not {"gevent", "locust"} & sys.modules.keys()
    assert socket.socket.__module__ == "socket"

def test_fails(infercheck):
    infercheck("localhost:8000", api_key=os.environ["INFERCHECK_API_KEY"]).expect_answer("Hello", equals="Rome")
"""


@on("/chat/completions")
def gateway(request, answer):
    """Gives its reason in a header, as Authorino does, and has a guardrail."""
    response = error(request, 400, 'the word "poison" is blocked') if b"poison" in request.raw else answer(request)
    if response.status == 401:
        response.headers["x-ext-auth-reason"] = "credential not found"
    if "spent" in request.headers.get("authorization", ""):
        response = error(request, 429, "quota exceeded")
    return response


@pytest.fixture(scope="module")
def url():
    with MockServer("vllm", api_key=KEY, context=4096, faults=[gateway]) as server:
        yield server.url


@pytest.fixture
def server(infercheck, url):
    return infercheck(url, api_key=KEY)


def test_the_documented_suite_runs_unpatched_and_a_failure_shows_its_curl_line(url, tmp_path):
    (tmp_path / "test_model.py").write_text(f"import os\n{SUITE}{NOT_PATCHED}".replace("localhost:8000", url))
    command = [sys.executable, "-m", "pytest", "-q", "--showlocals"]
    environment = os.environ | {"INFERCHECK_API_KEY": KEY}
    printed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert "1 failed, 6 passed" in printed
    assert ('exactly "Rome"' in printed, f"{url}/v1/chat/completions" in printed, KEY in printed) == (True, True, False)


@pytest.mark.parametrize("script", SCRIPTS, ids=range(len(SCRIPTS)))
def test_the_documented_scripts_run(script, url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INFERCHECK_API_KEY", KEY)
    exec(script.replace("localhost:8000", url), {})
    printed = capsys.readouterr().out
    assert printed.startswith("pass\n") or "in flight after" in printed


@pytest.mark.parametrize(
    ("prompt", "refusal", "complaint"),
    [
        (FRANCE, {"key": "wrong-key", "reason": "not found"}, None),
        (FRANCE, {"reason_header": "X-Ext-Auth-Reason"}, None),
        (FRANCE, {"key": "sk-spent-key", "status": 429, "reason": "quota"}, None),
        ("poison", {"key": "own-key", "reason": '"poison" is blocked'}, None),
        (FRANCE, {"status": 403}, "Expected +403"),
        (FRANCE, {"reason": "expired"}, "x-ext-auth-reason"),
        (FRANCE, {"reason": "expired", "reason_header": "x-ext-auth-reason"}, "credential not found"),
        (FRANCE, {"reason_header": "x-reason"}, "401 without that header"),
        (FRANCE, {"key": "own-key"}, "a 4xx status"),
        (FRANCE, {"key": KEY}, "401 or 403"),
        (FRANCE, {"key": None}, "refuses"),
    ],
)
def test_a_refusal_is_held_to_its_status_and_reason(server, prompt, refusal, complaint):
    if complaint is None:
        assert server.expect_refusal(prompt, **refusal).verdict == "pass"
    else:
        with pytest.raises(pytest.fail.Exception, match=complaint):
            server.expect_refusal(prompt, **refusal)


def test_a_tests_own_text_is_not_searched_for_variables(server):
    assert server.expect_answer("repeat: ${HOME}", equals="${HOME}").verdict == "pass"


@pytest.mark.parametrize(
    ("keywords", "complaint"), [({"contain": "Paris"}, "contains"), ({"status": 401}, "need `refuses`")]
)
def test_a_mistake_in_the_test_fails_it(server, keywords, complaint):
    with pytest.raises(pytest.fail.Exception, match=complaint):
        server.expect_answer(FRANCE, **keywords)


def test_a_server_that_cannot_be_judged_fails_the_test(infercheck, url):
    with pytest.raises(pytest.fail.Exception, match="INVALID"):
        infercheck(url).expect_answer(FRANCE)


def test_a_missed_gate_fails_the_test(server):
    with pytest.raises(pytest.fail.Exception, match="failed > 0"):
        server.require_gates("failed > 0", users=1, requests=2, output_tokens=2)
