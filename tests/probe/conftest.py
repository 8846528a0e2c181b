import pytest

from infercheck.probe import session, traffic


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """A mock recovers at once or never, so the probe need not wait for it."""
    monkeypatch.setattr(session, "_CANARY_PAUSES_S", (0.0,) * len(session._CANARY_PAUSES_S))
    monkeypatch.setattr(traffic, "_FIRST_BACKOFF_S", 0.001)
