import json

import pytest

from infercheck.load.workload.signature import workload_signature

BATCH = {"url": "/v1/chat/completions", "body": {"messages": [{"role": "user", "content": "hi"}]}}


@pytest.mark.parametrize(
    ("row", "keys", "message"),
    [
        (BATCH, "turns: 2, unique: true", "turns, unique have no effect with a batch file"),
        (BATCH, "output_tokens: 5", "output_tokens has no effect with a batch file"),
        ({"prompt": "hi"}, "turns: 2", "turns has no effect because every entry of the file has only one turn"),
        ({"turns": ["a", "b"]}, "turns: 2, unique: true", ""),
    ],
)
def test_a_key_without_effect_on_a_file_is_named(prepared, tmp_path, row, keys, message):
    (tmp_path / "p.jsonl").write_text(json.dumps(row))
    said = prepared(f"workload: {{file: p.jsonl, {keys}}}").notes.get("unused-keys", "")
    assert said.startswith(message) and bool(said) == bool(message)


def test_lengths_have_no_effect_on_a_trace(prepared, tmp_path):
    (tmp_path / "t.csv").write_text("time,prompt_tokens,output_tokens\n0,50,6")
    run = prepared("workload: {output_tokens: 9}\nstages: [{trace: t.csv}]")
    assert run.notes["unused-keys"].startswith("output_tokens has no effect because the trace")


def test_an_unsent_column_is_named_and_an_added_one_changes_the_signature(prepared, tmp_path):
    (tmp_path / "p.jsonl").write_text(json.dumps({"question": "Why?", "context": "x", "notes": "one two three four"}))
    run = prepared("workload: {file: p.jsonl}")
    assert "'notes'" in run.notes["unsent-columns"]
    assert workload_signature(run.scenario, run.preparation)["parts"][0]["added_columns"] == ["context"]
