import os

import pytest

from infercheck.probe.client import liveness, sender


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """A mock recovers at once or never, so the probe need not wait for it."""
    monkeypatch.setattr(liveness, "_PAUSES_S", (0.0,) * len(liveness._PAUSES_S))
    monkeypatch.setattr(sender, "_FIRST_BACKOFF_S", 0.001)


@pytest.fixture(autouse=True)
def one_core():
    """The probe's and the mock's threads share one interpreter lock, and passing it between cores is slow."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = sorted(os.sched_getaffinity(0))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    os.sched_setaffinity(0, {cores[worker % len(cores)]})
    yield
    os.sched_setaffinity(0, cores)
