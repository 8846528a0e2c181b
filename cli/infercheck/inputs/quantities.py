"""Durations and shares as people write them."""

import re
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

LONGEST_S = 30 * 86400

_UNITS_S = {
    name: seconds
    for names, seconds in (
        ("us µs μs", 1e-6),
        ("ms msec millisecond milliseconds", 1e-3),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    )
    for name in names.split()
}
_NUMBER = r"(?:\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})"
_TERM = re.compile(rf"({_NUMBER})\s*([a-zµμ]+)\s*")
_EXAMPLES = "write it like 500ms, 30s or 1m30s"


def parse_duration(value: object) -> float:
    """Seconds, from `1m30s`, `500 ms` or a bare number of seconds."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"expected a duration; {_EXAMPLES}")
    seconds = _seconds(value.strip().lower()) if isinstance(value, str) else value
    if not 0 <= seconds <= LONGEST_S:
        raise ValueError("a duration must be between 0 and 30 days")
    return float(seconds)


def _seconds(text: str) -> float:
    if re.fullmatch(f"-?{_NUMBER}", text):
        return float(text)
    terms = _TERM.findall(text) if len(text) < 64 else []
    if not terms or _TERM.sub("", text) or any(unit not in _UNITS_S for _, unit in terms):
        raise ValueError(f"{text[:40]!r} is not a duration; {_EXAMPLES}")
    return sum(float(number) * _UNITS_S[unit] for number, unit in terms)


def parse_share(value: object) -> float:
    """A fraction, from `80%` or `0.8`."""
    if isinstance(value, str) and (match := re.fullmatch(rf"\s*({_NUMBER})\s*(%?)\s*", value)):
        value = float(match[1]) / (100 if match[2] else 1)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError("expected a share from 0% to 100%; write it like 80% or 0.8")
    return float(value)


def not_boolean(value: object) -> object:
    """Pydantic would read true as 1."""
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": ["string", "number"], "examples": ["500ms", "30s", "1m30s"]}),
]
Share = Annotated[
    float, BeforeValidator(parse_share), WithJsonSchema({"type": ["string", "number"], "examples": ["10%", 0.1]})
]


def has_thousands_separator(listing: str) -> bool:
    """Whether a comma in a list of numbers may be inside one of them, as in `1,024` or `1,500, 2,500`."""
    if not re.fullmatch(r"[\d\s,.]+", listing):
        return False
    groups = re.findall(r"(?<=\d),(\d{3})(?!\d)", listing)
    has_spaced_commas = re.search(r",\s+\d", listing) is not None
    return any(has_spaced_commas or group.startswith("0") for group in groups)
