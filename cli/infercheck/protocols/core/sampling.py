"""A number out of range for each sampling parameter. Servers often leave these for the engine to refuse, late."""

from infercheck.protocols.core.protocol import InvalidRequest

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


def out_of_range(*names: str, under: str = "") -> tuple[InvalidRequest, ...]:
    """One invalid request for each parameter. `under` is the object that holds them, if not the body itself."""
    prefix = f"{under}." if under else ""
    return tuple(
        InvalidRequest(f"{name} {_OUT_OF_RANGE[name]}", {prefix + name: _OUT_OF_RANGE[name]}) for name in names
    )
