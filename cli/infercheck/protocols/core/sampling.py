"""The sampling parameters: their usual names, and a number out of range for each, which servers often refuse late."""

from typing import Any

from infercheck.protocols.core.protocol import InvalidRequest
from infercheck.protocols.core.request_spec import Option, RequestSpec

_NAMES = {
    Option.TEMPERATURE: ("temperature",),
    Option.TOP_P: ("top_p",),
    Option.TOP_K: ("top_k",),
    Option.SEED: ("seed",),
    Option.PENALTIES: ("presence_penalty", "frequency_penalty"),
}
SAMPLING = frozenset(_NAMES)

_OUT_OF_RANGE = {
    "temperature": -1,
    "top_p": 2,
    "top_k": -5,
    "min_p": 2,
    "typical_p": 2,
    "presence_penalty": 3,
    "frequency_penalty": -3,
    "repetition_penalty": -1,
    "repeat_penalty": -1,
}


def sampling_fields(spec: RequestSpec, offered: frozenset[Option]) -> dict[str, Any]:
    wanted = (option for option in _NAMES if option in offered and option in spec.options)
    return {name: spec.options[option] for option in wanted for name in _NAMES[option]}


def out_of_range(*names: str, under: str = "") -> tuple[InvalidRequest, ...]:
    """One invalid request for each parameter. `under` is the object that holds them, if not the body itself."""
    prefix = f"{under}." if under else ""
    return tuple(
        InvalidRequest(f"{name} {_OUT_OF_RANGE[name]}", {prefix + name: _OUT_OF_RANGE[name]}) for name in names
    )
