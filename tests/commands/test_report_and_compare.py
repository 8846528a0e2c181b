import json

import pytest

from infercheck.reports.files import FILES, render_json
from infercheck.results.store import load_result
from tests.load.figures.test_records import recorded_run
from tests.reports import examples


def saved(folder, result):
    folder.mkdir()
    (folder / "result.json").write_text(render_json(result))
    return folder


def test_report_rebuilds_every_file_and_judges_nothing(tmp_path, cli):
    result = examples.full_probe()
    assert cli("report", saved(tmp_path / "old", result), "--out", tmp_path / "new").code == 0
    for name, render in FILES.items():
        assert (tmp_path / "new" / name).read_text(encoding="utf-8") == render(result)


@pytest.mark.parametrize(
    ("name", "start"),
    [("terminal", "http"), ("json", "{"), ("Markdown", "###"), ("junit", "<?xml"), ("html", "<!doctype")],
)
def test_report_prints_one_format(name, start, tmp_path, cli):
    assert cli("report", saved(tmp_path / "r", examples.load()), "--format", name).out.startswith(start)


def test_compare_fails_only_on_a_new_finding(tmp_path, cli):
    before = saved(tmp_path / "before", examples.probe(examples.finding()))
    after = saved(tmp_path / "after", examples.probe(examples.finding(), examples.finding("hidden.empty")))
    assert cli("compare", after, before).code == 0
    worse = cli("compare", before, after, "--json")
    assert worse.code == 1
    assert [finding["baseline"] for finding in json.loads(worse.out)["targets"][0]["findings"]] == [
        "unchanged",
        "new",
    ]


@pytest.mark.parametrize(
    ("effect", "exit_code"), [("10%", 1), ("0.1", 1), ("50%", 0), ("10", 2), ("much", 2), ("nan", 2)]
)
def test_compare_takes_a_minimum_effect(effect, exit_code, tmp_path, cli):
    def with_ttft(ms):
        return saved(tmp_path / str(ms), examples.load(stages=[examples.stage(ttft=ms, blocks={"ttft.p50": [ms] * 8})]))

    assert cli("compare", with_ttft(100), with_ttft(130), "--min-effect", effect).code == exit_code


def test_compare_refuses_results_of_two_kinds(tmp_path, cli):
    refused = cli("compare", saved(tmp_path / "a", examples.load()), saved(tmp_path / "b", examples.probe()))
    assert refused.code == 2
    assert "cannot be compared" in refused.err


def test_report_rebuilds_a_killed_run_from_its_folder(tmp_path, cli):
    records = tmp_path / "requests.jsonl"
    whole = recorded_run(records)
    records.write_bytes(b"".join(records.read_bytes().splitlines(keepends=True)[:-1]))
    assert "INVALID  killed" in cli("report", tmp_path, "--out", tmp_path).out
    assert load_result(tmp_path).stages[0].requests == whole.stages[0].requests
