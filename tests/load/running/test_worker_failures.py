"""A bug in a load process reaches the --verbose log with its traceback, and without the key."""

import pytest

from tests.load.running.driving import arguments, started
from tests.mock import MockServer

KEY = "sk-very-secret"
PLANTED_BUG = f"""
import sys

if "infercheck.load.engine" in sys.orig_argv:
    import locust
    from infercheck.load.engine import worker_setup

    def planted_bug(*_):
        raise RuntimeError("no use for {KEY}")

    worker_setup.Workload = planted_bug
"""


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(PLANTED_BUG)
    return {"PYTHONPATH": str(tmp_path), "INFERCHECK_API_KEY": KEY}


def test_the_traceback_reaches_the_log_of_the_worker_and_of_the_master(tmp_path, environment):
    with MockServer("vllm") as server:
        flags = ["--verbose", "--expect-workers", 1, "--bind", ":0"]
        words = arguments(tmp_path, *flags, target=server.url, stages={"users": 1, "requests": 1})
        with started(*words, **environment) as master:
            address = next(line for line in master.stderr if "join with" in line).split()[-1]
            with started("worker", address, "--verbose", **environment) as worker:
                logs = [master.stderr.read(), worker.stderr.read()]
                assert (master.wait(), worker.wait()) == (3, 3)
    for log in logs:
        assert ("in planted_bug" in log, "no use for [redacted]" in log, KEY in log) == (True, True, False)
