"""Every tensor encoding gets the right sum from real servers, and grpcurl repeats our calls."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from infercheck.discovery.identify import identify
from infercheck.protocols.core.judge import judge
from infercheck.protocols.core.request_spec import Model, RequestSpec
from infercheck.protocols.registry import protocols_named
from infercheck.transport.client import open_transport
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.reproduce import grpcurl_line
from tests.mock import MockGrpcServer
from tests.real import servers


@pytest.mark.parametrize(
    ("fixture", "name", "variant"),
    [
        *(("triton", "kserve-v2", variant) for variant in ("plain", "versioned", "binary")),
        *(("triton", "kserve-v2-grpc", variant) for variant in ("typed", "raw", "stream")),
        ("kserve_0_21_0", "kserve-v1", "predict"),
        *(("kserve_0_21_0", "kserve-v2", variant) for variant in ("plain", "binary")),
        *(("kserve_0_21_0", "kserve-v2-grpc", variant) for variant in ("typed", "raw")),
    ],
)
def test_rows_are_summed(request, fixture, name, variant):
    server, (protocol,) = request.getfixturevalue(fixture), protocols_named(name, variant)
    endpoint, spec = Endpoint.parse(server.grpc_url if protocol.is_grpc else server.url), RequestSpec("Hello", rows=2)
    with closing(open_transport(endpoint)) as transport:
        model = identify(endpoint, transport, ["sum"]).find("sum").model
        reply = judge(protocol, transport.send(endpoint, protocol.build(model, spec), 30))
    assert protocol.applies_to(model)
    assert (reply.message, reply.deviations) == ("", [])
    rows = protocols_named("kserve-v1")[0].body(model, spec)["instances"]
    assert (reply.predictions or reply.tensors[0].values) == [sum(row) for row in rows]


def run_grpcurl(endpoint, request):
    path = os.pathsep.join((str(servers.grpcurl().parent), str(Path(sys.executable).parent), os.environ["PATH"]))
    env = os.environ | {"PATH": path, "INFERCHECK_API_KEY": endpoint.api_key or ""}
    line = grpcurl_line(endpoint, request)
    return json.loads(subprocess.run(["sh", "-c", line], env=env, capture_output=True, check=True, timeout=60).stdout)


@pytest.mark.parametrize("variant", ["typed", "raw", "stream"])
def test_grpcurl_repeats_a_tensor_call(triton, variant):
    request = protocols_named("kserve-v2-grpc", variant)[0].build(Model("sum", sample=[1, 2, 3, 4]), RequestSpec(""))
    assert "AAAgQQ==" in str(run_grpcurl(Endpoint.parse(triton.grpc_url), request))  # 10.0 as FP32


@pytest.mark.parametrize("flavour", ["tgis", "caikit"])
def test_grpcurl_repeats_a_long_prompt_with_a_key(flavour):
    protocol, prompt = protocols_named(f"{flavour}-grpc")[0], "it's $HOME" + " word" * 40_000
    with MockGrpcServer(flavour, api_key="sk-grpcurl-key", context=50_000) as server:
        assert run_grpcurl(
            Endpoint.parse(server.url, "sk-grpcurl-key"), protocol.build(Model("m"), RequestSpec(prompt))
        )
    assert prompt in str(server.log[-1].json)
