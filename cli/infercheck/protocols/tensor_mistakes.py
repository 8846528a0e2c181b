"""What clients get wrong in a V2 request, as changes to its REST form."""

from collections.abc import Iterator
from typing import Any

from infercheck.protocols.ask import Ask, Model
from infercheck.protocols.base import Mistake
from infercheck.protocols.fields import ABSENT
from infercheck.protocols.tensor_requests import is_whole, v2_body
from infercheck.protocols.tensors import BYTES, flatten


def v2_mistakes(model: Model) -> Iterator[Mistake]:
    described = bool(model.inputs)
    yield Mistake("no inputs", {"inputs": []}, unanswerable=described)
    yield Mistake("a V1 body", {"inputs": ABSENT, "instances": [[1, 2, 3, 4]]}, unanswerable=described)
    yield Mistake("unknown datatype", {"inputs.0.datatype": "FP99"})
    yield Mistake("unknown output", {"outputs": [{"name": "no-such-output"}]})
    if described:
        # A model that publishes no names is free to take its inputs by position.
        yield Mistake("wrong tensor name", {"inputs.0.name": "no-such-input"})
    tensor = v2_body(model, Ask("Hello")).fields["inputs"][0]
    if is_whole(tensor) and tensor["shape"] and (values := flatten(tensor["data"])):
        yield from _datatype_mistakes(tensor, values)
        yield from _shape_mistakes(model, tensor, values)


def _datatype_mistakes(tensor: dict[str, Any], values: list[Any]) -> Iterator[Mistake]:
    if tensor.get("datatype") == BYTES:
        yield Mistake("wrong datatype", _first_input(tensor, datatype="FP32", data=[0.5] * len(values)))
    else:
        words = ["a"] * len(values)
        yield Mistake("wrong datatype", _first_input(tensor, datatype=BYTES, data=words))
        yield Mistake("strings as numbers", _first_input(tensor, data=words))


def _shape_mistakes(model: Model, tensor: dict[str, Any], values: list[Any]) -> Iterator[Mistake]:
    shape = tensor["shape"]
    yield Mistake("shape disagrees with the data", _first_input(tensor, shape=[shape[0] + 1, *shape[1:]]))
    yield Mistake("negative dimension", _first_input(tensor, shape=[-1, *shape[1:]]), disruptive=True)
    declared = next((spec.shape for spec in model.inputs if spec.name == tensor["name"]), ())
    if declared:
        yield Mistake("one dimension too many", _first_input(tensor, shape=[1, *shape]))
    width_is_fixed = bool(declared) and declared[-1] >= 0
    if width_is_fixed or (not declared and len(shape) > 1):
        wider = values + values[: len(values) // shape[-1]]
        changes = _first_input(tensor, shape=[*shape[:-1], shape[-1] + 1], data=wider)
        yield Mistake("wrong width", changes, unanswerable=width_is_fixed and len(declared) > 1 and shape[-1] > 1)


def _first_input(tensor: dict[str, Any], **changes: Any) -> dict[str, Any]:
    """The whole tensor is replaced, so that the mistake is the same however many rows the valid request has."""
    return {"inputs.0": tensor | changes}
