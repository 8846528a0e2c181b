"""The Open Inference Protocol's tensors in each of their encodings: JSON, typed gRPC contents, and raw bytes."""

import struct
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

import msgspec

BYTES = "BYTES"
FLOATS = ("FP16", "BF16", "FP32", "FP64")

_PACKING = {
    "BOOL": "?",
    "UINT8": "B",
    "UINT16": "H",
    "UINT32": "I",
    "UINT64": "Q",
    "INT8": "b",
    "INT16": "h",
    "INT32": "i",
    "INT64": "q",
    "FP16": "e",
    "FP32": "f",
    "FP64": "d",
}
DATATYPES = (*_PACKING, "BF16", BYTES)

_CONTENTS_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "UINT64": "uint64_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    "INT64": "int64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    BYTES: "bytes_contents",
}
"""The 16-bit floats have none, and travel only as raw bytes."""

RAW_ONLY = ("FP16", "BF16")


def flatten(data: list[Any]) -> list[Any]:
    while data and all(isinstance(item, list) for item in data):
        data = [value for row in data for value in row]
    return data


def nest(values: list[Any], shape: list[int]) -> list[Any]:
    for size in reversed(shape[1:]):
        values = [values[start : start + size] for start in range(0, len(values), max(size, 1))]
    return values


def shape_of(data: Any) -> list[int] | None:
    """None if the rows are ragged."""
    if not isinstance(data, list):
        return []
    inner = [shape_of(item) for item in data] or [[]]
    return None if inner[0] is None or inner.count(inner[0]) < len(inner) else [len(data), *inner[0]]


def pack(datatype: Any, data: Any) -> bytes | None:
    """None if the data is not a list of values of that type."""
    if not isinstance(data, list) or datatype not in DATATYPES:
        return None
    values = flatten(data)
    if datatype == BYTES:
        if not all(isinstance(value, str) for value in values):
            return None
        return b"".join(struct.pack("<I", len(item)) + item for item in map(_encode, values))
    if datatype == "BOOL" and not all(isinstance(value, int) for value in values):
        return None
    try:
        packed = struct.pack(f"<{len(values)}{_PACKING.get(datatype, 'f')}", *values)
    except (struct.error, OverflowError):
        return None
    # A bfloat16 is the upper half of a float32.
    return memoryview(packed).cast("H")[1::2].tobytes() if datatype == "BF16" else packed


def unpack(datatype: str, raw: bytes) -> list[Any]:
    if datatype == BYTES:
        return _unpack_strings(raw)
    if datatype not in DATATYPES:
        raise ValueError("a tensor has an unknown datatype")
    width = struct.calcsize(f"<{_PACKING.get(datatype, 'H')}")
    if len(raw) % width:
        raise ValueError(f"{len(raw)} bytes are not a whole number of {datatype} values")
    if datatype == "BF16":
        widened = bytearray(2 * len(raw))
        widened[2::4], widened[3::4] = raw[0::2], raw[1::2]
        return unpack("FP32", bytes(widened))
    return list(struct.unpack(f"<{len(raw) // width}{_PACKING[datatype]}", raw))


def to_contents(datatype: Any, data: list[Any]) -> dict[str, list[Any]]:
    """Values of an unknown datatype go into the field that suits them, so that the server gets to refuse it."""
    values = flatten(data)
    if values and all(isinstance(value, str) for value in values):
        return {"bytes_contents": [b64encode(_encode(value)).decode() for value in values]}
    suitable = "bool_contents" if values and isinstance(values[0], bool) else "fp32_contents"
    return {_CONTENTS_FIELDS.get(str(datatype), suitable): values}


def from_contents(contents: Mapping[str, list[Any]]) -> list[Any]:
    field, values = next(iter(contents.items()), ("", []))
    if field == "bytes_contents":
        return [b64decode(value).decode(errors="replace") for value in msgspec.convert(values, list[str])]
    kind = list[bool] if field == "bool_contents" else list[float] if field.startswith("fp") else list[int]
    # Protobuf's JSON form writes 64-bit integers, NaN and the infinities as strings.
    converted: list[Any] = msgspec.convert(values, kind, strict=False)
    return converted


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _unpack_strings(raw: bytes) -> list[str]:
    strings, offset = [], 0
    while offset < len(raw):
        end = offset + 4 + int.from_bytes(raw[offset : offset + 4], "little")
        if end > len(raw):
            raise ValueError("a BYTES element is longer than its tensor")
        strings.append(raw[offset + 4 : end].decode(errors="replace"))
        offset = end
    return strings
