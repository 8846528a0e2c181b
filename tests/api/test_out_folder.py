"""What a CI job finds in --out, however the command ended."""

import shlex
import subprocess

import pytest

from infercheck import api
from infercheck.api.out_folder import OutFolder
from tests.load.running.driving import COMMAND, started, wait_until
from tests.mock import MockServer, hang, on
from tests.reports import examples

NAMES = ["junit.xml", "report.html", "requests.jsonl", "result.json", "summary.md"]
RECORDS = '{"format":1,"kind":"requests","infercheck_version":"0.1.0"}\n'
NARROW = ["--protocol", "openai-chat", "--level", "gentle"]


def leave_a_run(folder, result=None):
    with OutFolder(folder) as out:
        out.save(result or examples.probe())
    (folder / "requests.jsonl").write_text(RECORDS)


def files_in(folder):
    return sorted(file.name for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    "words",
    [
        ["probe", "--no-such-flag"],
        ["probe", "--timeout", "soon"],
        ["probe", "--config", "missing.yaml"],
        ["probe", "--baseline", "missing.json"],
        ["--verbose", "probe"],
        ["load"],
        ["load", "missing.yaml", "--workers", "0"],
        ["compare", "missing", "missing"],
        ["compare", "a", "b", "--json", "--format", "html"],
        ["demo", "--port", "-1"],
        ["demo", "--no-such-flag"],
    ],
    ids=" ".join,
)
def test_bad_input_moves_the_earlier_run_aside(words, tmp_path, cli):
    folder = tmp_path / "load" if words[0] == "demo" else tmp_path
    leave_a_run(folder)
    (folder / "notes.txt").write_text("the user's own")
    assert cli(*words, "--out", tmp_path).code == 2
    assert files_in(folder) == sorted(["notes.txt", *(f"{name}.old" for name in NAMES)])
    (earlier,) = (folder / "previous").iterdir()
    assert api.read_result(earlier).kind == "probe"


def test_runs_of_the_same_second_do_not_replace_each_other(tmp_path):
    for _ in range(4):
        leave_a_run(tmp_path)
    assert files_in(tmp_path).count("result.json.old") == 3


def test_the_baseline_may_be_in_the_folder(tmp_path, cli):
    leave_a_run(tmp_path)
    with MockServer() as server:
        outcome = cli("probe", server.url, *NARROW, "--only", "health", "--baseline", tmp_path, "--out", tmp_path)
    assert (outcome.code, api.read_result(tmp_path).has_baseline) == (0, True)
    assert not (tmp_path / "requests.jsonl").exists()


@pytest.mark.parametrize("command", [["report"], ["compare", "{}"]])
def test_a_result_saved_into_its_own_folder_keeps_its_records(command, tmp_path, cli):
    leave_a_run(tmp_path)
    assert cli(*(word.format(tmp_path) for word in command), tmp_path, "--out", tmp_path).code == 0
    assert (tmp_path / "requests.jsonl").read_text() == RECORDS


def test_a_second_run_is_refused_and_touches_nothing(tmp_path, cli):
    with OutFolder(tmp_path) as first:
        first.save(examples.probe())
        outcome = cli("probe", "--out", tmp_path)
    assert (outcome.code, "another run is saving" in outcome.err) == (2, True)
    assert (tmp_path / "result.json").exists()


def test_a_killed_probe_leaves_a_partial_result_and_a_free_folder(tmp_path):
    @on("/chat/completions")
    def hangs_on_streams(request, answer):
        return hang(request) if request.json.get("stream") else answer(request)

    with (
        MockServer(faults=[hangs_on_streams]) as server,
        started("probe", server.url, *NARROW, "--out", str(tmp_path)) as command,
    ):
        wait_until(lambda: (tmp_path / "report.html").exists() and api.read_result(tmp_path).targets[0].surfaces)
        command.kill()
    result = api.read_result(tmp_path, out=tmp_path)
    assert (result.verdict, result.interrupted) == ("invalid", True)


@pytest.mark.parametrize(("redirection", "words", "code"), [(">&- 2>&- <&-", NARROW, 0), ("2>&-", ["--nonsense"], 2)])
def test_closed_streams_change_no_exit_code(redirection, words, code, tmp_path):
    with MockServer() as server:
        line = shlex.join([*COMMAND, "probe", server.url, *words, "--only", "health", "--out", str(tmp_path)])
        assert subprocess.run(f"{line} {redirection}", shell=True, check=False).returncode == code


@pytest.mark.parametrize("name", [*NAMES, "scenario-used.yaml"])
def test_a_file_of_the_users_stops_a_run_before_any_traffic(name, tmp_path, cli):
    (tmp_path / name).write_text('{"format": 1, "prompt": "mine"}\n')
    with MockServer() as server:
        outcome = cli("load", server.url, "--out", tmp_path)
    assert (outcome.code, name in outcome.err, server.log, files_in(tmp_path)) == (2, True, [], [name])
    assert "mine" in (tmp_path / name).read_text()


def test_a_probe_leaves_alone_the_files_whose_names_it_does_not_need(tmp_path, cli):
    theirs = ["request-0123456789ab.json", "requests.jsonl", "scenario-used.yaml"]
    for name in theirs:
        (tmp_path / name).write_text("mine")
    with MockServer() as server:
        assert cli("probe", server.url, *NARROW, "--only", "health", "--out", tmp_path).code == 0
    assert [(tmp_path / name).read_text() for name in theirs] == ["mine"] * 3


def test_a_file_that_appears_during_the_run_is_not_replaced(tmp_path):
    with OutFolder(tmp_path) as out:
        (tmp_path / "junit.xml").write_text('<testsuites name="pytest"/>')
        with pytest.raises(api.NotSaved):
            out.save(examples.probe())
    assert ("pytest" in (tmp_path / "junit.xml").read_text(), api.read_result(tmp_path).kind) == (True, "probe")


def test_a_saved_scenario_is_replaced_only_until_someone_edits_it(tmp_path):
    for users in (1, 2):
        with OutFolder(tmp_path, also_writes=["scenario-used.yaml"]) as out:
            saved = out.save_scenario(f"# The scenario that this run used.\nusers: {users}\n")
    saved.write_text(saved.read_text().replace("users: 2", "users: 3"))
    with pytest.raises(api.InputError, match="edited"), OutFolder(tmp_path, also_writes=["scenario-used.yaml"]):
        pass
    assert "users: 3" in saved.read_text()


def test_the_command_saves_a_probe_unasked_and_the_api_does_not(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with MockServer() as server:
        api.probe(server.url, protocol="openai-chat", level="gentle", only="health")
        assert not list(tmp_path.iterdir())
        outcome = cli("probe", server.url, *NARROW, "--only", "health")
    (folder,) = (tmp_path / "infercheck-results").iterdir()
    assert (api.read_result(folder).verdict, folder.name in outcome.out) == ("pass", True)


def test_a_probe_goes_on_where_it_cannot_save_unasked(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "infercheck-results").write_text("in the way")
    with MockServer() as server:
        outcome = cli("probe", server.url, *NARROW, "--only", "health")
    assert (outcome.code, "will not be saved" in outcome.err) == (0, True)
