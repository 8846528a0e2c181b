import pytest

from infercheck.results.redaction import forget_secrets


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    """No test sees the developer's key or proxy, writes to CI's summary, or inherits another test's secrets."""
    for name in ("INFERCHECK_API_KEY", "INFERCHECK_FORBIDDEN_KEY", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    yield
    forget_secrets()
