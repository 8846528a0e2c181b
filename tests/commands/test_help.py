import re

import pytest
import typer

from infercheck.commands.main import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("words", [[], *([name] for name in COMMANDS)], ids=" ".join)
def test_help_shows_no_python_types_or_ranges(words, cli):
    outcome = cli(*words, "--help")
    assert (outcome.code, "Usage" in outcome.out) == (0, True)
    assert re.findall(r"<[a-z][\w\[\]| ]*>|x[<>]=", outcome.out) == []


def test_every_flag_is_explained_in_sentences():
    texts = [param.help or param.name for command in COMMANDS.values() for param in command.params]
    assert [text for text in texts if not re.fullmatch(r"[A-Z].*\.", text, re.DOTALL)] == []


@pytest.mark.parametrize(
    ("typed", "meant"), [("--concurrency", "--users"), ("--isl", "--prompt-tokens"), ("--durations", "--duration")]
)
def test_an_unknown_flag_gets_the_one_that_was_meant(typed, meant, cli):
    outcome = cli("load", "localhost:1", typed, "4")
    assert (outcome.code, f"options: {meant})" in outcome.err) == (2, True)
