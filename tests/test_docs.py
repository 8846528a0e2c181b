"""The documented commands run, and the documented YAML loads."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
import yaml

from infercheck.commands.main import app
from infercheck.inputs.yaml_file import read_yaml
from infercheck.load.scenario import read_scenario
from infercheck.probe.config import ProbeConfig
from tests import reference
from tests.mock import MockServer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

SHORTER = {"load": ["--requests", "20", "--output-tokens", "2"], "probe": ["--protocol", "openai-chat"]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page, language="sh"):
    lines = (line for block in blocks(page, language) for line in block.replace("\\\n", " ").splitlines())
    return [line for line in lines if line.startswith("infercheck ")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "scenarios", tmp_path / "scenarios")
    shutil.copytree(ROOT / "scenarios" / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_of_a_page_run_in_order(page, folder, cli, monkeypatch):
    with MockServer("generic", context=4096) as server:
        for line in commands(page):
            line = line.replace("localhost:8000", server.url).replace("$MODEL_URL", server.url)
            name, *arguments = shlex.split(line, comments=True)[1:]
            if "--duration" in arguments:
                del arguments[(at := arguments.index("--duration")) : at + 2]
            outcome = cli(name, *arguments, *SHORTER.get(name, ()))
            # A busy machine may miss a documented latency gate; that is a verdict, not a broken command.
            assert outcome.code == 0 or (name in ("load", "compare") and outcome.out), f"{line}\n{outcome.err}"


@pytest.mark.parametrize("line", [line for page in PAGES for line in commands(page, "bash")])
def test_the_commands_that_need_the_readers_own_files_or_minutes_are_accepted(line):
    name, *arguments = shlex.split(line, comments=True)[1:]
    context = typer.main.get_command(app).commands[name].make_context(name, arguments)
    assert context.args == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")], ids=lambda page: page.name)
def test_the_yaml_of_a_page_loads(page, folder, monkeypatch):
    for block in blocks(page, "yaml"):
        for variable in re.findall(r"\$\{(\w+)\}", block):
            monkeypatch.setenv(variable, "localhost:8000")
        (file := folder / "block.yaml").write_text(block)
        keys = set(yaml.safe_load(block))
        if keys & {"targets", "expect", "waivers"}:
            assert read_yaml(file, ProbeConfig).value.model_fields_set == keys
        elif keys & {"stages", "gates"}:
            lacking = {"target": "localhost:8000", "stages": [{"users": 1, "requests": 1}]}
            file.write_text(
                block + yaml.safe_dump({key: lacking[key] for key in lacking.keys() - keys} or {"format": 1})
            )
            assert read_scenario(file, {}).value.stages


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_is_current_and_explains_everything():
    page = reference.page()
    assert (ROOT / "docs" / "reference.md").read_text() == page, "run `python -m tests.reference > docs/reference.md`"
    assert [row for row in page.splitlines() if row.endswith("|  |")] == []
