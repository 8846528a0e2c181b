"""Checks overlap only as far as the model has shown that it batches, and nothing is blamed for having had company."""

import pytest

from infercheck import api
from infercheck.probe import check_runs
from infercheck.probe.client import batching
from tests.mock.faults import error
from tests.mock.tampering import changing, ignoring
from tests.probe.planting import probe, serving, worst

CHAT = "openai-chat"


@pytest.fixture
def batches(monkeypatch):
    """Skips the trial, whose outcome depends on timing."""
    monkeypatch.setattr(check_runs, "learn_width", lambda route: route.session.sender.slots.widen("m", batching.WIDEST))


def trial_widths(server):
    return {int(each.json["messages"][0]["content"].split()[1].split(".")[0]) for each in trials(server)}


def trials(server):
    return [each for each in server.log if b"ferry" in each.raw]


@pytest.mark.parametrize("limits", [{"slots": 1}, {"slots": 2, "queue": 0}])
def test_a_server_that_queues_or_sheds_gets_no_more_than_a_few(limits, monkeypatch):
    monkeypatch.setattr(batching, "_TRIAL_S", 0.3)
    with serving(CHAT, itl=0.03, **limits) as server:
        assert worst(probe(server, CHAT, "response.malformed")) == {}
    assert trial_widths(server) == {1, 4}


def test_the_gentle_level_makes_no_trial():
    with serving(CHAT, itl=0.03) as server:
        probe(server, CHAT, "response.malformed", level="gentle")
    assert trials(server) == []


def test_overlapping_checks_find_the_same(request):
    def findings():
        faults = (ignoring("stop"), changing("arguments", to=lambda text: text.replace("Oslo", "Olso")))
        with serving(CHAT, *faults, context=4096, reasoning=True) as server:
            result = probe(server, CHAT, "parameter", "tools", "output", "template", "media", "combination")
        return {each.id: each.severity for each in result.findings}, {
            r.check: r.status for r in result.surfaces[0].checks
        }

    in_turn = findings()
    request.getfixturevalue("batches")
    assert in_turn[0]
    assert findings() == in_turn


@pytest.mark.usefixtures("batches")
@pytest.mark.parametrize(
    "harm", [changing("content", to=lambda _: "!" * 64), lambda request, _: error(request, 400)], ids=["junk", "400"]
)
def test_what_only_company_causes_is_blamed_on_no_feature(harm):
    def in_company(request, answer):
        return harm(request, answer) if request.engine.running else answer(request)

    with serving(CHAT, in_company, context=4096, ttft=0.02) as server:
        assert (
            worst(probe(server, CHAT, "output.degenerate", "output.json", "parameter.json-schema", "tools.refused"))
            == {}
        )


def test_progress_goes_on_while_checks_that_started_together_end(batches):
    events = []
    with serving(CHAT, itl=0.01) as server:
        api.probe(server.url, only="parameter", protocol=CHAT, progress=events.append)
    steps = [each for each in events if isinstance(each, api.ProbeProgress)]
    assert len({each.done for each in steps}) > steps[0].total / 2
