"""What may still be said about a private request."""

import shutil
import subprocess

import pytest

from infercheck.protocols.core.exchange import Origin, Request
from infercheck.protocols.core.own_text import OwnText
from infercheck.protocols.core.privacy import plain_opening, without_private_text
from infercheck.protocols.core.reply import Reply

PROMPT = "Ann Lee, account 4417, is not allowed to use the service. \u60a3\u8005"
REQUEST = Request("POST", "/", {"prompt": PROMPT, "max_tokens": 32000}, private=Origin("p.csv", "line 2"))


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 4096 tokens. However, you requested 32,011 tokens.",
        "litellm.RateLimitError: Error code: 429 - Rate limit reached, please try again later",
        "max_tokens is too large, got 32000",
        "messages.0.content: Input should be a valid string",
        "CUDA out of memory",
    ],
)
def test_a_plain_error_is_shown_whole(message):
    assert plain_opening(message, REQUEST) == message


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Invalid prompt: 'Ann Lee, acc...' is too long", "Invalid prompt:"),
        ("Blocked for 4417 and more", "Blocked for"),
        ("Rejected is not allowed to use the service", "Rejected"),
        ("Failed to parse output: 555123", "Failed to parse output:"),
        ("Failed to parse output Diabetes", "Failed to parse output"),
        ("Bad token \\u60a3", "Bad token"),
        ("Bad input QW5uIExlZQ==", "Bad input"),
    ],
)
def test_an_error_is_cut_where_it_may_begin_to_quote(message, shown):
    assert plain_opening(message, REQUEST) == f"{shown} [private text]"


@pytest.mark.parametrize(
    ("sentence", "shown"),
    [
        ('the reply repeats "is not a" 12 times', "the reply repeats [private text] 12 times"),
        ("the arguments are not JSON: {drug: Insul...", "the arguments are not JSON: [private text]"),
        ("the reply lacks the field 'name'", "the reply lacks the field 'name'"),
    ],
)
def test_our_own_sentence_names_the_defect_without_the_text(sentence, shown):
    assert without_private_text(sentence, REQUEST, Reply(pieces=["{drug: Insulin is not a name"])) == shown


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_a_changed_sample_is_rebuilt_from_the_users_file(tmp_path):
    sample = {"rows": [{"note": 'Ann\'s "pills" $HOME', "age": 7}], "lang": "fr-CA"}
    (file := tmp_path / "my sample.json").write_text(Request("POST", "/", sample).content().decode())
    changed = Request("POST", "/", {"rows": [{"note": sample["rows"][0]["note"] + " again", "age": None}]})
    command = OwnText.of_sample(sample, file).marked(changed).private.body_command
    assert "Ann" not in command
    assert subprocess.run(command, shell=True, capture_output=True, check=True).stdout == changed.content()
    assert OwnText.of_sample(sample, file).marked(Request("POST", "/", {"rows": []})).private is None
