"""Restarts llama.cpp replicas behind nginx while a stage runs."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from tests.load.running.driving import arguments, codes, has_ended, records, saved, started, wait_until
from tests.real.process import accepts, free_ports
from tests.real.servers import llamacpp, nginx

pytestmark = pytest.mark.timed

DOWNTIME_S = 3


def kill(port):
    alive = [child for child in psutil.Process().children() if not has_ended(child)]
    (replica,) = [child for child in alive if str(port) in child.cmdline()]
    replica.kill()
    wait_until(lambda: not accepts(port))


def test_one_replica_restarts_and_then_both(tmp_path):
    ports = free_ports(2)
    pool = "upstream pool { " + "".join(f"server 127.0.0.1:{port} fail_timeout=1s; " for port in ports) + "}"

    def after_successes(count):
        def successes():
            return sum(record["outcome"] == "ok" for record in records(tmp_path))

        goal = successes() + count
        wait_until(lambda: successes() >= goal)

    with ExitStack() as stack, ThreadPoolExecutor() as threads:

        def start(port):
            stack.enter_context(llamacpp("b9222", port=port))

        list(threads.map(start, ports))
        proxy = stack.enter_context(nginx("http://pool", "proxy_buffering off;", http_directives=pool))
        scenario = {
            "target": proxy.url,
            "workload": {"prompt_tokens": 36, "output_tokens": 12},
            "stages": {"users": 6, "duration": "10m"},
            "gates": ["longest_outage < 100ms"],
            "canaries": False,
            "metrics": False,
        }
        with started(*arguments(tmp_path, **scenario)) as command:
            after_successes(12)
            kill(ports[0])
            start(ports[0])
            after_successes(18)
            lost_to_one = sum(record["outcome"] != "ok" for record in records(tmp_path))
            list(map(kill, ports))
            time.sleep(DOWNTIME_S)
            list(threads.map(start, ports))
            after_successes(6)
            command.terminate()
            progress = command.communicate()[1]
    result = saved(tmp_path)
    stage = result["stages"][0]
    # nginx shuns a replica that has failed, so it may add short outages of its own after each restart.
    *_, both = (each for each in stage["outages"] if each["kind"] == "errors" and each["duration_s"] >= DOWNTIME_S)
    assert both["ended"]
    assert both["status"] in (502, 503)
    assert stage["longest_outage_ms"] >= 1000 * both["duration_s"] - 1
    assert sum(each["requests_lost"] for each in stage["outages"] if each["start_s"] < both["start_s"]) <= lost_to_one
    failed = sum(count for outcome, count in stage["requests"]["failed"].items() if outcome != "unfinished")
    assert sum(each["requests_lost"] for each in stage["outages"]) == pytest.approx(failed, rel=0.1)
    assert "server-outage" in codes(result["warnings"])
    assert "the server is not answering" in progress
