import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from infercheck import api
from infercheck.protocols.core.request_ids import request_id
from tests.ranking.made_up import sweep
from tests.reports import examples

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "released" / "format-1"
AWKWARD = 'say "hi",\n\\ \x1b[31m ##[error] \u00e9'


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def samples(result):
    families = text_string_to_metric_families(api.render(result, "prometheus"))
    return [sample for family in families for sample in family.samples]


def test_csv_has_a_row_for_each_stage():
    table = rows(api.render(sweep("a", tags={"tp": "2"}), "csv"))
    assert [(row["users"], row["verdict"], row["is_capacity"]) for row in table] == [
        ("1", "pass", "false"),
        ("2", "pass", "false"),
        ("4", "pass", "true"),
        ("8", "fail", "false"),
    ]
    assert (float(table[2]["output_tokens_per_s"]), float(table[2]["tpot_p50_ms"])) == (220, 10)
    assert (table[2]["tags"], table[2]["rate"]) == ("tp=2", "")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+A1", "@SUM(A1)", "\t=1", " =1"])
def test_a_cell_is_never_a_formula(text):
    (row,) = rows(api.render(examples.probe(examples.finding(observed=text)), "csv"))
    assert row["observed"] == f"'{text}"


def test_csv_of_a_ranking_has_each_run_at_its_capacity():
    table = rows(api.render(api.compare(sweep("b", 2), sweep("a"), rank=True), "csv"))
    assert [(row["run"], row["rank"], row["users"]) for row in table] == [("a", "1", "4"), ("b", "2", "2")]


def test_requests_of_a_released_run_are_exported(cli):
    table = rows(cli("report", RELEASED, "--requests", "--format", "csv").out)
    assert len(table) == (RELEASED / "requests.jsonl").read_text().count('"outcome"') > 0
    assert cli("report", ROOT / "docs", "--requests").code == 2


def test_prometheus_has_seconds_and_one_verdict():
    found = samples(sweep("a"))
    assert all(sample.name.startswith("infercheck_") for sample in found)
    assert [each.labels["verdict"] for each in found if each.name == "infercheck_verdict" and each.value] == ["pass"]
    assert {each.value for each in found if each.name == "infercheck_load_tpot_seconds"} == {0.01}
    assert [each.value for each in found if each.name == "infercheck_load_capacity_users"] == [4]


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Debian's prometheus package")
def test_promtool_accepts_the_metrics_and_the_documented_alerts(tmp_path):
    repeated = examples.finding(model=AWKWARD)
    results = [
        sweep(AWKWARD, tags={"app.io/myName": AWKWARD, "app_io_myname": "x"}, slo_ms={"ttft": 150}),
        examples.probe(repeated, repeated),
        *(api.read_result(RELEASED / f"{kind}-result.json") for kind in ("load", "probe")),
    ]
    for result in results:
        text = api.render(result, "prometheus")
        subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)
        series = [line.rpartition(" ")[0] for line in text.splitlines() if not line.startswith("#")]
        assert len(series) == len(set(series))
    rules = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "metrics.md").read_text(), re.DOTALL)[1]
    (tmp_path / "rules.yaml").write_text(rules)
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yaml"], check=True)


@pytest.mark.parametrize(
    ("headers", "document", "head", "expected"),
    [
        ({"x-request-id": "gateway"}, {"id": "body"}, b"", "gateway"),
        ({}, {"id": "body"}, b"", "body"),
        ({}, None, b'data: {"id":""}\r\n\r\ndata: {"id":"second"}\r\n\r\n', "second"),
        ({}, None, b'event: message_start\ndata: {"message":{"id":"msg_1"}}\n\n', "msg_1"),
        ({}, None, b'{"error":"busy","request_id":"req_1"}', "req_1"),
        ({}, [{"id": 3}], b"", None),
        ({}, None, b"data: {broken", None),
    ],
)
def test_the_request_id_comes_from_a_header_or_the_body(headers, document, head, expected):
    assert request_id(headers, document, head) == expected


def test_nothing_is_dropped_because_its_labels_collide():
    result = examples.probe()
    result.targets = [examples.target(verdict="pass"), examples.target([examples.finding(), examples.finding()])]
    found = samples(result)
    fails = [s.value for s in found if s.name == "infercheck_verdict" and s.labels["verdict"] == "fail"]
    assert (fails, sum(s.name == "infercheck_probe_finding" for s in found)) == ([0, 1], 2)
    assert len({(s.name, *s.labels.items()) for s in found}) == len(found)
    assert all(row["target"].endswith(" #2") for row in rows(api.render(result, "csv")))
    (info,) = [s for s in samples(sweep("a", tags={"a-b": "1", "a.b": "2"})) if s.name == "infercheck_load_info"]
    assert {"1", "2"} <= set(info.labels.values())
