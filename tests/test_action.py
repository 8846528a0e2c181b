"""Runs the shell steps of action.yml as a runner would, with this environment in place of the installed one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from infercheck.demo import DemoServer

ACTION = yaml.safe_load((Path(__file__).parents[1] / "action.yml").read_text())
STEPS = {step.get("id"): step for step in ACTION["runs"]["steps"]}


@pytest.fixture
def runner(tmp_path):
    programs = tmp_path / "infercheck-venv" / "bin"
    programs.mkdir(parents=True)
    # Like the Python that setup-python unpacks on a self-hosted runner, this starts only if told where its library is.
    needs_library = f'case ":$LD_LIBRARY_PATH:" in *:{tmp_path}/tools/lib:*) ;; *) exit 127 ;; esac'
    (programs / "python").write_text(f'#!/bin/sh\n{needs_library}\nexec {sys.executable} "$@"\n')
    (programs / "python").chmod(0o755)
    return tmp_path


def run_step(name, runner, **inputs):
    values = {
        f"inputs.{key}": inputs.get(key.replace("-", "_"), spec.get("default", ""))
        for key, spec in ACTION["inputs"].items()
    }
    values["steps.install.outputs.results"] = str(runner / "results")
    values["steps.python.outputs.python-path"] = str(runner / "tools" / "bin" / "python")
    own = {key: values[re.fullmatch(r"\$\{\{ (.+) \}\}", text)[1]] for key, text in STEPS[name]["env"].items()}
    files = {"GITHUB_OUTPUT": str(runner / "output"), "GITHUB_STEP_SUMMARY": str(runner / "summary")}
    environment = os.environ | {"RUNNER_TEMP": str(runner)} | files | own
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[name]["run"]]
    return subprocess.run(command, env=environment, cwd=runner, capture_output=True, text=True)


def words_passed(runner, **inputs):
    recorder = runner / "infercheck-venv" / "bin" / "infercheck"
    recorder.write_text('#!/bin/sh\nprintf "%s\\n" "$INFERCHECK_API_KEY" "$@"\n')
    recorder.chmod(0o755)
    key, command, _, *words = run_step("check", runner, **inputs).stdout.splitlines()
    return key, command, words


def test_inputs_reach_the_shell_only_through_the_environment():
    assert [step for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")] == []


def test_every_step_that_runs_python_first_says_where_its_library_is():
    scripts = [step["run"] for step in ACTION["runs"]["steps"] if "run" in step]
    assert len({script.splitlines()[0] for script in scripts}) == 1
    assert scripts[0].startswith("export LD_LIBRARY_PATH=")


def test_inputs_are_split_into_words_and_never_expanded(runner):
    passed = words_passed(runner, url="a:1\nb:2 *", api_key="k", wait="5 m", args="--model 'm $(echo 1)'\n-k $HOME")
    assert passed == ("k", "probe", ["a:1", "b:2", "*", "--wait=5 m", "--model", "m $(echo 1)", "-k", "$HOME"])


def test_each_client_becomes_a_flag(runner):
    assert words_passed(runner, url="a:1", client="codex claude-code")[2] == [
        "a:1",
        "--client=codex",
        "--client=claude-code",
    ]


def test_load_takes_its_scenario_url_and_baseline(runner):
    _, command, words = words_passed(runner, command="load", scenario="my gate.yaml", url="a:1", baseline="last run")
    assert (command, words) == ("load", ["my gate.yaml", "--url=a:1", "--baseline=last run"])


@pytest.mark.parametrize("inputs", [{"command": "demo"}, {"args": "--model 'open"}])
def test_bad_inputs_exit_2(runner, inputs):
    done = run_step("check", runner, **inputs)
    assert (done.returncode, done.stderr[:16]) == (2, "error: the input")


def test_a_faulty_server_fails_the_step_and_sets_the_verdict(runner):
    (runner / "infercheck-venv" / "bin" / "infercheck").symlink_to(Path(sys.executable).with_name("infercheck"))
    with DemoServer(port=0) as server:
        assert run_step("check", runner, url=server.url, args="--only status").returncode == 1
    assert run_step("verdict", runner).returncode == 0
    assert (runner / "output").read_text() == "verdict=fail\n"
    assert "infercheck probe: FAIL" in (runner / "summary").read_text(encoding="utf-8")
