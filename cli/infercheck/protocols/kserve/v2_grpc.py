"""The Open Inference Protocol over gRPC."""

from base64 import b64encode
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.exchange import GRPC, Request
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.framing import Splitter
from infercheck.protocols.core.protocol import grpc_request
from infercheck.protocols.core.reply import Reply, Tensor
from infercheck.protocols.core.request_spec import Model
from infercheck.protocols.kserve.tensors import RAW_ONLY, from_contents, pack, to_contents, unpack
from infercheck.protocols.kserve.v2 import TensorInference, add_tensor

SERVICE = "/inference.GRPCInferenceService"

_PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", str: "string_param", float: "double_param"}


class _Output(Struct, gc=False):
    name: str = ""
    datatype: str = ""
    shape: list[int] = []
    contents: dict[str, list[Any]] = {}


class _Response(Struct, gc=False):
    outputs: list[_Output] = []
    raw_output_contents: list[bytes] = []


class _StreamResponse(Struct, gc=False):
    error_message: str = ""
    infer_response: dict[str, Any] = {}


class Typed(TensorInference):
    name = "kserve-v2-grpc"
    variant = "typed"
    method = GRPC
    path = f"{SERVICE}/ModelInfer"
    sends_raw = False

    def wrap(self, model: Model, body: Any, stream: bool) -> Request:
        if isinstance(body, dict):
            body = self._message(body) | {"model_name": model.name}
        return grpc_request(self.path, body, model, self.streams, self.headers)

    def read(self, document: Any, at: float, reply: Reply) -> None:
        response = msgspec.convert(document, _Response, strict=False)
        raws = response.raw_output_contents
        if raws and len(raws) != len(response.outputs):
            raise ValueError(f"{len(response.outputs)} outputs come with {len(raws)} raw contents")
        for index, output in enumerate(response.outputs):
            values = unpack(output.datatype, raws[index]) if raws else from_contents(output.contents)
            add_tensor(reply, Tensor(output.name, output.datatype, output.shape, values))

    def _message(self, body: dict[str, Any]) -> dict[str, Any]:
        """What has no gRPC form is left as it is, for the transport to refuse."""
        message = _with_typed_parameters(body)
        for side in ("inputs", "outputs"):
            if isinstance(body.get(side), list):
                message[side] = [
                    _with_typed_parameters(item) if isinstance(item, dict) else item for item in body[side]
                ]
        inputs = message.get("inputs")
        if not (isinstance(inputs, list) and all(isinstance(get_field(item, "data"), list) for item in inputs)):
            return message
        bare = [{key: value for key, value in tensor.items() if key != "data"} for tensor in inputs]
        # One request cannot mix the two encodings.
        if self.sends_raw or any(tensor.get("datatype") in RAW_ONLY for tensor in inputs):
            raws = [raw for tensor in inputs if (raw := pack(tensor.get("datatype"), tensor["data"])) is not None]
            if len(raws) == len(inputs):
                return message | {"inputs": bare, "raw_input_contents": [b64encode(raw).decode() for raw in raws]}
        for tensor, source in zip(bare, inputs, strict=True):
            tensor["contents"] = to_contents(source.get("datatype"), source["data"])
        return message | {"inputs": bare}


def _with_typed_parameters(holder: dict[str, Any]) -> dict[str, Any]:
    parameters = holder.get("parameters")
    if not isinstance(parameters, dict):
        return dict(holder)
    typed = {
        name: {_PARAMETER_FIELDS[type(value)]: value} if type(value) in _PARAMETER_FIELDS else value
        for name, value in parameters.items()
    }
    return holder | {"parameters": typed}


class Raw(Typed):
    variant = "raw"
    sends_raw = True


class Streamed(Typed):
    """Triton's ModelStreamInfer, the only gRPC route to a model that gives several responses to one request."""

    variant = "stream"
    path = f"{SERVICE}/ModelStreamInfer"
    splitter = Splitter
    sends_raw = True
    refuses_in_messages = True
    # Asks for a model's failures as status codes. A request that Triton itself refuses still gets a message.
    headers = {"triton_grpc_error": "true"}

    def read(self, document: Any, at: float, reply: Reply) -> None:
        message = msgspec.convert(document, _StreamResponse)
        if message.error_message:
            reply.add_error(message.error_message, "an `error_message` in a message")
            return
        known = len(reply.tensors)
        super().read(message.infer_response, at, reply)
        if len(reply.tensors) > known:
            reply.add_output(at, other=True)
            reply.document = reply.document or message.infer_response


# Load takes the first that works, and raw contents are far cheaper to encode.
PROTOCOLS = (Raw(), Typed(), Streamed())
