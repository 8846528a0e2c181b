import contextlib
import struct

import grpc
import pytest
import trustme
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tests.mock import MockGrpcServer, error, grpc_messages, kill
from tests.mock.grpc_services import GRPC_FLAVOURS

TENSOR = {"name": "input-0", "datatype": "FP32", "shape": [1, 4], "contents": {"fp32_contents": [1, 2, 3, 4]}}
INFER = {"model_name": "sum", "inputs": [TENSOR], "parameters": {"note": {"string_param": "x"}}}
MESSAGES = {
    ("ModelReady", "ModelMetadata"): {"name": "sum"},
    "Infer": INFER,
    ("GenerationTaskPredict", "EmbeddingTaskPredict"): {"text": "Hi"},
    "RerankTaskPredict": {"query": "a", "documents": [{"text": "a"}]},
    "SimilarityTaskPredict": {"source_sentence": "a", "sentences": ["b"]},
    ("Generate", "Tokenize"): {"requests": [{"text": "Hi"}]},
    "GenerateStream": {"request": {"text": "Hi"}, "params": {"stopping": {"max_new_tokens": 3}}},
    "": {},
}


def open_call(channel, server, name, message, metadata=()):
    path = next(path for path in server.flavour.routes if path.endswith(name))
    _, request, response = grpc_messages.method(path)
    stub = channel.unary_stream(path, request.SerializeToString, response.FromString)
    return stub(request(**message), metadata=metadata, timeout=30)


@pytest.mark.parametrize("flavour", GRPC_FLAVOURS)
def test_every_method_answers(flavour):
    with MockGrpcServer(flavour) as server, grpc.insecure_channel(server.address) as channel:
        for path in server.flavour.routes:
            message = next(value for ending, value in MESSAGES.items() if path.endswith(ending))
            model = "embedder" if "Task" in path and "Generation" not in path else "m"
            replies = list(open_call(channel, server, path, message, [("mm-model-id", model)]))
            assert replies[-1].ByteSize(), path
            with contextlib.suppress(grpc.RpcError):
                list(open_call(channel, server, path, {}))
    assert {call.status for call in server.log} <= {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}


def test_caikit_describes_itself():
    with MockGrpcServer("caikit") as server, grpc.insecure_channel(server.address) as channel:
        pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        assert len(pool.FindServiceByName("caikit.runtime.Nlp.NlpService").methods) == 5


def test_tls_and_keys():
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    tls = (leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes())
    trust = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    with MockGrpcServer(tls=tls, api_key="k") as server, grpc.secure_channel(server.address, trust) as channel:
        assert open_call(channel, server, "/ModelInfer", INFER).code() is grpc.StatusCode.UNAUTHENTICATED
        [reply] = open_call(channel, server, "/ModelInfer", INFER, [("authorization", "Bearer k")])
    assert reply.raw_output_contents == [struct.pack("<f", 10)]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (lambda request, answer: error(request, 500), "INTERNAL"),
        (lambda request, answer: error(request, grpc.StatusCode.UNKNOWN), "UNKNOWN"),
        (lambda request, answer: kill(request), "UNAVAILABLE"),
    ],
)
def test_faults_set_the_status(fault, code):
    with MockGrpcServer(faults=[fault]) as server, grpc.insecure_channel(server.address) as channel:
        assert open_call(channel, server, "/ModelInfer", INFER).code().name == code


def test_a_cancelled_stream_stops_generating():
    with MockGrpcServer("tgis", ttft=60) as server, grpc.insecure_channel(server.address) as channel:
        stream = open_call(channel, server, "/GenerateStream", MESSAGES["GenerateStream"])
        next(stream)
        stream.cancel()
        assert server.log[0].finished.wait(30)
        assert (server.log[0].client_left, server.log[0].output_tokens) == (True, 0)
