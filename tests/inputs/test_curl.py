import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infercheck.errors import InputError
from infercheck.inputs.traffic.curl import commands_in
from infercheck.inputs.traffic.reader import Traffic

URL = "https://llm.invalid/v1/chat/completions"
BODY = {"model": "m", "messages": [{"role": "user", "content": 'It\'s "caf\u00e9" \\ 5$ \N{SAILBOAT}!\n100%'}]}


def ansi(text):
    return (
        "$'"
        + text.replace("\\", "\\\\").replace("'", "\\'").replace("!", "\\u0021").replace("\u00e9", "\\xc3\\xa9")
        + "'"
    )


def double(text):
    return '"' + "".join("\\" * (each in '"\\$`') + each for each in text) + '"'


def cmd(text):
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '^"' + "".join("^" * (each in '"\\^{}[]%!$&|<>') + each for each in escaped) + '^"'


FORMS = {
    "terminal": lambda data: f"curl -s {URL} \\\n  -H 'Authorization: Bearer x' \\\n  -d {shlex.quote(data)} | jq .",
    "prompt": lambda data: f"me@box:~/work$ KEY=1 curl -X POST --url {URL} \\ \n> --json {shlex.quote(data)}\n{{}}",
    "chrome": lambda data: f"curl '{URL}' \\\n  -b 'a=b; c=d' \\\n  --data-raw {ansi(data)} ;\ncurl '{URL}/x.png'",
    "cmd": lambda data: f'curl ^"{URL}^" ^\n  -H ^"accept: */*^" ^\n  --data-raw {cmd(data)}',
    "double": lambda data: f'curl.exe "$BASE/v1/chat/completions" `\n -H "A: $KEY" --data={double(data)}',
    "ticket": lambda data: (
        f"This fails for us:\n\n```bash\ncurl {URL} -sd{shlex.quote(data)}  # since Monday\n```\nThanks"
    ),
    "heredoc": lambda data: f"#!/bin/sh\ncurl {URL} -d @- <<'EOF' | jq\n{data}\nEOF\n",
    "one line": lambda data: f"curl {URL} \\ -H 'A: b' \\ --data-binary {shlex.quote(data)}",
}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("form", FORMS)
def test_a_command_is_read_as_people_paste_it(tmp_path, form, ending):
    text = FORMS[form](json.dumps(BODY, ensure_ascii=False))
    (tmp_path / "request.txt").write_bytes(text.replace("\n", ending).encode())
    assert [(entry.body, entry.route) for entry in Traffic(tmp_path / "request.txt")] == [
        (BODY, "/v1/chat/completions")
    ]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.text(st.characters(codec="utf-8") | st.sampled_from("'\"\\$`^ #;|&<\n")),
    st.sampled_from(list(FORMS)),
    st.booleans(),
)
def test_any_text_survives_any_quoting(text, form, escaped):
    command = FORMS[form](json.dumps({"prompt": text}, ensure_ascii=escaped))
    assert next(commands_in(command, Path("a"))).body == {"prompt": text}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("@secret.json", "from a file or a variable"),
        ('"$(touch ran)"', "from a file or a variable"),
        ('\'{"prompt": "it\'s"}\'', "never closed"),
        ("\u2018{\u201cprompt\u201d: 1}\u2019", "typographic quotes"),
        ("'{\"prompt\": 1,}'", "comma"),
    ],
)
def test_nothing_is_run_or_opened_and_the_cause_is_named(tmp_path, monkeypatch, data, cause):
    monkeypatch.chdir(tmp_path)
    Path("secret.json").write_text(json.dumps(BODY))
    Path("a.sh").write_text(f"\ncurl {URL} -d {data}")
    with pytest.raises(InputError, match=f"a.sh:2: .*{cause}"):
        Traffic(Path("a.sh"))
    assert not Path("ran").exists()
