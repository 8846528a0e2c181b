"""The Open Inference Protocol (KServe V2) over REST."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.conformance import allow, require
from infercheck.protocols.core.error_bodies import parse
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import ABSENT, get_field
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Deviation, DeviationKind, Reply, Tensor
from infercheck.protocols.core.request_spec import Model, RequestSpec
from infercheck.protocols.kserve.invalid_requests import v2_invalid_requests
from infercheck.protocols.kserve.tensor_requests import v2_body
from infercheck.protocols.kserve.tensors import BYTES, DATATYPES, RAW_ONLY, flatten, pack, unpack

BINARY_EXTENSION = "binary_tensor_data"

_JSON_LENGTH = "inference-header-content-length"
_MOST_DIMENSIONS = 64


class _OutputParameters(Struct, gc=False):
    binary_data_size: int | None = None


class _Output(Struct, gc=False):
    name: str
    datatype: str
    shape: list[int]
    data: list[Any] | None = None
    parameters: _OutputParameters | None = None


class _Response(Struct, gc=False):
    outputs: list[_Output]


class TensorInference(Protocol):
    """`body` gives the REST form in every variant and `wrap` encodes it, so they share their invalid requests."""

    task = Task.INFER
    listing = "kserve-v2"
    reports_usage = False
    reports_finish = False
    required = ("inputs", "inputs.0.name", "inputs.0.shape", "inputs.0.datatype", "inputs.0.data")

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        return v2_body(model, spec).fields

    def knows_valid_request(self, model: Model) -> bool:
        return v2_body(model, RequestSpec("")).certain

    def invalid_requests(self, model: Model) -> tuple[InvalidRequest, ...]:
        return tuple(v2_invalid_requests(model))

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        # The name is not compared: ModelMesh answers with `<name>__isvc-<hash>`.
        yield from require(reply.document, "model_name")
        sent_id = get_field(request.body, "id")
        if sent_id not in (ABSENT, None, "", get_field(reply.document, "id")):
            yield Deviation(DeviationKind.ILLEGAL_VALUE, "`id` is not the request's")
        for index, tensor in enumerate(reply.tensors):
            yield from allow(reply.document, f"outputs.{index}.datatype", DATATYPES)
            if tensor.datatype != BYTES and not all(isinstance(value, int | float) for value in tensor.values):
                yield Deviation(DeviationKind.ILLEGAL_VALUE, f"`outputs.{index}` is numeric, but holds something else")


def add_tensor(reply: Reply, tensor: Tensor) -> None:
    """An output whose values do not fill its shape cannot be read by any client."""
    if len(tensor.shape) > _MOST_DIMENSIONS:
        raise ValueError("an output has too many dimensions")
    expected = math.prod(tensor.shape)
    # Some servers leave a dimension as -1, which reshaping fills in.
    fits = len(tensor.values) % expected == 0 if expected < 0 else len(tensor.values) == expected
    if not fits:
        raise ValueError(f"an output of shape {tensor.shape} holds {len(tensor.values)} values")
    reply.tensors.append(tensor)


class Plain(TensorInference):
    name = "kserve-v2"
    variant = "plain"
    path = "/v2/models/{model}/infer"

    def knows_valid_request(self, model: Model) -> bool:
        # JSON has no 16-bit floats, and Triton takes them only in binary.
        return super().knows_valid_request(model) and not any(spec.datatype in RAW_ONLY for spec in model.inputs)

    def read_body(self, body: bytes, headers: Mapping[str, str], at: float, reply: Reply) -> None:
        if _JSON_LENGTH not in headers:
            super().read_body(body, headers, at, reply)
            return
        length = int(headers[_JSON_LENGTH])
        reply.document = parse(body[:length])
        _read_outputs(reply.document, body[length:], reply)

    def read(self, document: Any, at: float, reply: Reply) -> None:
        _read_outputs(document, b"", reply)


def _read_outputs(document: Any, binary: bytes, reply: Reply) -> None:
    offset = 0
    for output in msgspec.convert(document, _Response).outputs:
        size = output.parameters.binary_data_size if output.parameters else None
        if output.data is not None:
            values = flatten(output.data)
        elif size is None:
            raise ValueError("an output has no `data`")
        elif not 0 <= size <= len(binary) - offset:
            raise ValueError("`binary_data_size` goes past the end of the body")
        else:
            values = unpack(output.datatype, binary[offset : offset + size])
            offset += size
        add_tensor(reply, Tensor(output.name, output.datatype, output.shape, values))


class Versioned(Plain):
    variant = "versioned"
    path = "/v2/models/{model}/versions/{version}/infer"

    def applies_to(self, model: Model) -> bool:
        return model.version is not None


class Binary(Plain):
    variant = "binary"

    def applies_to(self, model: Model) -> bool:
        return BINARY_EXTENSION in model.extensions

    def knows_valid_request(self, model: Model) -> bool:
        return v2_body(model, RequestSpec("")).certain

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        body = super().body(model, spec)
        own = body.get("parameters")
        return body | {"parameters": (own if isinstance(own, dict) else {}) | {"binary_data_output": True}}

    def wrap(self, model: Model, body: Any, stream: bool) -> Request:
        """An input whose data cannot be packed stays in the JSON, as the extension allows."""
        inputs = get_field(body, "inputs")
        if not isinstance(inputs, list):
            return super().wrap(model, body, stream)
        described, binary = [], b""
        for tensor in inputs:
            raw = pack(get_field(tensor, "datatype"), get_field(tensor, "data"))
            described.append(tensor if raw is None else _without_data(tensor, len(raw)))
            binary += raw or b""
        request = super().wrap(model, body | {"inputs": described}, stream)
        head = request.content()
        headers = {"content-type": "application/octet-stream", _JSON_LENGTH: str(len(head))}
        return replace(request, body=head + binary, headers=headers)


def _without_data(tensor: dict[str, Any], size: int) -> dict[str, Any]:
    own = tensor.get("parameters")
    parameters = (own if isinstance(own, dict) else {}) | {"binary_data_size": size}
    return {key: value for key, value in tensor.items() if key != "data"} | {"parameters": parameters}


PROTOCOLS = (Plain(), Versioned(), Binary())
