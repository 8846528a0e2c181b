"""Outages while a stage runs, and the check after it."""

import itertools

import pytest

from infercheck import api
from infercheck.load.rebuild import rebuild
from infercheck.load.runner import targets
from infercheck.load.runner.live_outages import LiveOutageWatch, outage_timeout_s
from infercheck.results.events import OutageChanged
from tests.load.figures.runs import failure, plan, stream, unstreamed
from tests.load.running.driving import SHORT, codes, load, records
from tests.mock import MockServer, error, on, stall_after


def is_of_the_stage(request):
    return SHORT["output_tokens"] in (request.json.get("max_tokens"), request.json.get("max_completion_tokens"))


def test_an_outage_is_shown_at_once_and_survives_a_rebuild(tmp_path):
    sent, events = itertools.count(), []

    @on("/chat/completions")
    def away_until_noticed(request, answer):
        is_away = is_of_the_stage(request) and next(sent) > 10 and not events
        return error(request, 503, "no upstream") if is_away else answer(request)

    with MockServer("vllm", faults=[away_until_noticed]) as server:
        stage = {"users": 1, "think": "0.02s", "requests": 130}
        result = api.load(
            {"target": server.url, "workload": SHORT, "stages": stage, "canaries": False},
            out=tmp_path,
            progress=lambda event: isinstance(event, OutageChanged) and events.append(event),
        )
    assert "status 503" in events[0].message
    (outage,) = [each for each in result.stages[0].outages if each.requests_lost]
    assert (outage.kind, outage.requests_lost) == ("errors", result.stages[0].requests.failed["http_error"])
    assert rebuild(tmp_path / "requests.jsonl").stages[0].outages == result.stages[0].outages


def test_a_stream_that_outlasts_the_drain_keeps_its_output(tmp_path):
    @on("/chat/completions")
    def pauses(request, answer):
        return stall_after(request, answer(request), 4) if is_of_the_stage(request) else answer(request)

    with MockServer("vllm", faults=[pauses]) as server:
        load(tmp_path, target=server.url, stages={"users": 1, "requests": 1, "drain": "1s"}, canaries=False)
    (record,) = records(tmp_path)
    assert (record["outcome"], "ttft_ms" in record) == ("unfinished", True)


def test_live_progress_tells_a_stall_from_slow_work():
    quick, slow = LiveOutageWatch(), LiveOutageWatch()
    assert slow.symptom(8, 4, silent_s=8) is None
    quick.add([stream()], 1)
    slow.add([unstreamed(e2e=9000), failure()], 9)
    assert quick.symptom(3, 4, silent_s=2) == "no output for 2 s"
    assert quick.symptom(6, 4, silent_s=0) == "no reply for 5 s"
    assert (quick.symptom(60, 0, silent_s=0), slow.symptom(19, 4, silent_s=10)) == (None, None)


def test_a_stage_waits_out_the_outages_that_it_allows():
    assert outage_timeout_s(plan(), ["longest_outage < 2s"]) == 10
    assert outage_timeout_s(plan(), ["longest_outage < 1m"]) == 60
    assert outage_timeout_s(plan(outage_timeout_s=3), ["longest_outage < 1m"]) == 3


@pytest.mark.parametrize(("status", "code", "problems"), [(500, 1, {"not-recovered"}), (429, 0, set())])
def test_a_server_that_breaks_after_the_load(tmp_path, monkeypatch, status, code, problems):
    served = []

    @on("/chat/completions")
    def breaks(request, answer):
        if len(served) == 2:
            return error(request, status)
        served.extend([request] * is_of_the_stage(request))
        return answer(request)

    monkeypatch.setattr(targets, "_RECOVERY_S", 0)
    with MockServer("vllm", faults=[breaks]) as server:
        exit_code, result = load(tmp_path, target=server.url, stages={"users": 1, "requests": 2}, canaries=False)
    assert (exit_code, codes(result["problems"])) == (code, problems)
