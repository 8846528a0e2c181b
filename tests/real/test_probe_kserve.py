import pytest

from tests.real import servers
from tests.real.reproducing import FAULT_FAMILIES, assert_reproduced, checks_of, errors, probe, rerun, routes

PREDICT, EXPLAIN = "POST /v1/models/{model}:predict", "POST /v1/models/{model}:explain"
INFER, METADATA = "POST /v2/models/{model}/infer", "GET /v2/models/{model}"


@pytest.mark.parametrize(
    ("version", "mismatched"), [("0.13.0rc0", {PREDICT, INFER, EXPLAIN, METADATA}), ("0.13.0", {EXPLAIN, METADATA})]
)
def test_an_openai_model_beside_a_predictive_one(version, mismatched):
    with servers.kserve(version) as server:
        target = probe(server.url)
        assert_reproduced(errors(target))
        cut_short = routes(target, "hidden.cut-short", "echo")["POST /openai/v1/chat/completions"]
        assert "data:" not in rerun(cut_short)[1]
    assert checks_of(errors(target, *FAULT_FAMILIES)) == {
        "mismatch.server-error",
        "status.server-error",
        "hidden.cut-short",
    }
    assert set(routes(target, "mismatch.server-error", "echo")) == mismatched
    assert {each["check"] for each in errors(target) if each["model"] == "sum"} == {"status.server-error"}
    assert set(routes(target, "status.server-error")) == {PREDICT, INFER}


def test_bad_tensors_over_rest(kserve_0_21_0):
    target = probe(kserve_0_21_0.url, "--level", "disruptive", "--yes")
    assert checks_of(errors(target)) == {"status.server-error"}
    found = routes(target, "status.server-error")
    assert {"shape disagrees with the data", "strings as numbers", "no inputs"} <= set(found[INFER]["cases"])
    assert {"`instances` missing", "JSON sent as text/plain", "wrong width"} <= set(found[PREDICT]["cases"])
    assert_reproduced(errors(target))


@pytest.mark.parametrize(("fixture", "status"), [("kserve_0_13_0rc0", "UNKNOWN"), ("kserve_0_21_0", "INTERNAL")])
def test_bad_tensors_over_grpc(request, fixture, status):
    (finding,) = errors(probe(request.getfixturevalue(fixture).grpc_url, "--model", "sum"))
    assert (finding["check"], finding["evidence"]["status"]) == ("status.server-error", status)
    assert ("an unknown model" in finding["cases"]) == (status == "UNKNOWN")
    assert_reproduced([finding])
