import json

import pytest
from typer.testing import CliRunner

from infercheck.commands.main import app
from infercheck.errors import InputError
from infercheck.reports.files import FILES, render_json
from tests.reports import examples


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, env={"GITHUB_STEP_SUMMARY": None})


def saved(folder, result):
    folder.mkdir()
    (folder / "result.json").write_text(render_json(result))
    return folder


def test_report_rebuilds_every_file_and_judges_nothing(tmp_path):
    result = examples.full_probe()
    assert run("report", saved(tmp_path / "old", result), "--out", tmp_path / "new").exit_code == 0
    for name, render in FILES.items():
        assert (tmp_path / "new" / name).read_text(encoding="utf-8") == render(result)


@pytest.mark.parametrize(
    ("name", "start"),
    [("terminal", "http"), ("json", "{"), ("Markdown", "###"), ("junit", "<?xml"), ("html", "<!doctype")],
)
def test_report_prints_one_format(name, start, tmp_path):
    assert run("report", saved(tmp_path / "r", examples.load()), "--format", name).stdout.startswith(start)


def test_compare_fails_only_on_a_new_finding(tmp_path):
    before = saved(tmp_path / "before", examples.probe(examples.finding()))
    after = saved(tmp_path / "after", examples.probe(examples.finding(), examples.finding("hidden.empty")))
    assert run("compare", after, before).exit_code == 0
    worse = run("compare", before, after, "--json")
    assert worse.exit_code == 1
    assert [finding["baseline"] for finding in json.loads(worse.stdout)["targets"][0]["findings"]] == [
        "unchanged",
        "new",
    ]


@pytest.mark.parametrize(
    ("effect", "exit_code"), [("10%", 1), ("0.1", 1), ("50%", 0), ("10", 2), ("much", 2), ("nan", 2)]
)
def test_compare_takes_a_minimum_effect(effect, exit_code, tmp_path):
    def with_ttft(ms):
        return saved(tmp_path / str(ms), examples.load(stages=[examples.stage(ttft=ms, blocks={"ttft.p50": [ms] * 8})]))

    assert run("compare", with_ttft(100), with_ttft(130), "--min-effect", effect).exit_code == exit_code


def test_compare_refuses_results_of_two_kinds(tmp_path):
    with pytest.raises(InputError, match="cannot be compared"):
        run("compare", saved(tmp_path / "a", examples.load()), saved(tmp_path / "b", examples.probe()))
