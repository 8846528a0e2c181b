"""--explore finds what only deeper combinations, or requests that overlap, can show."""

import subprocess
import time

import pytest

from infercheck import api
from infercheck.errors import InputError
from tests.mock.faults import error
from tests.probe.planting import probe, run_of, serving

CHAT, CHECK = "openai-chat", "concurrency.interference"


def explored(server, *only, seconds=4, **settings):
    return probe(server, CHAT, *only, level="disruptive", explore_s=seconds, seed=1, **settings)


def crashes_beside_a_long_prompt():
    """A request with logprobs fails if a long prompt is being read at any time while it waits."""
    spans = []

    def fault(request, answer):
        is_long, started = len(request.raw) > 3000, time.monotonic()
        if is_long:
            spans.append(started)
        if is_long or request.json.get("logprobs"):
            request.wait(0.2)
        is_disturbed = request.json.get("logprobs") and any(each != started and each > started - 0.2 for each in spans)
        return error(request, 500) if is_disturbed else answer(request)

    return fault


def test_a_group_is_shrunk_and_its_command_repeats_the_fault(monkeypatch):
    # It stops at its first finding, so that the test is quick on an idle machine and holds on a busy one.
    monkeypatch.setattr("infercheck.probe.checks.concurrency_groups._MOST_FINDINGS", 1)
    with serving(CHAT, crashes_beside_a_long_prompt(), context=8192) as server:
        (finding,) = explored(server, CHECK, seconds=120).findings
        assert b"HTTP/1.1 500" in subprocess.run(["sh", "-c", finding.curl], capture_output=True).stdout
    assert finding.needs == ["overlap", "logprobs", "long-prompt"]
    assert finding.cases == ["2 requests at once, found with --seed 1"]


def test_a_healthy_server_is_explored_without_a_finding():
    with serving(CHAT, context=8192, itl=0.001) as server:
        result = explored(server, "combination", "relation", CHECK, seconds=3)
    assert result.findings == []
    assert "groups from --seed 1" in run_of(result, CHECK).note


@pytest.mark.parametrize(("keywords", "message"), [({"explore": 5}, "may crash"), ({"seed": 5}, "without --explore")])
def test_the_flags_need_each_other(keywords, message):
    with pytest.raises(InputError, match=message):
        api.probe("http://127.0.0.1:9", **keywords)
