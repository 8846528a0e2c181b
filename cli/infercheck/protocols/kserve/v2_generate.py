"""Triton's generate extension. It defines no usage, no finish reason and no ending for a stream."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.conformance import event_objects, require
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import ABSENT, get_field, merged
from infercheck.protocols.core.framing import SseSplitter
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Deviation, Reply
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.protocols.kserve.tensor_values import TEXT_INPUT, takes


class _Generated(Struct, gc=False):
    text_output: str | list[str]
    """A list if the tensor has more than one element."""


class Generate(Protocol):
    name = "kserve-v2-generate"
    task = Task.GENERATE
    listing = "kserve-v2"
    path = "/v2/models/{model}/generate"
    stream_path = "/v2/models/{model}/generate_stream"
    splitter = SseSplitter
    options = frozenset({Option.TEMPERATURE, Option.FORCE_LENGTH})
    reports_usage = False
    reports_finish = False
    required = (TEXT_INPUT,)
    max_tokens_field = "parameters.max_tokens"
    known_invalid_requests = (
        InvalidRequest("a completions body", {TEXT_INPUT: ABSENT, "prompt": "Hello"}),
        InvalidRequest("a parameter that is an object", {"parameters.sampling": {"top_k": 1}}),
        InvalidRequest("temperature -1", {"parameters.temperature": -1}),
        InvalidRequest("max_tokens 0", {"parameters.max_tokens": 0}, disruptive=True),
        InvalidRequest("max_tokens -5", {"parameters.max_tokens": -5}, disruptive=True),
    )

    def applies_to(self, model: Model) -> bool:
        return not model.inputs or takes(model, TEXT_INPUT)

    def knows_valid_request(self, model: Model) -> bool:
        return takes(model, TEXT_INPUT) or _has_sample(model)

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        # Triton hands each of these to the input of that name if the model has one, and otherwise as a parameter.
        parameters: dict[str, Any] = {"max_tokens": spec.max_tokens}
        if (temperature := spec.options.get(Option.TEMPERATURE)) is not None:
            # Many releases refuse a parameter with a decimal point.
            parameters["temperature"] = int(temperature) if temperature == int(temperature) else temperature
        if Option.FORCE_LENGTH in spec.options:
            floor = next((name for name in ("min_tokens", "min_length") if takes(model, name)), None)
            parameters |= {floor: spec.max_tokens} if floor else {"ignore_eos": True}
        switches = {"stream": spec.stream, "exclude_input_in_output": True}
        parameters |= {name: value for name, value in switches.items() if takes(model, name)}
        # A sample supplies any further input that the model requires.
        extra = model.sample if _has_sample(model) else {}
        extra = {name: value for name, value in extra.items() if name not in parameters}
        return merged(extra, {TEXT_INPUT: spec.flat_prompt, "parameters": parameters})

    def read(self, document: Any, at: float, reply: Reply) -> None:
        output = msgspec.convert(document, _Generated).text_output
        reply.add_output(at, output if isinstance(output, str) else next(iter(output), ""))

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        for document in event_objects(reply) if request.stream else [reply.document]:
            yield from require(document, "model_name")


def _has_sample(model: Model) -> bool:
    return get_field(model.sample, TEXT_INPUT) is not ABSENT


PROTOCOLS = (Generate(),)
