"""Makes up input tensors from a model's metadata."""

import math
import re
from collections.abc import Sequence
from hashlib import shake_128
from typing import Any

from infercheck.errors import InputError
from infercheck.protocols.core.request_spec import Model, RequestSpec, TensorSpec
from infercheck.protocols.kserve.tensors import BYTES, DATATYPES, FLOATS

MAX_VALUES = 4_000_000
"""In one made-up request: 26 colour images of 224 by 224."""

TEXT_INPUT = "text_input"

_GUESS = TensorSpec("input-0", "FP32", (-1, 4))
_SEQUENCE_LENGTH = 8
_IMAGE_SIDE = 224
_PERIOD = 251
"""Values repeat after this many. A prime, so that rows differ whatever their width."""

_TEXT_NAME = re.compile("text|prompt|query|sentence|question|document")
_CAP_NAME = re.compile("max_(new_)?tokens|output_len")


def made_up_inputs(model: Model, spec: RequestSpec) -> list[dict[str, Any]]:
    """Without usable metadata, a row of four numbers: well-formed, so that it reaches the model."""
    specs = _usable_specs(model) or [_GUESS]
    if _size(specs, spec.rows) > MAX_VALUES:
        raise InputError(
            f"{spec.rows:,} rows for {model.name} exceed {MAX_VALUES:,} values", "RequestSpec for fewer rows."
        )
    shapes = [_shape(tensor, spec.rows) for tensor in specs]
    return [
        {"name": tensor.name, "shape": shape, "datatype": tensor.datatype, "data": _values(tensor, shape, spec)}
        for tensor, shape in zip(specs, shapes, strict=True)
    ]


def metadata_suffices(model: Model) -> bool:
    """False where the model may well want what its metadata cannot say, such as a JPEG, or a width left free."""
    specs = _usable_specs(model)
    return bool(specs) and len(specs) == len(model.inputs) and all(map(_is_fully_described, specs))


def takes(model: Model, input_name: str) -> bool:
    return any(tensor.name == input_name for tensor in model.inputs)


def _usable_specs(model: Model) -> list[TensorSpec]:
    specs = list(model.inputs)
    if takes(model, TEXT_INPUT):
        # Language models list dozens of tuning inputs, and metadata does not mark them as optional.
        specs = [tensor for tensor in specs if tensor.name == TEXT_INPUT or _CAP_NAME.search(tensor.name)]
    usable = all(tensor.datatype in DATATYPES for tensor in specs) and _size(specs, 1) <= MAX_VALUES
    return specs if usable else []


def _is_fully_described(tensor: TensorSpec) -> bool:
    if tensor.datatype == BYTES:
        return _TEXT_NAME.search(tensor.name.lower()) is not None
    return tensor.datatype not in (*FLOATS, "UINT8") or all(size >= 0 for size in tensor.shape[1:])


def _size(specs: Sequence[TensorSpec], rows: int) -> int:
    return sum(math.prod(_shape(tensor, rows)) for tensor in specs)


def _shape(tensor: TensorSpec, rows: int) -> list[int]:
    if tensor.datatype == BYTES:
        free = 1
    else:
        is_image = len(tensor.shape) >= 3 and 3 in tensor.shape
        free = _IMAGE_SIDE if is_image else _SEQUENCE_LENGTH
    return [size if size >= 0 else free if axis else rows for axis, size in enumerate(tensor.shape)]


def _values(tensor: TensorSpec, shape: list[int], spec: RequestSpec) -> list[Any]:
    count, name = math.prod(shape), tensor.name.lower()
    if tensor.datatype == BYTES:
        return [f"{spec.flat_prompt} {number}" if number else spec.flat_prompt for number in range(count)]
    noise = shake_128(f"{name} {spec.prompt}".encode(errors="surrogatepass")).digest(_PERIOD)
    pattern: list[Any]
    if "mask" in name:
        pattern = [1]
    elif tensor.datatype in FLOATS:
        # Exact in every float type, so that all encodings of a request hold the same numbers.
        pattern = [(byte + 1) / 256 for byte in noise]
    else:
        pattern = _integers(name, tensor.datatype, noise, spec)
    if tensor.datatype == "BOOL":
        pattern = [bool(value) for value in pattern]
    return (pattern * (count // len(pattern) + 1))[:count]


def _integers(name: str, datatype: str, noise: bytes, spec: RequestSpec) -> list[int]:
    """Integers are often indices into a table, so their range goes by what the name says of that table."""
    if _CAP_NAME.search(name):
        return [spec.max_tokens]
    if "type_id" in name or "segment" in name:
        return [0]
    if "position" in name:
        return list(range(_SEQUENCE_LENGTH))
    if name.endswith(("length", "lengths", "_len", "_lens")):
        return [_SEQUENCE_LENGTH]
    if "input_ids" in name or "token" in name:
        return [1 + byte % 99 for byte in noise]
    return list(noise) if datatype == "UINT8" else [byte % 2 for byte in noise]
