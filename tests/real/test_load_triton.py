import pytest

from tests.load.running.driving import load


@pytest.mark.parametrize(("address", "protocol"), [("url", "kserve-v2"), ("grpc_url", "kserve-v2-grpc")])
def test_tensor_load(tmp_path, triton, address, protocol):
    target = {"url": getattr(triton, address), "model": "sum"}
    stages = [{"users": 8, "requests": 200}, {"rate": 50, "requests": 50}]
    scenario = {"workload": {"batch_size": 4}, "metrics": triton.metrics_url, "stages": stages}
    _, result = load(tmp_path, target=target, **scenario)
    assert result["targets"][0]["protocol"] == protocol
    assert [stage["requests"]["ok"] for stage in result["stages"]] == [200, 50]
    assert all(
        stage["items_per_s"] == pytest.approx(4 * stage["requests_per_s"], rel=0.01) for stage in result["stages"]
    )
    assert result["stages"][0]["server"]
