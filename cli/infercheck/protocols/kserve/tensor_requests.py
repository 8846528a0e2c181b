"""The body of a tensor request: the user's sample in the form that a protocol wants, or else made-up values."""

import math
from base64 import b64decode
from typing import Any, NamedTuple

import msgspec

from infercheck.protocols.core.request_spec import Model, RequestSpec, TensorSpec
from infercheck.protocols.kserve.tensor_values import TEXT_INPUT, made_up_inputs, metadata_suffices, takes
from infercheck.protocols.kserve.tensors import BYTES, flatten, from_contents, nest, shape_of, unpack

_GRPC_ONLY_FIELDS = ("model_name", "model_version", "raw_input_contents")


class Body(NamedTuple):
    fields: dict[str, Any]
    certain: bool
    """False if any part of it is a guess."""


def v2_body(model: Model, spec: RequestSpec) -> Body:
    if own := _v2_sample(model.sample):
        return Body(own, True)
    if converted := _rows_as_tensors(model):
        # Without metadata, the tensor's name and datatype are only the customary ones.
        return Body({"inputs": converted}, bool(model.inputs))
    fields: dict[str, Any] = {"inputs": made_up_inputs(model, spec)}
    if takes(model, TEXT_INPUT):
        fields["parameters"] = {"max_tokens": spec.max_tokens}
    return Body(fields, metadata_suffices(model))


def v1_body(model: Model, spec: RequestSpec) -> Body:
    if isinstance(model.sample, dict) and not _is_v2(model.sample):
        return Body(model.sample, True)
    if isinstance(model.sample, list):
        return Body({"instances": _rows(model)}, True)
    fields, certain = v2_body(model, spec)
    tensors = fields["inputs"]
    if not all(map(is_whole, tensors)):
        tensors, certain = made_up_inputs(model, spec), False
    columns = {tensor["name"]: nest(flatten(tensor["data"]), tensor["shape"]) for tensor in tensors}
    if len(columns) == 1:
        return Body({"instances": columns.popitem()[1]}, certain)
    # Named inputs are TensorFlow Serving's convention, which other V1 models need not follow.
    return Body(
        {"instances": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]}, False
    )


def is_whole(tensor: dict[str, Any]) -> bool:
    """Whether an input has a name, and as many values as its shape says."""
    shape, data = tensor.get("shape"), tensor.get("data")
    if not (isinstance(tensor.get("name"), str) and isinstance(shape, list) and isinstance(data, list)):
        return False
    return all(isinstance(size, int) for size in shape) and math.prod(shape) == len(flatten(data))


def _is_v2(sample: Any) -> bool:
    inputs = sample.get("inputs") if isinstance(sample, dict) else None
    if not (isinstance(inputs, list) and inputs):
        return False
    return all(isinstance(tensor, dict) and ("datatype" in tensor or "shape" in tensor) for tensor in inputs)


def _v2_sample(sample: Any) -> dict[str, Any] | None:
    """In its REST form, also if it was written for gRPC."""
    if not _is_v2(sample):
        return None
    if any("data" in tensor for tensor in sample["inputs"]):
        return dict(sample)
    try:
        raws = msgspec.convert(sample.get("raw_input_contents", []), list[str])
        inputs = [_from_grpc(tensor, raws[index : index + 1]) for index, tensor in enumerate(sample["inputs"])]
    except (msgspec.ValidationError, ValueError):
        return dict(sample)  # The server will say what is wrong with it.
    return {key: value for key, value in sample.items() if key not in _GRPC_ONLY_FIELDS} | {"inputs": inputs}


def _from_grpc(tensor: dict[str, Any], raw: list[str]) -> dict[str, Any]:
    if raw:
        data = unpack(tensor.get("datatype", ""), b64decode(raw[0]))
    else:
        data = from_contents(msgspec.convert(tensor.get("contents"), dict[str, list[Any]]))
    shape = msgspec.convert(tensor.get("shape", []), list[int], strict=False)
    return {key: value for key, value in tensor.items() if key != "contents"} | {"shape": shape, "data": data}


def _rows(model: Model) -> Any:
    if isinstance(model.sample, dict):
        return model.sample.get("instances")
    rows = model.sample
    is_one_row = isinstance(rows, list) and all(isinstance(value, int | float) for value in rows)
    takes_scalars = any(len(spec.shape) == 1 for spec in model.inputs)
    return [rows] if rows and is_one_row and not takes_scalars else rows


def _rows_as_tensors(model: Model) -> list[dict[str, Any]] | None:
    """None unless each value clearly belongs to one input."""
    rows = _rows(model)
    if not (isinstance(rows, list) and rows):
        return None
    specs = {spec.name: spec for spec in model.inputs}
    if all(isinstance(row, dict) and row.keys() == rows[0].keys() for row in rows):
        columns = {name: [row[name] for row in rows] for name in rows[0]}
    else:
        columns = {next(iter(specs), "input-0"): rows}
    if specs and specs.keys() != columns.keys():
        return None
    tensors = [tensor for name, column in columns.items() if (tensor := _tensor(name, column, specs.get(name)))]
    return tensors if len(tensors) == len(columns) else None


def _tensor(name: str, column: list[Any], spec: TensorSpec | None) -> dict[str, Any] | None:
    shape, values = shape_of(column), flatten(column)
    kinds = {type(value) for value in values}
    datatype = BYTES if kinds == {str} else "BOOL" if kinds == {bool} else "FP32" if kinds <= {int, float} else None
    if shape is None or datatype is None:
        return None
    if spec and len(spec.shape) == len(shape) + 1 and spec.shape[-1] in (1, -1):
        shape.append(1)
    return {"name": name, "shape": shape, "datatype": spec.datatype if spec else datatype, "data": values}
