import json

import pytest

from infercheck import api
from tests.real import servers
from tests.real.reproducing import assert_reproduced, checks_of, probe


@pytest.fixture(scope="module")
def url():
    with servers.mlflow() as server:
        yield f"{server.url}/invocations"


@pytest.fixture
def sample(tmp_path):
    (file := tmp_path / "rows.json").write_text(json.dumps({"instances": [[6.8, 2.8, 4.8, 1.4], [5.1, 3.5, 1.4, 0.2]]}))
    return file


def test_probe(url, sample):
    target = probe(url, "--input", sample)
    assert target["server"] == "http-json"
    assert [(each["route"], each["state"]) for each in target["surfaces"]] == [("POST /invocations", "working")]
    # MLflow refuses every invalid request with a 400, but some of its messages hold a stack trace.
    assert checks_of(target["findings"]) == {"status.traceback"}
    assert_reproduced(target["findings"])


def test_a_known_answer_and_a_wrong_one(url, sample):
    def verdict(answer):
        entry = {"protocol": "http-json", "input_file": str(sample), "json": {"predictions": answer}}
        return api.probe(url, config={"expect": [entry]}, only="expect").verdict

    assert (verdict([1, 0]), verdict([2, 0])) == ("pass", "fail")


def test_load(url, sample):
    result = api.load(url, input=sample, users=4, requests=40)
    stage = result.stages[0]
    assert (result.verdict, result.targets[0].protocol, stage.requests.ok) == ("pass", "http-json", 40)
    assert stage.items_per_s == pytest.approx(2 * stage.requests_per_s, rel=0.01)
