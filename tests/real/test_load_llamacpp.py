import httpx

from tests.load.running.driving import load


def counter(server, name):
    page = httpx.get(server.metrics_url, trust_env=False).text
    return next(float(line.split()[1]) for line in page.splitlines() if line.startswith(f"llamacpp:{name} "))


def test_a_sweep_counts_the_tokens_that_the_server_counts(tmp_path, llamacpp_b9222):
    before = counter(llamacpp_b9222, "tokens_predicted_total")
    workload = {"prompt_tokens": 64, "output_tokens": 8}
    _, result = load(tmp_path, target=llamacpp_b9222.url, workload=workload, stages={"users": [1, 4], "requests": 8})
    assert [stage["requests"]["ok"] for stage in result["stages"]] == [8, 8]
    ours = sum(stage["output_tokens"] for stage in result["stages"]) + result["overhead"]["output_tokens"]
    assert ours == counter(llamacpp_b9222, "tokens_predicted_total") - before
    assert all(stage["output_tokens"] == 64 and stage["server"]["series"] for stage in result["stages"])


def test_later_turns_hit_the_servers_cache(tmp_path, llamacpp_b9222):
    workload = {"prompt_tokens": 48, "output_tokens": 8, "turns": 3}
    _, result = load(tmp_path, target=llamacpp_b9222.url, workload=workload, stages={"users": 2, "requests": 6})
    (stage,) = result["stages"]
    assert stage["requests"]["ok"] == 6
    assert stage["cached_tokens"] >= 4 * 48
    assert stage["server"]["series"]
