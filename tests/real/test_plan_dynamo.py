import pytest

from tests.real.dynamo import URL, dynamo

pytestmark = pytest.mark.timed

LENGTHS = ("--prompt-tokens", 1500, "--output-tokens", 64)


def test_a_small_cache_is_named_and_planned_for(tmp_path):
    with dynamo("--num-gpu-blocks-override", 640) as server:
        _, loaded = server.infercheck("load", URL, "--users", 16, "--requests", 32, *LENGTHS, "--set", "canaries=false")
        asked = ("--rate", 40, "--gate", "ttft.p90 < 1s", "--duration", "10s", "--out", tmp_path)
        code, plan = server.infercheck("plan", URL, *LENGTHS, *asked)
    assert loaded["stages"][0]["bottleneck"]["kind"] == "kv-cache"
    assert (code, plan["confirmed"], plan["bottleneck"]["kind"]) == (0, True, "kv-cache"), plan["problems"]
    assert 0.9 < plan["fit"]["engine"]["kv_tokens"] / (640 * 16) < 1.15
