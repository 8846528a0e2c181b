"""Keys that expire during a run, with and without --api-key-file and --api-key-command."""

import base64
import itertools
import json
import time

import pytest

from infercheck import api
from infercheck.errors import InputError
from infercheck.transport.key_source import KeyCommand, KeyFile
from infercheck.transport.renewed_key import RenewedKey
from tests.load.running.driving import codes, load, records, wait_until
from tests.mock import MockServer, error, on

FIRST, SECOND = "first-token-0123456789", "second-token-0123456789"


def expires_after(posts, file=None):
    """Changes the server's key, and echoes the one that it refuses."""
    counter = itertools.count()

    @on()
    def fault(request, answer):
        if next(counter) == posts:
            if file:
                file.write_text(f"{SECOND}\n")
            request.server.engine.api_key = SECOND
        sent = request.headers.get("authorization", "")
        return answer(request) if sent.endswith(request.server.engine.api_key) else error(request, 401, f"bad {sent}")

    return fault


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text(f"{FIRST}\n")
    return tmp_path / "token"


def holds_no_key(folder):
    return not any(key in file.read_text() for file in folder.glob("*.*") for key in (FIRST, SECOND))


@pytest.mark.parametrize("workers", [1, 2])
def test_load_goes_on_with_the_new_key(workers, token, tmp_path):
    flags = ["--api-key-command", f"echo >> {tmp_path}/runs; cat {token}", "--workers", workers]
    with MockServer("vllm", api_key=FIRST, ttft=0.02, faults=[expires_after(40, token)]) as server:
        _, result = load(tmp_path, *flags, target=server.url, canaries=False, stages={"users": 4, "requests": 80})
    assert result["stages"][0]["requests"]["ok"] == 80
    assert "key-refused" not in codes(result["problems"])
    assert "requests-resent" in codes(result["warnings"])
    assert len((tmp_path / "runs").read_text()) == 2
    assert holds_no_key(tmp_path)


@pytest.mark.parametrize("stage", [{"requests": 80}, {"duration": "60s", "outage_timeout": "0.5s"}])
def test_a_key_that_stops_working_is_not_the_servers_failure(stage, tmp_path):
    stages, gates = [{"users": 2} | stage, {"users": 1, "requests": 1}], ["longest_outage < 300ms"]
    with MockServer("vllm", api_key=FIRST, ttft=0.02, faults=[expires_after(40)]) as server:
        code, result = load(tmp_path, "--api-key", FIRST, target=server.url, canaries=False, stages=stages, gates=gates)
    (measured,) = result["stages"]
    assert (code, measured["error_rate"], measured["outages"], result["recovered"]) == (3, 0, [], None)
    assert "key-refused" in codes(result["problems"])
    assert any(record.get("status") == 401 for record in records(tmp_path))
    assert api.read_result(tmp_path / "requests.jsonl").verdict == "invalid"
    assert holds_no_key(tmp_path)


def test_a_server_that_refuses_a_good_key_now_and_then_fails(tmp_path):
    counter = itertools.count(1)

    @on()
    def flaky(request, answer):
        return error(request, 403) if (number := next(counter)) > 20 and number % 3 == 0 else answer(request)

    with MockServer("vllm", api_key=FIRST, faults=[flaky]) as server:
        stage = {"users": 2, "requests": 60}
        code, result = load(tmp_path, "--api-key", FIRST, target=server.url, canaries=False, stages=stage)
    assert (code, result["stages"][0]["requests"]["total"]) == (1, 60)
    assert "key-refused" not in codes(result["problems"])


def test_the_probe_goes_on_with_the_new_key_and_checks_auth(token):
    with MockServer("vllm", api_key=FIRST, faults=[expires_after(3, token)]) as server:
        result = api.probe(server.url, protocol="openai-chat", only="auth,response", api_key_file=token)
    runs = {run.check: run.status for run in result.targets[0].surfaces[0].checks}
    assert (result.verdict, runs["auth.no-key"], runs["auth.wrong-key"]) == ("pass", "passed", "passed")
    assert server.engine.api_key == SECOND


@pytest.mark.parametrize("posts", [2, 12])
def test_the_probe_blames_nothing_on_a_key_that_stops_working(posts):
    with MockServer("vllm", api_key=FIRST, faults=[expires_after(posts)]) as server:
        result = api.probe(server.url, protocol="openai-chat", only="health,response,status", api_key=FIRST)
    (target,) = result.targets
    assert (result.verdict, target.problem.code, target.findings) == ("invalid", "key-refused", [])
    assert FIRST not in result.model_dump_json()


def test_a_token_that_states_its_expiry_is_renewed_before_it(token):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + 2}).encode()).decode().rstrip("=")
    token.write_text(f"e30.{claims}.signature")
    with RenewedKey(KeyCommand(f"cat {token}")) as key:
        token.write_text(SECOND)
        started = time.monotonic()
        wait_until(lambda: key.value == SECOND)
    assert time.monotonic() - started < KeyCommand.interval_s


def test_a_source_that_fails_later_leaves_the_key_in_hand(token):
    with RenewedKey(KeyFile(token)) as key:
        token.write_text("")
        wait_until(lambda: key.problem)
    assert (key.value, key.problem) == (FIRST, "the file of --api-key-file holds no key")


@pytest.mark.parametrize("text", [f"\ufeff{FIRST}\r\n", f"Bearer {FIRST}", f"\n  {FIRST}  \n\n"])
def test_a_key_file_as_people_save_it(text, token):
    token.write_text(text)
    assert KeyFile(token).read() == FIRST


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"api_key_command": f"echo log in, {FIRST} >&2; exit 7"}, r"status 7 \(log in, \[redacted\]\)"),
        ({"api_key_command": "true"}, "printed no key"),
        ({"api_key_command": f"echo token: {FIRST}"}, "something other than one key"),
        ({"api_key_file": FIRST}, "cannot read the file of --api-key-file"),
        ({"api_key_command": "true", "api_key": FIRST}, "only one of"),
    ],
)
def test_a_source_that_gives_no_key_is_bad_input(keywords, message):
    with MockServer() as server, pytest.raises(InputError, match=message) as raised:
        api.probe(server.url, **keywords)
    assert FIRST not in str(raised.value)
    assert server.log == []
