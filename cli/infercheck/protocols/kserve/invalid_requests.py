"""Invalid V2 requests, as changes to the REST form."""

from collections.abc import Iterator
from typing import Any

from infercheck.protocols.core.fields import ABSENT
from infercheck.protocols.core.protocol import InvalidRequest
from infercheck.protocols.core.request_spec import Model, RequestSpec
from infercheck.protocols.kserve.tensor_requests import is_whole, v2_body
from infercheck.protocols.kserve.tensors import BYTES, flatten


def v2_invalid_requests(model: Model) -> Iterator[InvalidRequest]:
    described = bool(model.inputs)
    yield InvalidRequest("no inputs", {"inputs": []}, unanswerable=described)
    yield InvalidRequest("a V1 body", {"inputs": ABSENT, "instances": [[1, 2, 3, 4]]}, unanswerable=described)
    yield InvalidRequest("unknown datatype", {"inputs.0.datatype": "FP99"})
    yield InvalidRequest("unknown output", {"outputs": [{"name": "no-such-output"}]})
    if described:
        # A model that publishes no names is free to take its inputs by position.
        yield InvalidRequest("wrong tensor name", {"inputs.0.name": "no-such-input"})
    tensor = v2_body(model, RequestSpec("Hello")).fields["inputs"][0]
    if is_whole(tensor) and tensor["shape"] and (values := flatten(tensor["data"])):
        yield from _datatype_mistakes(tensor, values)
        yield from _shape_mistakes(model, tensor, values)


def _datatype_mistakes(tensor: dict[str, Any], values: list[Any]) -> Iterator[InvalidRequest]:
    if tensor.get("datatype") == BYTES:
        yield InvalidRequest("wrong datatype", _first_input(tensor, datatype="FP32", data=[0.5] * len(values)))
    else:
        words = ["a"] * len(values)
        yield InvalidRequest("wrong datatype", _first_input(tensor, datatype=BYTES, data=words))
        yield InvalidRequest("strings as numbers", _first_input(tensor, data=words))


def _shape_mistakes(model: Model, tensor: dict[str, Any], values: list[Any]) -> Iterator[InvalidRequest]:
    shape = tensor["shape"]
    yield InvalidRequest("shape disagrees with the data", _first_input(tensor, shape=[shape[0] + 1, *shape[1:]]))
    yield InvalidRequest("negative dimension", _first_input(tensor, shape=[-1, *shape[1:]]), disruptive=True)
    declared = next((spec.shape for spec in model.inputs if spec.name == tensor["name"]), ())
    if declared:
        yield InvalidRequest("one dimension too many", _first_input(tensor, shape=[1, *shape]))
    width_is_fixed = bool(declared) and declared[-1] >= 0
    if width_is_fixed or (not declared and len(shape) > 1):
        wider = values + values[: len(values) // shape[-1]]
        changes = _first_input(tensor, shape=[*shape[:-1], shape[-1] + 1], data=wider)
        yield InvalidRequest(
            "wrong width", changes, unanswerable=width_is_fixed and len(declared) > 1 and shape[-1] > 1
        )


def _first_input(tensor: dict[str, Any], **changes: Any) -> dict[str, Any]:
    """Replaces the whole tensor, so that the request is invalid in the same way whatever the batch size."""
    return {"inputs.0": tensor | changes}
