"""The order of the checks, what is reported while they run, and --budget."""

import itertools
import re
import time
from types import SimpleNamespace

import pytest

from infercheck import api
from infercheck.probe.client import time_budget
from infercheck.reports.terminal import render_terminal
from tests.mock import MockServer
from tests.mock.faults import hang
from tests.probe.breaking import answering, crash, is_inference, refusing

CHAT = {"protocol": "openai-chat", "model": "m"}


def is_malformed(request):
    return request.raw.startswith(b"{") and not request.raw.endswith(b"}")


def runs_of(result):
    return {run.check: run for route in result.targets[0].surfaces for run in route.checks}


@pytest.fixture
def use_up_the_budget(monkeypatch):
    """Gives a function that moves the budget's clock on, so that no test depends on the machine's speed."""
    skipped = []
    monkeypatch.setattr(time_budget, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped)))
    return lambda: skipped.append(1e6)


@pytest.fixture
def out_of_time_at(use_up_the_budget):
    """Gives a listener that uses up the budget when a check starts."""
    return lambda check: lambda event: use_up_the_budget() if getattr(event, "check", None) == check else None


@pytest.fixture
def out_of_time_on(use_up_the_budget):
    """Gives a mock's fault that uses up the budget when a chosen request arrives."""

    def fault_for(is_chosen):
        def fault(request, answer):
            if is_chosen(request):
                use_up_the_budget()
            return answer(request)

        return fault

    return fault_for


def test_progress_counts_up_to_its_total_and_findings_come_before_the_end():
    events = []
    with MockServer("vllm", faults=[refusing(crash, is_malformed)]) as server:
        only = ["output.degenerate", "parameter.stop", "status", "context.server-error"]
        result = api.probe(server.url, only=only, progress=events.append, **CHAT)
    steps = [each for each in events if isinstance(each, api.ProbeProgress)]
    assert [each.check for each in steps[:3]] == ["output.degenerate", "parameter.stop", "status.server-error"]
    assert [(each.done, each.total) for each in steps] == [(done, 8) for done in range(len(runs_of(result)))]
    assert steps[0].remaining_s is None
    assert steps[-1].message.startswith("7 of 8 checks, about ")
    (found,) = [each for each in events if isinstance(each, api.FindingSeen)]
    assert found.check == "status.server-error"
    assert events.index(found) < events.index(steps[3])


def test_a_budget_covers_the_main_faults_first_and_lists_the_rest(out_of_time_at):
    with MockServer("vllm", faults=[refusing(crash, is_malformed)]) as server:
        result = api.probe(server.url, budget="1h", progress=out_of_time_at("parameter.stop"), **CHAT)
    runs, target = runs_of(result), result.targets[0]
    assert (result.verdict, target.problem) == ("fail", None)
    assert [finding.check for finding in target.findings] == ["status.server-error"]
    main = ("hidden.stream-error", "context.silent-truncation", "output.degenerate")
    assert {runs[check].status for check in main} == {"passed"}
    cut = ("parameter.stop", "output.under-concurrency", "health.intermittent")
    assert {(runs[check].status, runs[check].left_out) for check in cut} == {("inconclusive", True)}
    assert re.search(r"(?m)^  output +part$", render_terminal(result))
    listed = " ".join(render_terminal(result).partition("Left out by --budget")[2].split())
    assert "parameter.stop" in listed
    assert "checks left out by --budget" in listed


def test_what_was_left_out_is_not_fixed(out_of_time_at):
    faults = [refusing(crash, is_malformed), answering(crash, lambda request: b'"n":2' in request.raw)]
    only = ["status.server-error", "response.server-error", "parameter.choices"]
    with MockServer("vllm", faults=faults) as server:
        before = api.probe(server.url, only=only, **CHAT)
    with MockServer("vllm", faults=faults[1:]) as server:
        listener = out_of_time_at("parameter.choices")
        result = api.probe(server.url, only=only, baseline=before, budget="1h", progress=listener, **CHAT)
    assert {finding.check for finding in before.targets[0].findings} == set(only[:2])
    assert [finding.check for finding in result.targets[0].fixed] == ["status.server-error"]
    assert "Not checked again, so not known to be fixed: response.server-error." in result.targets[0].notes
    assert result.verdict == "invalid"


def test_a_budget_that_ends_within_the_main_checks_cannot_pass(out_of_time_at):
    with MockServer("vllm") as server:
        listener = out_of_time_at("context.silent-truncation")
        result = api.probe(server.url, only="status,context", budget="1h", progress=listener, **CHAT)
    assert (result.verdict, result.targets[0].problem.code) == ("invalid", "budget-too-small")
    assert runs_of(result)["context.silent-truncation"].left_out


def test_a_budget_that_ends_among_the_invalid_requests_reports_the_faults_seen_so_far(out_of_time_on):
    faults = [
        out_of_time_on(lambda request: b"no-such-model" in request.raw),
        refusing(crash, lambda request: is_malformed(request) or request.raw.count(b" hello") > 200),
    ]
    with MockServer("vllm", faults=faults) as server:
        result = api.probe(server.url, budget="1h", **CHAT)
    runs, findings = runs_of(result), result.targets[0].findings
    assert {finding.check for finding in findings} == {"status.server-error", "context.server-error"}
    assert all(runs[finding.check].partial for finding in findings)
    assert runs["status.unknown-model"].left_out
    assert result.verdict == "fail"


@pytest.mark.parametrize("requests", [20, 45, 70, 95, 120, 150, 180, 210, 240])
def test_a_healthy_server_gets_no_finding_wherever_the_budget_ends(out_of_time_on, requests):
    numbers = itertools.count(1)
    with MockServer("vllm", faults=[out_of_time_on(lambda _: next(numbers) == requests)]) as server:
        result = api.probe(server.url, budget="1h", **CHAT)
    runs = runs_of(result).values()
    assert any(run.left_out for run in runs)
    assert result.targets[0].findings == []
    assert not any("infercheck itself" in (run.note or "") for run in runs)


@pytest.mark.parametrize("hangs", [is_inference, lambda request: True], ids=["inference", "discovery"])
def test_a_request_that_the_budget_cuts_off_is_no_hang(hangs):
    with MockServer("vllm", faults=[lambda request, answer: (hang if hangs(request) else answer)(request)]) as server:
        result = api.probe(server.url, budget=0.5, timeout="1h", **CHAT)
    assert (result.verdict, result.targets[0].findings) == ("invalid", [])
    assert result.targets[0].problem.code == "budget-too-small"


def test_an_ample_budget_leaves_nothing_out():
    with MockServer("vllm") as server:
        result = api.probe(server.url, only="hidden,stream", budget="1h", **CHAT)
    assert result.verdict == "pass"
    assert not any(run.left_out or run.partial for run in runs_of(result).values())


def test_a_crash_that_is_confirmed_on_one_route_is_not_repeated_on_the_next():
    sent = []

    def counted_crash(request):
        sent.append(request.path)
        return crash(request)

    with MockServer("vllm", faults=[refusing(counted_crash, is_malformed)]) as server:
        result = api.probe(server.url, only="status.server-error", model="m", protocol="openai-chat,openai-completions")
    assert {finding.protocol for finding in result.targets[0].findings} == {"openai-chat", "openai-completions"}
    assert sent == ["/v1/chat/completions"] * 3 + ["/v1/completions"]
