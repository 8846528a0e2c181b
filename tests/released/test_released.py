"""What a release saved still opens, and what it offered still exists. The files beside this one never change."""

import json
from pathlib import Path

import pytest
import typer

from infercheck.commands.main import app
from infercheck.inputs.yaml_file import read_yaml
from infercheck.load.scenario import read_scenario
from infercheck.probe.config import ProbeConfig
from infercheck.probe.registry import CHECKS
from infercheck.protocols.registry import PROTOCOL_NAMES

pytestmark = pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("format-*")), ids=lambda p: p.name)

SCHEMAS = Path(__file__).parents[2] / "reports"


def values_by_path(document, path=()):
    if not isinstance(document, dict | list):
        return {path: document}
    children = document.items() if isinstance(document, dict) else enumerate(document)
    return {place: value for key, child in children for place, value in values_by_path(child, (*path, key)).items()}


def yaml_keys(schema_name):
    schema = json.loads((SCHEMAS / f"{schema_name}.schema.json").read_text())
    return {path[at + 1] for path in values_by_path(schema) for at in range(len(path) - 1) if path[at] == "properties"}


def offered():
    commands = typer.main.get_command(app).commands
    flags = {name: {flag for each in command.params for flag in each.opts} for name, command in commands.items()}
    return {
        **{f"infercheck {name}": {flag for flag in each if flag.startswith("-")} for name, each in flags.items()},
        "checks": {check.id for check in CHECKS},
        "protocols": set(PROTOCOL_NAMES),
        "scenario keys": yaml_keys("scenario"),
        "config keys": yaml_keys("probe-config"),
    }


def test_commands_flags_ids_and_keys_remain(release):
    today = offered()
    for kind, names in json.loads((release / "offered.json").read_text()).items():
        assert set(names) <= today[kind], kind


@pytest.mark.parametrize("name", ["probe-result.json", "load-result.json"])
def test_a_result_opens_whole(release, name, cli, tmp_path):
    assert cli("report", release / name, "--out", tmp_path).code == 0
    saved, reopened = (json.loads(file.read_text()) for file in (release / name, tmp_path / "result.json"))
    assert values_by_path(saved).items() <= values_by_path(reopened).items()


def test_records_give_the_figures_of_their_result(release, cli):
    saved = json.loads((release / "load-result.json").read_text())
    rebuilt = json.loads(cli("report", release / "requests.jsonl", "--json").out)
    for figure in ("requests", "output_tokens", "output_tokens_per_s", "ttft_ms", "itl_ms", "e2e_ms"):
        assert [stage[figure] for stage in rebuilt["stages"]] == [stage[figure] for stage in saved["stages"]]
    assert rebuilt["verdict"] == saved["verdict"]


def test_a_scenario_and_a_config_open(release):
    scenario = read_scenario(release / "scenario.yaml", {}).value
    config = read_yaml(release / "probe-config.yaml", ProbeConfig).value
    assert (len(scenario.stages), len(scenario.gates)) == (2, 2)
    assert (len(config.targets), len(config.expect), len(config.waivers)) == (1, 2, 1)
