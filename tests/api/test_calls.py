"""The API as a caller sees it: results, errors and events, and no other effect on the process."""

import inspect
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import is_dataclass

import psutil
import pytest
import typer

from infercheck import api
from infercheck.commands.main import app
from infercheck.results import events
from tests.mock import MockServer, error, on
from tests.reports import examples

NARROW = {"protocol": "openai-chat", "level": "gentle", "only": "health"}
SHORT = {"prompt_tokens": 24, "output_tokens": 4}


@pytest.fixture(scope="module")
def url():
    with MockServer("vllm") as server:
        yield server.url


# Run in a process of its own, since other tests import gevent and set signal handlers.
BYSTANDER = """
import datetime, signal, sys, psutil
from infercheck import api

signal.signal = None
url, events = sys.argv[1], []
assert api.probe(url, protocol="openai-chat", level="gentle", only="health", progress=events.append).verdict == "pass"
duration, address = datetime.timedelta(seconds=0.7), url.removeprefix("http://")
result = api.load(address, users=[2, 3], duration=duration, output_tokens=4, workers=2, progress=events.append)
assert [stage.requests.ok > 0 for stage in result.stages] == [True, True]
assert {api.Status, api.ProbeProgress, api.StageProgress} <= set(map(type, events))
assert psutil.Process().children() == []
assert not {"gevent", "locust"} & sys.modules.keys()
"""


def test_calls_leave_the_process_as_it_was(url, tmp_path):
    done = subprocess.run([sys.executable, "-c", BYSTANDER, url], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, done.stdout, done.returncode, list(tmp_path.iterdir())) == ("", "", 0, [])


def test_two_threads_keep_their_own_results_and_secrets(tmp_path):
    keys = ("sk-first-secret", "sk-second-secret")

    @on("/chat/completions")
    def echoes_both_keys(request, answer):
        return error(request, 500, " ".join(keys)) if request.json.get("stream") else answer(request)

    def run(key):
        scenario = {"target": server.url, "workload": SHORT, "stages": {"users": 1, "requests": 2}}
        found = api.probe(server.url, api_key=key, **NARROW | {"only": "response"})
        measured = api.load(scenario, api_key=key, out=tmp_path / str(keys.index(key)))
        assert scenario["target"] == server.url
        return found, measured

    with MockServer("vllm", faults=[echoes_both_keys]) as server, ThreadPoolExecutor(2) as threads:
        outcomes = list(threads.map(run, keys))
    for number, results in enumerate(outcomes):
        assert api.read_result(tmp_path / str(number)) == results[1]
        for text in (result.model_dump_json() for result in results):
            assert (keys[number] in text, keys[1 - number] in text) == (False, True)


def test_an_unreachable_server_is_a_result():
    with MockServer() as server:
        gone = server.url
    assert (api.probe(gone).verdict, api.load(gone, users=1, requests=1).verdict) == ("invalid", "invalid")


@pytest.mark.parametrize(
    ("call", "keywords", "message"),
    [
        (api.probe, {"level": "gentel"}, "level must be one of gentle, standard, disruptive"),
        (api.probe, {"timeout": "soon"}, "timeout: 'soon' is not a duration"),
        (api.probe, {"config": {"expcet": []}}, "the config: expcet: unknown key"),
        (api.probe, {"baseline": examples.load()}, "the baseline is the result of a load run"),
        (api.load, {"users": 0, "requests": 1}, "users"),
        (api.load, {"workers": -1}, "--workers must be a whole number"),
    ],
)
def test_bad_input_is_an_exception(call, keywords, message, url):
    with pytest.raises(api.InputError, match=message):
        call(url, **keywords)


def test_a_mistyped_file_name_is_not_taken_for_a_host():
    with pytest.raises(api.InputError, match=r"cannot read chat\.yml"):
        api.load("chat.yml", users=1, requests=1)


def test_an_error_and_its_cause_hold_no_secret(url, monkeypatch):
    key = "sk-very-secret"
    monkeypatch.delenv("INFERCHECK_DEBUG")
    monkeypatch.setattr("infercheck.probe.runner.probe", lambda *_: {}[key])
    with pytest.raises(api.CouldNotTell, match="redacted") as raised:
        api.probe(url, api_key=key)
    assert key not in "".join(traceback.format_exception(raised.value)) + repr(raised.value)


def test_the_exception_of_a_progress_callback_reaches_the_caller(url):
    def listener(event):
        if isinstance(event, api.ProbeProgress):
            raise LookupError("the caller's own")

    with pytest.raises(LookupError, match="the caller's own"):
        api.probe(url, progress=listener, **NARROW)


@pytest.fixture
def ctrl_c_works():
    """A shell starts its background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_reaches_the_caller_with_what_was_measured(url, tmp_path, ctrl_c_works):
    children, pressed = psutil.Process().children(), threading.Event()

    def press_ctrl_c(event):
        if isinstance(event, api.StageProgress) and not pressed.is_set():
            pressed.set()
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as raised:
        api.load(url, users=1, duration="2m", out=tmp_path, progress=press_ctrl_c, **SHORT)
    assert (raised.value.result.verdict, raised.value.result.interrupted) == ("invalid", True)
    assert api.read_result(tmp_path) == raised.value.result
    assert psutil.Process().children() == children


def test_compare_takes_results_and_changes_neither():
    before, after = examples.probe(), examples.probe(examples.finding())
    assert api.compare(before, after).targets[0].findings[0].baseline == "new"
    assert after.targets[0].findings[0].baseline is None


@pytest.mark.parametrize("name", ["probe", "load", "plan", "compare"])
def test_every_flag_has_a_keyword_of_its_name(name):
    options = (each.opts[0] for each in typer.main.get_command(app).commands[name].params)
    flags = {flag[2:].replace("-", "_") for flag in options if flag.startswith("--")}
    only_for_a_terminal = {"json", "format", "verbose", "yes"}
    assert flags - only_for_a_terminal - inspect.signature(getattr(api, name)).parameters.keys() == set()


def test_every_exported_name_exists_and_none_slows_the_start():
    assert all(getattr(api, name) for name in api.__all__)
    assert {name for name, kind in vars(events).items() if is_dataclass(kind)} <= set(api.__all__)
    script = (
        "import sys, infercheck.commands.main; sys.exit(bool({'pydantic', 'httpx', 'jinja2'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_secret_in_the_url_stays_out_of_the_libraries_logs(url, caplog):
    with caplog.at_level("DEBUG"):
        api.probe(f"{url}?sig=MadeUpSig99", **NARROW)
    assert "sig=" in caplog.text
    assert "MadeUpSig99" not in caplog.text
