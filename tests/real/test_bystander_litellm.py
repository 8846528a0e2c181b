"""LiteLLM before a server that has only chat and completions, while another client is using it."""

import threading
from contextlib import contextmanager

import httpx
import pytest

from infercheck import api
from tests.mock import MockServer
from tests.real import servers


@pytest.fixture(scope="module")
def gateway():
    with MockServer("generic", model="toy") as upstream, servers.litellm(upstream.url) as server:
        yield server


@contextmanager
def bystander(gateway):
    """Gives the statuses that it gets, ten a second."""
    statuses, ended = [], threading.Event()
    body = {"model": "toy", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}

    def keep_asking():
        with httpx.Client(headers={"authorization": f"Bearer {gateway.api_key}"}, timeout=60) as client:
            # The last few show whether the probe's last request did harm.
            for _ in range(5):
                while True:
                    statuses.append(client.post(f"{gateway.url}/v1/chat/completions", json=body).status_code)
                    if ended.wait(0.1):
                        break

    thread = threading.Thread(target=keep_asking)
    thread.start()
    try:
        yield statuses
    finally:
        ended.set()
        thread.join()


def test_a_gentle_probe_costs_another_client_nothing(gateway):
    with bystander(gateway) as statuses:
        (target,) = api.probe(gateway.url, api_key=gateway.api_key, level="gentle").targets
    assert (target.server, set(statuses)) == ("litellm", {200})
    assert [each.protocol for each in target.surfaces if each.state == "working"] == ["openai-chat"]


def test_a_standard_probe_reports_the_cooldown_that_it_caused_and_goes_on(gateway):
    with bystander(gateway) as statuses:
        (target,) = api.probe(gateway.url, api_key=gateway.api_key, only="gateway.cooldown,health").targets
    assert set(statuses) == {200, 429}
    assert {(each.check, each.route) for each in target.findings} == {("gateway.cooldown", "POST /v1/responses")}
    assert "anthropic-messages" in [each.protocol for each in target.surfaces if each.state == "working"]
