"""Runs that do not end as planned."""

import signal
import threading
from pathlib import Path

import httpx
import pytest

from infercheck.load.rebuild import rebuild
from infercheck.load.records.format import Record
from infercheck.load.runner import live_outages, targets
from tests.load.running.driving import arguments, codes, has_ended, load, records, saved, started, wait_until
from tests.metronome import available, metronome
from tests.mock import MockServer, error, on

pytestmark = pytest.mark.skipif(not available(), reason="the metronome needs Linux and a C compiler")

EARLIER = '{"format": 1, "infercheck_version": "0.1.0"}'
LONG = {"users": 4, "duration": "2m"}


@pytest.fixture
def server(tmp_path):
    with metronome(tmp_path, ttft_ms=5, itl_ms=1) as running:
        yield running


def test_sigterm_drains_and_saves(tmp_path, server):
    with started(*arguments(tmp_path, "--web", "--web-port", 0, target=server.url, stages=LONG)) as command:
        page = command.stderr.readline().split()[-1]
        wait_until(lambda: records(tmp_path))
        live = httpx.get(f"{page}/stats/requests", trust_env=False, timeout=60).json()
        assert (live["state"], live["user_count"], live["stats"][0]["name"]) == ("running", 4, "4 users")
        assert httpx.get(page, trust_env=False, timeout=60).status_code == 200
        assert httpx.post(f"{page}/stop", trust_env=False, timeout=60).status_code == 403
        children = command.children()
        command.terminate()
        assert command.wait() == 143
    result = saved(tmp_path)
    assert (result["verdict"], result["interrupted"]) == ("invalid", True)
    assert result["stages"][0]["requests"]["ok"] + result["overhead"]["requests"] == len(server.stop())
    assert children
    assert all(map(has_ended, children))


def test_a_second_ctrl_c_cuts_the_drain_short_and_still_saves(tmp_path):
    with (
        metronome(tmp_path, ttft_ms=1, itl_ms=60_000) as stuck,
        started(*arguments(tmp_path, target=stuck.url, stages=LONG)) as command,
    ):
        next(line for line in command.stderr if "4 users" in line)
        wait_until(lambda: command.children() and len(command.children()[0].net_connections()) >= 4)
        command.send_signal(signal.SIGINT)
        threading.Event().wait(0.3)
        command.send_signal(signal.SIGINT)
        assert command.wait() == 130
    assert saved(tmp_path)["verdict"] == "invalid"
    assert saved(tmp_path)["stages"][0]["requests"]["total"] == 4


def test_a_killed_command_leaves_its_records_and_no_process(tmp_path, server):
    (tmp_path / "result.json").write_text(EARLIER)
    with started(*arguments(tmp_path, target=server.url, stages=LONG)) as command:
        wait_until(lambda: records(tmp_path))
        (child,) = command.children()
        command.kill()
        wait_until(lambda: has_ended(child))
    result = rebuild(tmp_path / "requests.jsonl")
    assert (result.verdict, result.stages[0].requests.ok) == ("invalid", len(records(tmp_path)))
    assert not (tmp_path / "result.json").exists()


def test_a_server_that_dies_ends_the_run(tmp_path, server, monkeypatch):
    monkeypatch.setattr(targets, "_RECOVERY_S", 0)
    threading.Thread(target=lambda: (wait_until(lambda: records(tmp_path)), server.process.kill())).start()
    code, result = load(tmp_path, target=server.url, stages=[LONG | {"outage_timeout": "0.5s"}, LONG])
    (stage,) = result["stages"]
    assert (code, result["recovered"]) == (1, False)
    assert "server-gone" in codes(result["problems"])
    assert [(gate["passed"], gate["note"]) for gate in result["gates"]] == [(False, None)]
    assert 0 < stage["requests"]["failed"]["connection"] <= 4 * (2 + stage["duration_s"] / 0.25)


def test_a_restart_is_told_from_a_death():
    def watched(*endings):
        watch = live_outages.LiveOutageWatch()
        watch.add([Record(0, 0, outcome, at, at, 0.0, message="refused") for at, outcome in endings], 0)
        return watch

    assert watched((1, "ok"), (2, "connection"), (5, "connection"), (6, "ok")).unanswered == []
    assert watched((1, "ok"), *[(2, "connection")] * 5, (13, "timeout")).all_unanswered_for(10)
    assert not watched((30, "timeout"), (60, "timeout")).all_unanswered_for(10)
    assert not watched(*[(2, "connection")] * 5, (8, "http_error"), (13, "connection")).all_unanswered_for(10)


def test_a_gate_marked_abort_ends_the_run(tmp_path):
    with metronome(tmp_path, ttft_ms=5, itl_ms=1, cut_every=2) as faulty:
        code, result = load(tmp_path, target=faulty.url, stages=[LONG, LONG], gates=["failed < 3 abort"])
    assert (code, [stage["stopped_early"] for stage in result["stages"]]) == (1, [True])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_our_fault(tmp_path, server, monkeypatch):
    monkeypatch.setattr("infercheck.api.out_folder.OutFolder.records", Path("/dev/full"))
    code, result = load(tmp_path, target=server.url, stages={"users": 1, "requests": 2})
    assert (code, result["stages"][0]["requests"]["ok"]) == (3, 2)
    assert any("No space left" in problem["message"] for problem in result["problems"])


def test_stages_that_never_ran_are_a_problem(tmp_path, monkeypatch):
    @on("/chat/completions")
    def breaks_down(request, answer):
        return error(request, 500, "stuck") if len(server.posts("/chat/completions")) > 3 else answer(request)

    monkeypatch.setattr(targets, "_RECOVERY_S", 0)
    stages = [LONG | {"users": [1, 2], "think": "0.1s", "gates": ["failed < 1 abort"]}]
    with MockServer("vllm", faults=[breaks_down]) as server:
        _, result = load(tmp_path, target=server.url, stages=stages)
    assert (len(result["stages"]), codes(result["problems"])) == (1, {"stages-not-run", "no-capacity"})


def test_an_interrupt_before_the_stages_leaves_no_earlier_runs_files(tmp_path):
    for name in ("result.json", "requests.jsonl"):
        (tmp_path / name).write_text(EARLIER)
    with (
        MockServer("vllm", ready=False) as server,
        started(*arguments(tmp_path, "--wait", "2m", target=server.url, stages=LONG)) as command,
    ):
        wait_until(lambda: server.log)
        command.terminate()
        assert command.wait() == 143
    assert (saved(tmp_path)["verdict"], codes(saved(tmp_path)["problems"])) == ("invalid", {"interrupted"})
    assert not (tmp_path / "requests.jsonl").exists()
