import json

import pytest

from infercheck.errors import InputError
from infercheck.reports.files import render_json
from infercheck.results.store import load_result, write_atomically
from tests.reports import examples


@pytest.mark.parametrize("make", examples.ALL.values())
def test_a_result_is_read_back_from_its_file_or_folder(make, tmp_path):
    result = make()
    write_atomically(tmp_path / "result.json", render_json(result))
    assert load_result(tmp_path) == load_result(tmp_path / "result.json") == result


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reads_json_as_powershell_saves_it(encoding, tmp_path):
    (tmp_path / "r.json").write_text(render_json(examples.load()), encoding=encoding)
    assert load_result(tmp_path / "r.json").kind == "load"


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
def test_a_number_that_is_not_finite_is_unknown(number, tmp_path):
    (tmp_path / "r.json").write_text(f'{{"format": 1, "kind": "load", "verdict": "pass", "duration_s": {number}}}')
    assert load_result(tmp_path / "r.json").duration_s is None


def test_keys_added_by_a_later_release_are_ignored(tmp_path):
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "kind": "load", "verdict": "pass", "later": 1}))
    assert load_result(tmp_path / "r.json").verdict == "pass"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"format": 2, "kind": "other"}', "result format 2"),
        (b"", "not JSON"),
        (b"\xff\x00\x80", "not JSON"),
        pytest.param(b"[" * 100_000, "not JSON", id="deep"),
        (b"[1]", "no format number"),
        (b'{"format": 1, "kind": []}', "neither a probe result nor a load result"),
        (b'{"format": 1, "kind": "probe", "verdict": "pass"}', "targets: Field required"),
        (examples.load(stages=[]).model_dump_json().encode(), "a stage that it does not hold"),
        (examples.load(stages=[examples.stage(requests={})]).model_dump_json().encode(), "does not fit its requests"),
    ],
)
def test_refuses_what_it_cannot_read(content, message, tmp_path):
    (tmp_path / "r.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_result(tmp_path / "r.json")


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "file"
    write_atomically(path, "old")
    with pytest.raises(UnicodeEncodeError):
        write_atomically(path, "new \ud800")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
