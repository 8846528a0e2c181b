import contextlib
import gc
import random
from types import SimpleNamespace

import pytest

from infercheck.commands import main
from infercheck.results.redaction import secret_scope


def pytest_collection_finish():
    # Otherwise every full garbage collection walks all the modules and collected tests again.
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def outside_the_checkout(tmp_path_factory):
    """Commands save their results in the working folder."""
    with contextlib.chdir(tmp_path_factory.mktemp("working")):
        yield


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    """No test sees the developer's key or proxy, writes to CI's summary, or inherits another test's secrets."""
    for name in ("INFERCHECK_API_KEY", "INFERCHECK_FORBIDDEN_KEY", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    monkeypatch.setenv("INFERCHECK_DEBUG", "1")
    monkeypatch.setenv("INFERCHECK_WORKER_SECRET", "a secret for the tests alone")
    with secret_scope():
        yield


@pytest.fixture(autouse=True)
def repeatable_chance(request, monkeypatch):
    """Prompts are new in every run, to get past caches. In this process, each test draws the same ones every time."""
    random.seed(request.node.nodeid)
    monkeypatch.setattr("secrets.token_bytes", random.Random(request.node.nodeid).randbytes)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the whole command in this process, and gives its exit code and output."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["infercheck", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main.run()
        output = capsys.readouterr()
        return SimpleNamespace(code=end.value.code, out=output.out, err=output.err)

    monkeypatch.setattr(main.signals, "install", lambda: None)
    return run
