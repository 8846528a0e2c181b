import json
import os
import shutil
import subprocess

import pytest

from infercheck.protocols.core.exchange import Request
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.reproduce import curl_line
from tests.mock import MockServer

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


def rerun(line, **variables):
    subprocess.run(["sh", "-c", line], env=os.environ | variables, check=True, capture_output=True, timeout=60)


@pytest.mark.parametrize(
    "body",
    [
        {"model": "'; touch pwned; '$(touch pwned) `touch pwned` \\ \" % \n \x1b[31m \u202e \U0001f99c"},
        {"prompt": "it's" + " hello" * 200_000 + " 100%"},
        {"data": list(range(40_000))},
        {"prompt": "half a pair \ud83d"},
        b'{"cut": "off',
        b"",
        bytes(range(256)),
        [],
    ],
    ids=["shell syntax", "long prompt", "large", "surrogate", "malformed", "empty", "binary", "array"],
)
def test_the_line_sends_the_same_body(body, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with MockServer() as server:
        line = curl_line(Endpoint.parse(server.url), Request("POST", "/v1/completions", body))
        rerun(line)
    (received,) = server.log
    assert (received.raw if isinstance(body, bytes) else json.loads(received.raw)) == body
    assert line.isascii() and line.isprintable()
    assert list(tmp_path.iterdir()) == []


def test_a_long_prompt_is_built_in_the_shell():
    request = Request("POST", "/v1/completions", {"prompt": "List" + " hello" * 131_072})
    assert len(curl_line(Endpoint.parse("localhost:8000"), request)) < 250


def test_credentials_come_from_the_environment():
    with MockServer() as server:
        headers = {"X-Team-Token": "team-secret", "X-Route": "it's blue"}
        endpoint = Endpoint.parse(f"{server.url}?version=2&key=query-secret", "key-secret", headers)
        line = curl_line(endpoint, Request("POST", "/v1/messages", {}, key_header="x-api-key"))
        rerun(line, INFERCHECK_API_KEY="k", INFERCHECK_SECRET_X_TEAM_TOKEN="t", INFERCHECK_SECRET_KEY="q")
    assert "secret" not in line
    (received,) = server.log
    sent = [received.headers[name] for name in ("authorization", "x-api-key", "x-team-token", "x-route")]
    assert (sent, received.query) == (["Bearer k", "k", "t", "it's blue"], "version=2&key=q")
