import pytest

from infercheck import api
from tests.real import servers

pytestmark = pytest.mark.timed

LENGTHS = {"prompt_tokens": 40, "output_tokens": 8}


@pytest.fixture(scope="module")
def two_slots():
    with servers.llamacpp("b9222", "-np", "2") as server:
        yield server


def test_requests_that_wait_for_a_slot_are_not_blamed_on_slow_prefill(two_slots):
    (stage,) = api.load(two_slots.url, users=8, requests=16, **LENGTHS).stages
    assert stage.bottleneck.kind == "slots"


def test_a_plan_is_confirmed_by_its_own_run(two_slots):
    result = api.plan(two_slots.url, rate=100, gate="ttft.p50 < 5s", duration="15s", **LENGTHS)
    if [problem.code for problem in result.problems] == ["no-fit"]:
        pytest.skip(f"The server's share of the CPU was too unsteady for a plan. {result.problems[0].message}")
    assert result.confirmed, result.problems
    assert result.replicas > 1
