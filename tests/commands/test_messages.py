import ast
from pathlib import Path

import pytest

import infercheck
from infercheck.api import Status
from infercheck.commands import main, signals
from infercheck.commands.console import progress
from infercheck.errors import CouldNotTell
from infercheck.results.base import notice_of

ERRORS = {"InputError", "CouldNotTell", "NotReady", "KeyRefused", "NoSuchModel", "Unready"}


def written_messages():
    for file in Path(infercheck.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            is_error = isinstance(node, ast.Call) and getattr(node.func, "id", None) in ERRORS
            if is_error and node.args and isinstance(node.args[0], ast.Constant | ast.JoinedStr):
                yield ast.unparse(node.args[0]).removeprefix("f")[1:-1]


def test_error_messages_start_in_lower_case_and_have_no_full_stop():
    messages = list(written_messages())
    assert len(messages) > 50
    assert [text for text in messages if text.split()[0].isalpha() and text.split()[0].istitle()] == []
    assert [text for text in messages if text.endswith(".")] == []


@pytest.mark.parametrize(
    ("message", "sentence"),
    [
        ("cannot connect to h: refused", "Cannot connect to h: refused."),
        ("http://h needs a key", "http://h needs a key."),
        ("gRPC said: Go away.", "gRPC said: Go away."),
    ],
)
def test_an_error_in_a_result_is_a_sentence(message, sentence):
    notice = notice_of("code", CouldNotTell(message, "Try again."))
    assert (notice.message, notice.remedy) == (sentence, "Try again.")


def test_a_servers_words_in_an_error_are_no_command_to_a_ci_runner(monkeypatch, capsys):
    def refuse():
        raise CouldNotTell("the server said: no\n::add-mask::x ##vso[task.complete]")

    monkeypatch.setattr(main, "app", refuse)
    monkeypatch.setattr(signals, "install", lambda: None)
    monkeypatch.setattr(signals, "_received", [])
    with pytest.raises(SystemExit):
        main.run()
    assert capsys.readouterr().err == "error: the server said: no\n: :add-mask::x # #vso[task.complete]\n"


def test_a_models_name_in_a_progress_line_is_no_command_to_a_ci_runner(capsys):
    with progress() as say:
        say(Status("trying ##[error]"))
    assert capsys.readouterr().err == "trying # #[error]\n"
