import pytest

from tests.real.dynamo import URL, dynamo

pytestmark = pytest.mark.timed


def test_dynamo_is_recognised_and_its_metrics_count_what_we_count():
    with dynamo("--max-num-seqs", 4) as server:
        lengths = ("--prompt-tokens", 64, "--output-tokens", 64)
        code, result = server.infercheck(
            "load", URL, "--users", 12, "--requests", 48, *lengths, "--set", "canaries=false"
        )
    (stage,), (target,) = result["stages"], result["targets"]
    assert (code, target["server"]) == (0, "dynamo")
    counted = stage["server"]["summary"]
    assert (counted["requests"], counted["output_tokens"]) == (48, stage["output_tokens"])
    assert counted["prompt_tokens"] == stage["prompt_tokens"]
    assert counted["queue_max"] >= 8
