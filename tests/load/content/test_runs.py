"""Whole load runs against a server whose only fault is in what it says."""

import json
from itertools import count

import pytest

from infercheck.load.rebuild import rebuild
from tests.load.content.saying import says
from tests.load.running.driving import codes, load, records
from tests.mock import MockServer, error, on

WORKLOAD = {"prompt_tokens": 24, "output_tokens": 40}
NOISE = "<script>of ## tile"


def test_garbage_under_concurrency_bounds_a_sweeps_capacity(tmp_path):
    in_progress = lambda request: len([each for each in request.server.log if not each.finished.is_set()])  # noqa: E731
    fault = says(lambda request: NOISE if in_progress(request) > 10 else None)
    with MockServer("vllm", ttft=0.06, itl=0.015, faults=[fault]) as server:
        stages = {"users": [4, 16], "requests": 16}
        code, result = load(tmp_path, target=server.url, workload=WORKLOAD, stages=stages)
        sent = [request for request in server.log if request.method == "POST"]
        assert server.engine.peak_running <= 16
    right, garbled = result["stages"]
    assert (code, result["capacity"][0]["value"], right["verdict"], garbled["verdict"]) == (0, 4, "pass", "fail")
    assert "right up to that load, but at 16 users" in result["capacity"][0]["sentence"]
    assert "wrong-answers" in codes(result["warnings"])
    assert right["canaries"]["answered"] >= 1
    assert garbled["requests"] == {"total": 16, "ok": 16, "cancelled": 0, "failed": {}}
    assert len(records(tmp_path)) + result["overhead"]["requests"] == len(sent)
    assert NOISE in [sample["reply"] for sample in garbled["replies"] if sample["kind"] == "canary"]
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;of" in page
    assert NOISE not in page
    assert rebuild(tmp_path / "requests.jsonl").model_dump(mode="json")["stages"] == result["stages"]


def test_damage_that_outlasts_the_load_fails_even_a_sweep(tmp_path):
    damaged = []

    def garbage_from_the_first_long_reply(request):
        damaged.extend([True] * (request.json["max_tokens"] == 40))
        return NOISE if damaged else None

    with MockServer("vllm", faults=[says(garbage_from_the_first_long_reply)]) as server:
        code, result = load(tmp_path, target=server.url, workload=WORKLOAD, stages={"users": [1, 2], "requests": 2})
    assert (code, codes(result["problems"])) == (1, {"wrong-answers", "no-capacity"})
    assert "After the load" in result["problems"][0]["message"]


def test_rows_that_miss_their_expect_fail_and_are_shown_without_the_key(tmp_path):
    rows = [
        {"prompt": "What is the capital of France?", "expect": "Paris"},
        {"prompt": "Repeat: sk-0123456789abcdef", "expect": {"equals": "no"}},
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with MockServer("vllm") as server:
        target = {"url": server.url, "api_key": "sk-0123456789abcdef"}
        stages = {"users": 1, "requests": 20}
        code, result = load(
            tmp_path, target=target, workload={"file": "rows.jsonl"}, stages=stages, canaries=False, save_replies=True
        )
        assert not any("code word" in str(request.json) for request in server.log)
    (stage,) = result["stages"]
    assert (code, stage["requests"]["ok"], stage["requests"]["failed"]) == (1, 10, {"unexpected": 10})
    assert sorted((each["kind"], each["reply"], each["expected"]) for each in stage["replies"]) == [
        *[("failed", "[redacted]", 'exactly "no"')] * 3,
        *[("good", "Paris", None)] * 3,
    ]
    assert result["unchecked_content"] == ["Content went unchecked, because the scenario turns canaries off."]


def test_without_save_replies_no_prompt_or_reply_reaches_any_output(tmp_path):
    @on("/chat/completions")
    def quotes_the_prompt(request, answer):
        prompt = request.json["messages"][-1]["content"]
        return error(request, 400, f"Cannot process {prompt}") if "refuse" in prompt else answer(request)

    prompts = tmp_path / "inputs" / "prompts.txt"
    prompts.parent.mkdir()
    prompts.write_text("refuse confidential\nconfidential too\n")
    workload = {"file": str(prompts), "force_length": False, "extra": {"guided_json": {"type": "integer"}}}
    with MockServer("vllm", faults=[quotes_the_prompt, says(lambda _: '"confidential"')]) as server:
        stages = {"rate": 100, "requests": 4}
        _, result = load(tmp_path, target=server.url, workload=workload, stages=stages, save_replies=False)
    assert result["stages"][0]["requests"]["failed"] == {"http_error": 2, "invalid_output": 2}
    assert "even without load" in result["unchecked_content"][0]
    assert not [path.name for path in tmp_path.iterdir() if path.is_file() and "confidential" in path.read_text()]


def is_workload(request):
    return request.json["max_tokens"] == 40


@pytest.mark.parametrize(("broken", "failed"), [(1, {}), (8, {"invalid_output": 8})])
def test_a_word_repeated_fails_only_on_unrelated_prompts(tmp_path, broken, failed):
    numbers = count()
    fault = says(lambda request: " the" * 40 if is_workload(request) and next(numbers) < broken else None)
    with MockServer("vllm", faults=[fault]) as server:
        code, result = load(tmp_path, target=server.url, workload=WORKLOAD, stages={"users": 2, "requests": 12})
    (stage,) = result["stages"]
    assert (code, stage["requests"]["failed"]) == (int(bool(failed)), failed)
    assert any(sample["outcome"] == "invalid_output" for sample in stage["replies"]) == bool(failed)
    assert (stage["canaries"]["answered"], result["unchecked_content"]) == (1, [])
    assert rebuild(tmp_path / "requests.jsonl").stages[0].requests.failed == failed


def test_garbage_that_only_sampling_brings_is_found_along_the_workloads_path(tmp_path):
    fault = says(lambda request: "!" * 16 if "temperature" not in request.json and not is_workload(request) else None)
    with MockServer("vllm", faults=[fault]) as server:
        code, result = load(tmp_path, target=server.url, workload=WORKLOAD, stages={"users": 1, "requests": 1})
    assert (code, codes(result["problems"])) == (1, {"wrong-answers"})
    assert "workload's sampling" in result["problems"][0]["message"]


def test_content_that_went_unchecked_cannot_pass_if_canaries_were_asked_for(tmp_path):
    with MockServer("vllm", faults=[says(lambda _: "one two three")]) as server:
        code, result = load(tmp_path, target=server.url, stages={"users": 1, "requests": 1}, canaries=True)
    assert (code, codes(result["problems"])) == (3, {"unchecked-content"})


@pytest.mark.parametrize(("limit", "verdict"), [({}, "pass"), ({"output_tokens": 32}, "invalid")])
def test_a_model_that_thinks_first_is_not_blamed_for_missing_expect(tmp_path, limit, verdict):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": "What is the capital of France?", "expect": "Paris"}))
    with MockServer("vllm", reasoning=True, reasoning_tokens=150, context=4096, itl=0) as server:
        workload = {"file": "rows.jsonl", **limit}
        _, result = load(tmp_path, target=server.url, workload=workload, stages={"users": 1, "requests": 2})
    assert (result["verdict"], result["stages"][0]["requests"]["ok"]) == (verdict, 2)
