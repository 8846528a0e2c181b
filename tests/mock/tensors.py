"""The Open Inference Protocol's models, shared by REST and gRPC.

A `tensor` model adds up each row of four numbers. A `chat` model on Triton maps `text_input` to `text_output`.
"""

import math
import struct

from tests.mock.engine import Ask
from tests.mock.fields import CAP, check, integer, list_of, number, require
from tests.mock.messages import Refusal

WIDTH = 4
SIGNATURES = {
    "tensor": (("input-0", "FP32", [-1, WIDTH]), ("output-0", "FP32", [-1, 1])),
    "chat": (("text_input", "BYTES", [1]), ("text_output", "BYTES", [1])),
}
INPUT = {
    "name": str,
    "datatype": str,
    "shape": list_of(integer(0), 0),
    "parameters?": {"binary_data_size?": integer(0)},
}
INFER = {
    "id?": str,
    "inputs": list_of(INPUT | {"data?": list}, 1, 1),
    "outputs?": list_of({"name": str, "parameters?": dict}, 0),
    "parameters?": {"max_tokens?": CAP, "binary_data_output?": bool},
}


def find(engine, model, version, *kinds):
    name = engine.find(model, *kinds)
    if version not in (None, "", "1"):
        raise Refusal(404, f"Request for unknown model: '{model}' version {version} is not found", "model")
    return name


def metadata(engine, name):
    described = [
        [dict(zip(("name", "datatype", "shape"), side, strict=True))] for side in SIGNATURES[engine.models[name]]
    ]
    return {"name": name, "versions": ["1"], "platform": "python", "inputs": described[0], "outputs": described[1]}


def index(engine):
    state = "READY" if engine.ready else "UNAVAILABLE"
    return [{"name": name, "version": "1", "state": state} for name in engine.models]


def add_rows(call, rows):
    check(rows, list_of(list_of(number(-1e37, 1e37), WIDTH, WIDTH)), "input", call.engine)
    call.engine.encode(call, [])
    return [float(sum(row)) for row in rows]


def infer(call, name, body, raw):
    """The output tensor. `raw` holds the input's bytes, if it came in binary form."""
    (input_name, datatype, shape), (output_name, _, _) = SIGNATURES[call.engine.models[name]]
    tensor = body["inputs"][0]
    # With no metadata published a client cannot know the name.
    require(tensor["name"] == input_name or not call.engine.metadata, "the input", f"must be named '{input_name}'")
    require(tensor["datatype"] == datatype, f"input '{input_name}'", f"must have the datatype {datatype}")
    fits = len(tensor["shape"]) == len(shape) and tensor["shape"][-1] == shape[-1]
    require(fits, f"input '{input_name}'", f"must have the shape {shape}")
    require(all(o["name"] == output_name for o in body.get("outputs", [])), "the output", f"is named '{output_name}'")
    values = _flatten(tensor.get("data", [])) if raw is None else _unpack(datatype, raw)
    require(
        len(values) == math.prod(tensor["shape"]), f"input '{input_name}'", "has data that does not match its shape"
    )
    if datatype == "BYTES":
        ask = Ask([check(values[0], str, input_name, call.engine)], body.get("parameters", {}).get("max_tokens", 16))
        data, output_shape = [call.engine.generate(call, ask).run().text()], [1]
    else:
        data = add_rows(call, [values[start : start + WIDTH] for start in range(0, len(values), WIDTH)])
        output_shape = [len(data), 1]
    return {"name": output_name, "datatype": datatype, "shape": output_shape, "data": data}


def pack(tensor):
    if tensor["datatype"] == "FP32":
        return struct.pack(f"<{len(tensor['data'])}f", *tensor["data"])
    return b"".join(struct.pack("<I", len(item.encode())) + item.encode() for item in tensor["data"])


def _unpack(datatype, raw):
    if datatype == "FP32":
        require(len(raw) % 4 == 0, "the binary input", "is not a whole number of values")
        return list(struct.unpack(f"<{len(raw) // 4}f", raw))
    require(int.from_bytes(raw[:4], "little") == len(raw) - 4, "the binary input", "has a wrong length prefix")
    return [raw[4:].decode(errors="replace")]


def _flatten(data):
    return [value for item in data for value in (item if isinstance(item, list) else [item])]
