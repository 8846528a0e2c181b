from contextlib import closing

import pytest

from infercheck.discovery.identify import identify
from infercheck.discovery.server import KeyRefused, NoSuchModel, Unready
from infercheck.errors import CouldNotTell
from infercheck.protocols.core.request_spec import TensorSpec
from infercheck.transport.client import open_transport
from infercheck.transport.endpoint import Endpoint
from tests.mock import MockGrpcServer, MockServer, on
from tests.mock.messages import Response


def identified(server, *names, url=None):
    with server:
        endpoint = Endpoint.parse(url or server.url)
        with closing(open_transport(endpoint)) as transport:
            return identify(endpoint, transport, names)


def refusing(status, *methods):
    return on(*methods)(lambda request, answer: Response("no", status))


def test_triton():
    server = identified(MockGrpcServer("triton"))
    assert (server.kind, server.ready) == ("triton", True)
    assert server.find("sum").model.inputs == (TensorSpec("input-0", "FP32", (-1, 4)),)


def test_caikit_lists_each_model_for_its_own_tasks():
    server = identified(MockGrpcServer("caikit"))
    assert {listed.model.name: listed.listings for listed in server.models} == {
        "m": {"caikit"},
        "embedder": {"caikit-embedding", "caikit-rerank"},
    }


def test_tgis_tells_its_limit():
    server = identified(MockGrpcServer("tgis", context=300), "m")
    assert (server.kind, server.find("m").limit.tokens) == ("tgis", 300)


def test_a_mesh_answers_only_for_a_named_model():
    mesh = refusing(501, "/ServerMetadata", "/ServerReady", "/RepositoryIndex")
    server = identified(MockGrpcServer("triton", faults=[mesh]), "sum")
    assert (server.kind, server.ready, len(server.models)) == ("inference-protocol", None, 1)


@pytest.mark.parametrize(
    ("flavour", "options", "names", "error", "words"),
    [
        *((flavour, {"api_key": "k"}, ["m"], KeyRefused, "needs a key") for flavour in ("triton", "caikit", "tgis")),
        ("triton", {"ready": False}, [], Unready, "not ready"),
        ("triton", {"faults": [refusing(503, "/RepositoryIndex")]}, [], CouldNotTell, "no model list"),
        ("triton", {"faults": [refusing(501, "/RepositoryIndex")]}, ["absent"], NoSuchModel, "no model named"),
        ("tgis", {}, [], CouldNotTell, "no model list"),
        ("tgis", {"faults": [refusing(501, "/ModelInfo")]}, [], CouldNotTell, "no model server recognised"),
    ],
)
def test_why_a_server_cannot_be_used(flavour, options, names, error, words):
    with pytest.raises(error, match=words):
        identified(MockGrpcServer(flavour, **options), *names)


def test_an_http_port_is_pointed_out():
    server = MockServer("triton")
    with pytest.raises(CouldNotTell) as raised:
        identified(server, url=server.url.replace("http", "grpc"))
    assert "http://" in raised.value.hint
