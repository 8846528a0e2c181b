import pytest

from infercheck.probe.client import liveness, sender


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """A mock recovers at once or never, so the probe need not wait for it."""
    monkeypatch.setattr(liveness, "_PAUSES_S", (0.0,) * len(liveness._PAUSES_S))
    monkeypatch.setattr(sender, "_FIRST_BACKOFF_S", 0.001)
