"""The protocol http-json, with a sample request and with a template."""

import json
import threading

import pytest

from infercheck import api
from infercheck.errors import InputError
from infercheck.protocols.core.exchange import Exchange, Request
from infercheck.protocols.core.judge import judge
from infercheck.protocols.http_json.sample import Sample
from tests.dialects import NOT_FOUND, serving, sums
from tests.probe.probing import found, run, states

SAMPLE = {"rows": [[1.5, 2.0, 3.0, 4.0]]}
TEMPLATE = {
    "body": {"ask": "Q: {{prompt}}", "settings": {"limit": "{{max_tokens}}"}, "live": "{{stream}}"},
    "text": "result.text",
    "stream": "sse",
    "event_text": "piece",
    "prompt_tokens": "counts.read",
    "output_tokens": "counts.written",
    "finish": "end",
}


def probe(answer, *only, path="/predict", sample=SAMPLE, **settings):
    with serving(answer) as server:
        return run(server.url + path, *only, target={"sample": sample}, **settings), server


def cases(result, check):
    return {case for finding in result.findings if finding.check == check for case in finding.cases}


def test_a_correct_service_passes_and_is_posted_to_only_at_its_route():
    result, server = probe(sums)
    assert (result.verdict, result.server, found(result)) == ("pass", "http-json", set())
    assert states(result) == {("predict", "http-json"): "working"}
    assert {each.path for each in server.posts()} == {"/predict"}


@pytest.mark.parametrize("path", ["/", "/predict/", "/api/v1/predict", "/generate", "/v1/embeddings"])
def test_the_route_is_taken_as_typed(path):
    result, server = probe(lambda seen: (200, [1]) if seen.path == path else NOT_FOUND, "health", path=path, sample=[2])
    (route,) = result.surfaces
    assert (route.state, result.url + route.route.removeprefix("POST ")) == ("working", server.url + path)
    assert all((each.path, each.body) == (path, [2]) for each in server.posts())


def test_the_clients_mistakes_come_from_the_sample():
    def careless(seen):
        if seen.method == "GET":
            return NOT_FOUND
        a, b, c, d = seen.body["rows"][0]
        return 200, {"sum": a + b + c + d}

    assert cases(probe(careless, "status.server-error")[0], "status.server-error") >= {
        "malformed JSON",
        "`rows` missing",
        "`rows` is an empty list",
        "`rows.0` is a short row",
        "`rows.0.0` is a string",
    }


def test_an_error_under_200_is_found():
    result, _ = probe(lambda seen: (200, sums(seen)[1]) if seen.method == "POST" else sums(seen), "hidden")
    assert found(result) == {"hidden.error-body"}


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        (b'{"status": "error", "message": "no model"}', "stream-error"),
        (b'{"success": false, "message": "no model"}', "stream-error"),
        (b'[{"msg": "bad input"}, 400]', "stream-error"),
        (b'{"errorMessage": "timed out"}', "stream-error"),
        (b"Internal Server Error", "stream-error"),
        (b'{"predictions": []}', "empty"),
        (b'{"label": null}', "empty"),
        (b'{"score": NaN}', "malformed"),
        (b"<html>Sign in</html>", "malformed"),
        (b'{"estimate": 4.2, "error": 0.03}', "ok"),
        (b'{"status": "failed", "confidence": 0.9}', "ok"),
        (b'{"label": "cat", "error": null, "errors": []}', "ok"),
        (b'{"detections": []}', "ok"),
        (b"0", "ok"),
        (b"0.1,0.9\n", "ok"),
    ],
)
def test_outputs_are_told_from_failures(body, outcome):
    exchange = Exchange(Request("POST", "/"), 200, {"content-type": "text/plain"}, [(0.1, body)])
    assert judge(Sample(), exchange).outcome.value.replace("_", "-") == outcome


def test_health_is_read_beside_the_route():
    result, _ = probe(lambda seen: (500, {}) if seen.method == "POST" else sums(seen), "health", level="gentle")
    assert found(result) == {"health.ready-but-failing"}


def test_a_server_that_hands_every_path_to_the_model_has_no_health_route():
    result, _ = probe(lambda seen: (200, [seen.body["rows"]]), "health", path="/", level="gentle")
    assert (result.verdict, found(result)) == ("pass", set())


def test_an_unchecked_key_is_found():
    assert found(probe(sums, "auth", key="0123456789abcdef")[0]) == {"auth.no-key", "auth.wrong-key"}


def test_answers_that_go_to_the_wrong_caller_are_found():
    batch, last = threading.Barrier(4), []

    def shares_a_buffer(seen):
        if seen.method == "POST":
            last.append(sums(seen))
            if len(last) in range(2, 6):
                batch.wait(5)
            return last[-1]
        return sums(seen)

    assert found(probe(shares_a_buffer, "concurrency.mix-up")[0]) == {"concurrency.mix-up"}


def test_an_expectation_is_also_the_sample():
    with serving(sums) as server:
        entry = {"protocol": "http-json", "input": SAMPLE, "contains": "11.5"}
        result = api.probe(f"{server.url}/predict", config={"expect": [entry]}, only="expect")
    assert found(result.targets[0]) == {"expect.answer"}


@pytest.mark.parametrize(("path", "sample"), [("", None), ("", SAMPLE), ("/predict", None), ("/typo", SAMPLE)])
def test_routes_are_suggested_and_only_404s_are_not_openai(path, sample):
    result, server = probe(sums, "health", path=path, sample=sample)
    assert result.verdict == "invalid"
    assert f"{server.url}/predict --input FILE" in result.problem.remedy
    assert result.server in (None, "unidentified")


def test_a_named_model_does_not_hide_the_route():
    with serving(sums) as server:
        result = run(f"{server.url}/predict", "health", level="gentle", target={"sample": SAMPLE, "models": ("sum",)})
        assert (result.server, states(result)["sum", "http-json"]) == ("http-json", "working")
        assert run(server.url, "health", level="gentle", target={"models": ("sum",)}).server == "unidentified"


def test_init_writes_a_scenario_that_loads_the_route(cli, tmp_path):
    (sample := tmp_path / "row.json").write_text(json.dumps(SAMPLE))
    with serving(sums) as server:
        cli("init", f"{server.url}/predict", "--input", sample, "--extra", "user=a", "-o", tmp_path / "scenario.yaml")
        result = api.load(tmp_path / "scenario.yaml")
    assert (result.verdict, result.stages[-1].requests.ok) == ("pass", 20)
    assert all(each.body == SAMPLE | {"user": "a"} for each in server.posts())


def own_api(seen, ends=True):
    if (seen.method, seen.path) != ("POST", "/ask"):
        return NOT_FOUND
    words = ["Wednesday", " and", " then", " Thursday"][: seen.body["settings"]["limit"]]
    last = {"counts": {"read": len(seen.body["ask"].split()), "written": len(words)}}
    last["end"] = "length" if len(words) == seen.body["settings"]["limit"] else "stop"
    if not seen.body["live"]:
        return 200, {"result": {"text": "".join(words)}, **last}
    events = [{"piece": word} for word in words] + [last] * ends
    return 200, "".join(f"data: {json.dumps(each)}\n\n" for each in events).encode(), "text/event-stream"


@pytest.mark.parametrize(("ends", "findings"), [(True, set()), (False, {"hidden.cut-short"})])
def test_a_template_is_probed(ends, findings):
    with serving(lambda seen: own_api(seen, ends)) as server:
        result = api.probe(config={"targets": [{"url": f"{server.url}/ask", "template": TEMPLATE}]}, level="gentle")
    assert found(result.targets[0]) == findings
    assert server.posts()[0].body["settings"] == {"limit": 8}


def test_a_template_is_loaded_with_its_counts():
    with serving(own_api) as server:
        target = {"url": f"{server.url}/ask", "template": TEMPLATE}
        workload = {"prompt_tokens": 40, "output_tokens": 4}
        result = api.load({"target": target, "workload": workload, "stages": [{"users": 2, "requests": 4}]})
    assert (result.verdict, result.stages[0].requests.ok) == ("pass", 4)
    assert "tokens-estimated" not in {notice.code for notice in result.warnings}
    assert sum(len(each.body["ask"].split()) == 40 and each.body["live"] for each in server.posts()) >= 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": "result["}, "not a JMESPath expression"),
        ({"body": {"ask": "{{promt}}"}}, "unknown placeholder 'promt'"),
        ({"body": {"ask": "Hello"}}, "the body needs"),
        ({"stream": None}, "say how the API streams"),
    ],
)
def test_a_bad_template_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        api.probe(config={"targets": [{"url": "127.0.0.1:9", "template": TEMPLATE | change}]})


def test_a_refused_sample_is_explained_and_is_no_fault_of_the_server():
    refusal = 422, {"detail": [{"type": "missing", "loc": ["body", "features"], "msg": "Field required"}]}
    result, _ = probe(lambda seen: refusal if seen.method == "POST" else NOT_FOUND, "health")
    assert (result.verdict, found(result)) == ("invalid", set())
    assert "422: features: Field required" in result.problem.message


def test_a_live_reference_gets_the_same_sample():
    def doubles(seen):
        status, content = sums(seen)
        return (
            (200, {"predictions": [2 * content["predictions"][0]]}) if "predictions" in content else (status, content)
        )

    config = {"expect": [{"protocol": "http-json", "input": SAMPLE}]}
    with serving(doubles) as changed, serving(sums) as trusted:
        result = api.probe(f"{changed.url}/predict", config=config, reference=f"{trusted.url}/predict", only="drift")
    assert found(result.targets[0]) == {"drift.reference"}
