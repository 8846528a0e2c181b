"""Dynamo's two routers before four workers: one keeps a conversation with its cache, and the other does not."""

import pytest

from tests.real.dynamo import URL, dynamo

pytestmark = pytest.mark.timed

CONVERSATIONS = ("--users", 6, "--requests", 60, "--prompt-tokens", 600, "--output-tokens", 48)
SETTINGS = ("--set", "workload.turns=5", "--set", "stages.0.think=200ms")


@pytest.mark.parametrize(("router", "is_reused"), [("kv", True), ("round-robin", False)])
def test_only_the_round_robin_is_told_of_its_unused_cache(tmp_path, router, is_reused):
    with dynamo(workers=4, router=router) as server:
        code, result = server.infercheck(
            "load", URL, *CONVERSATIONS, *SETTINGS, "--set", "canaries=false", "--out", tmp_path / "a"
        )
        # Its text is random tokens, which fails a run that checks content.
        checked = None if is_reused else server.infercheck("load", URL, "--requests", 4, "--out", tmp_path / "b")
    (stage,) = result["stages"]
    assert stage["cache"]["possible_share"] == pytest.approx(0.66, abs=0.03)
    assert (code, [name for name, found in stage["warned"].items() if found]) == (
        0,
        [] if is_reused else ["cache-not-reused"],
    )
    if checked:
        assert (checked[0], checked[1]["problems"][0]["code"]) == (1, "wrong-answers")
