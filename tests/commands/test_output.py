import errno
import io
import json
import os
import re
import sys

import pytest

from infercheck.api import NotSaved, Status
from infercheck.api.out_folder import OutFolder
from infercheck.commands import console, output
from infercheck.errors import InputError
from infercheck.reports.files import render_json
from infercheck.reports.markdown import render_markdown
from infercheck.results import store
from infercheck.results.probe import ProbeResult
from infercheck.results.redaction import keep_secret
from infercheck.results.store import load_result
from tests.reports import examples


class Terminal(io.StringIO):
    def isatty(self):
        return True


def publish(result, out, as_json):
    with OutFolder(out) as folder:
        output.print_result_of(lambda _: folder.save(result), out, "json" if as_json else "terminal")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("NO_COLOR", "TERM"):
        monkeypatch.delenv(name, raising=False)


def test_saves_four_files_and_prints_only_json(tmp_path, capsys):
    publish(examples.load(), tmp_path, as_json=True)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["junit.xml", "report.html", "result.json", "summary.md"]
    assert json.loads(capsys.readouterr().out) == json.loads((tmp_path / "result.json").read_text())


@pytest.mark.parametrize("make", [examples.full_probe, examples.regressed])
def test_a_key_reaches_no_output(make, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "step.md"))
    keep_secret("sk-very-secret")
    publish(examples.with_text(make(), "bad key sk-very-secret"), tmp_path, as_json=False)
    texts = [capsys.readouterr().out, *(file.read_text(encoding="utf-8") for file in tmp_path.iterdir())]
    assert len(texts) == 6
    assert all("[redacted]" in text and "very-secret" not in text for text in texts)


@pytest.mark.parametrize("render", [render_json, render_markdown])
def test_printed_formats_hold_no_command_to_a_ci_runner(render):
    result = examples.probe(examples.finding(observed="###[error]x ##vso[task.complete]"))
    assert not re.search(r"##(vso)?\[", render(result))
    assert ProbeResult.model_validate_json(render_json(result)) == result


def test_lone_surrogates_and_an_ascii_stdout_lose_nothing(tmp_path, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", stdout)
    result = examples.probe(examples.finding())
    result.targets[0].findings[0].observed = "\ud83d \u65e5"
    publish(result, tmp_path, as_json=False)
    assert b"\\ud83d \\u65e5" in stdout.buffer.getvalue()
    assert load_result(tmp_path).targets[0].findings[0].observed == "\\ud83d \u65e5"


@pytest.mark.parametrize(("verdict", "exit_code"), [("pass", 3), ("invalid", 3), ("fail", 1)])
def test_a_full_disk_still_gets_the_report_printed(verdict, exit_code, tmp_path, capsys, monkeypatch):
    def full(path, text):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(store, "write_atomically", full)
    with pytest.raises(NotSaved, match="No space left") as raised:
        publish(examples.load(verdict), tmp_path, as_json=False)
    assert raised.value.exit_code == exit_code
    printed = capsys.readouterr().out
    assert "ttft" in printed
    assert "Saved in" not in printed


def test_a_closed_pipe_is_no_error(tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as stdout:
        monkeypatch.setattr(sys, "stdout", stdout)
        publish(examples.load(), tmp_path, as_json=False)
    assert load_result(tmp_path).verdict == "pass"


def test_appends_to_the_step_summary(tmp_path, monkeypatch):
    summary = tmp_path / "step.md"
    summary.write_text("earlier")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    publish(examples.load(), None, as_json=True)
    assert summary.read_text(encoding="utf-8").startswith("earlier\n### ")


@pytest.mark.parametrize(
    ("stream", "no_color", "coloured"), [(Terminal, "", True), (Terminal, "1", False), (io.StringIO, "", False)]
)
def test_colour_needs_a_terminal_and_no_objection(stream, no_color, coloured, monkeypatch):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setattr(sys, "stdout", stream())
    publish(examples.load(), None, as_json=False)
    assert ("\x1b" in sys.stdout.getvalue()) == coloured


@pytest.mark.parametrize("folder", ["file", "file/below"])
def test_an_unusable_folder_is_an_input_error(folder, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write"):
        OutFolder(tmp_path / folder).__enter__()


def test_progress_in_a_log_is_an_occasional_plain_line(capsys, monkeypatch):
    with console.progress() as say:
        for second in range(25):
            monkeypatch.setattr(console.time, "monotonic", lambda now=second: now)
            say(Status(f"at {second}\x1b"))
    assert capsys.readouterr() == ("", "at 0\\x1b\nat 10\\x1b\nat 20\\x1b\n")


def test_progress_on_a_terminal_is_one_line_that_is_cleared(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with console.progress() as say:
        say(Status("one\ntwo"))
    assert sys.stderr.getvalue() == "\rone two\x1b[K\r\x1b[K"
