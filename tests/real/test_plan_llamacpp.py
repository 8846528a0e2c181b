from infercheck import api
from tests.real import servers


def test_a_plan_finds_the_slots_and_is_confirmed_by_its_own_run():
    with servers.llamacpp("b9222", "-np", "2") as server:
        result = api.plan(server.url, rate=10, gate="ttft.p50 < 5s", prompt_tokens=40, output_tokens=8, duration="15s")
    assert (result.confirmed, result.fit.engine.slots) == (True, 2), result.problems
    assert result.replicas > 1
