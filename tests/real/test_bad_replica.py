"""nginx in front of llama.cpp, turning away a random share of all requests as a balancer with a bad replica does."""

import pytest

from tests.probe.probing import run
from tests.real import servers


@pytest.fixture(scope="module")
def llamacpp():
    with servers.llamacpp("b9222") as server:
        yield server


@pytest.mark.parametrize(("status", "percent"), [(502, 50), (503, 31)])
def test_the_failures_are_blamed_on_the_replica_and_the_server_is_still_probed(llamacpp, status, percent):
    # A hash of the connection's number looks random, and is the same in every run.
    balancer = f"split_clients $connection $is_bad {{ {percent}% 1; * 0; }}"
    with servers.nginx(llamacpp.url, f"if ($is_bad) {{ return {status}; }}", http_directives=balancer) as proxy:
        checks = ("health.intermittent", "health.died", "health.not-ready", "response", "status.server-error")
        result = run(proxy.url, *checks, protocols=["openai-completions"], timeout_s=120)
    errors = {each.check: each for each in result.findings if each.severity == "error"}
    assert set(errors) == {"health.intermittent", "status.server-error"}
    # llama.cpp's own fault, and not the balancer's.
    assert errors["status.server-error"].evidence.status == "500"
