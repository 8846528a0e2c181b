import pytest

from infercheck.probe.client import sender, session


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """A mock recovers at once or never, so the probe need not wait for it."""
    monkeypatch.setattr(session, "_LIVENESS_PAUSES_S", (0.0,) * len(session._LIVENESS_PAUSES_S))
    monkeypatch.setattr(sender, "_FIRST_BACKOFF_S", 0.001)
