import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from infercheck.commands.main import app
from infercheck.reports.files import render_json
from tests.reports import examples

ROOT = Path(__file__).parents[2]


def errors(name, document):
    schema = json.loads((ROOT / "reports" / f"{name}.schema.json").read_text())
    return [error.message for error in Draft202012Validator(schema).iter_errors(document)]


def test_the_committed_schemas_are_current(tmp_path):
    assert CliRunner().invoke(app, ["schemas", str(tmp_path)]).exit_code == 0
    fresh = {file.name: json.loads(file.read_text()) for file in tmp_path.iterdir()}
    committed = {file.name: json.loads(file.read_text()) for file in (ROOT / "reports").glob("*.schema.json")}
    assert fresh == committed, "run `infercheck schemas reports`"
    for schema in fresh.values():
        Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize("make", examples.ALL.values())
def test_results_fit_their_schema(make):
    document = json.loads(render_json(make()))
    assert errors("result", document) == []
    assert errors("result", document | {"verdict": "fine"})


def test_the_sample_reports_fit_their_schema():
    found = [errors("result", json.loads(path.read_text())) for path in ROOT.glob("reports/*/result.json")]
    assert found and not any(found)


def test_the_example_scenarios_fit_their_schema():
    found = {path.name: errors("scenario", yaml.safe_load(path.read_text())) for path in ROOT.glob("scenarios/*.yaml")}
    assert found
    assert found == {name: [] for name in found}
    assert errors("scenario", {"target": "localhost", "stages": [{"user": 1}]})


def test_a_probe_config_fits_its_schema():
    waiver = {"check": "hidden.stream-error", "reason": "by design", "expires": "2027-06-30"}
    assert errors("probe-config", {"format": 1, "waivers": [waiver]}) == []
    assert errors("probe-config", {"waiver": [waiver]})
