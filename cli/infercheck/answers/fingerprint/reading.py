"""Reduces a model's output to the few values that a fingerprint keeps."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from infercheck.results.fingerprint import Output, Position
from infercheck.results.redaction import redact

ALTERNATIVES = 5
MOST_NUMBERS = 32
"""A longer output is projected onto this many numbers, which keeps distances to within about a quarter."""

_SURE = 0.99
_LEAST_PROBABILITY = 0.001
_MOST_UNSURE_POSITIONS = 4
_LONGEST_TEXT = 120
_MOST_OUTPUTS = 16

# Servers spell the same token differently: a space as the tokenizer's own sign, and an end-of-turn token or a part of
# a character as its name, as its bytes or as nothing.
_SPACES = str.maketrans({"\u0120": " ", "\u2581": " ", "\u010a": "\n"})
_UNPRINTABLE = re.compile(r"<[|\uff5c].*[|\uff5c]>|</s>|<eos>|<end_of_turn>|<0x\w\w>|bytes:.*|.*\ufffd.*", re.DOTALL)
# Fields of a JSON reply that describe the request or the deployment, and are not the model's output.
_METADATA = re.compile(
    r"(.*\.)?((request|trace|prediction|inference|correlation)_?id|uuid|created(_?at)?|timestamp|took|host(name)?|"
    r"(inference|processing|response|compute)_?time\w*|(latency|elapsed)\w*|\w+_ms|(model_?)?version|model(_?name)?)|"
    r"id|time|(meta|metadata|usage|timings)\..*",
    re.IGNORECASE,
)


class Candidate(Protocol):
    @property
    def token(self) -> str: ...
    @property
    def logprob(self) -> float | None: ...


class Generated(Candidate, Protocol):
    @property
    def top_logprobs(self) -> Sequence[Candidate] | None: ...


def kept_text(text: str) -> str:
    return redact(text, from_server=True)[:_LONGEST_TEXT]


def is_unsure(position: Position) -> bool:
    return max(position.top.values(), default=1.0) < _SURE


def positions_of(tokens: Sequence[Generated]) -> list[Position]:
    positions: list[Position] = []
    for token in tokens:
        top: defaultdict[str, float] = defaultdict(float)
        listed = sorted(token.top_logprobs or [token], key=lambda each: -_probability(each.logprob))
        for each in listed[:ALTERNATIVES]:
            top[_spelling(each.token)] += _probability(each.logprob)
        kept = {name: round(min(value, 1.0), 4) for name, value in top.items() if value >= _LEAST_PROBABILITY}
        if not kept or sum(map(is_unsure, positions)) == _MOST_UNSURE_POSITIONS:
            break
        positions.append(Position(token=_spelling(token.token), top=kept))
    return positions


def _probability(logprob: float | None) -> float:
    return 0.0 if logprob is None or math.isnan(logprob) else math.exp(min(logprob, 0.0))


def _spelling(token: str) -> str:
    return "" if _UNPRINTABLE.fullmatch(token) else kept_text(token.translate(_SPACES))


def outputs_of(named_values: Mapping[str, list[Any]]) -> dict[str, Output]:
    return {name: _output(named_values[name]) for name in sorted(named_values)[:_MOST_OUTPUTS]}


def json_fields(document: Any) -> dict[str, list[Any]]:
    """The values of each field of a prediction whose form only the model defines."""
    fields: dict[str, list[Any]] = {}
    for path, value in _leaves(document, ""):
        if not _METADATA.fullmatch(path):
            fields.setdefault(path or "predictions", []).append(value)
    return fields


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each value with its dotted path. The items of a list share one path, so a field of all rows is one output."""
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _leaves(value[key], f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    elif value is not None:
        yield path, value


def _output(values: list[Any]) -> Output:
    numbers = [float(value) for value in values if _is_number(value)]
    texts = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in values)
    labels = ", ".join(str(each) for each in texts if not _is_number(each))
    if len(labels) > _LONGEST_TEXT:
        labels = hashed(labels)
    kept = _projected(numbers) if len(numbers) > MOST_NUMBERS else numbers
    rounded = [number if number.is_integer() else float(f"{number:.5g}") for number in kept]
    return Output(size=len(values), numbers=rounded, labels=redact(labels, from_server=True))


def _is_number(value: Any) -> bool:
    """NaN and infinity count as labels, which are equal or not."""
    return isinstance(value, int | float) and abs(value) < 1e100


def _projected(numbers: list[float]) -> list[float]:
    """A count sketch: each number is added to one sum, with a sign. Both follow from its index alone."""
    sums = [0.0] * MOST_NUMBERS
    for number, byte in zip(numbers, hashlib.shake_128(b"fingerprint").digest(len(numbers)), strict=True):
        sums[byte % MOST_NUMBERS] += number if byte & 0x80 else -number
    return sums


def hashed(text: str) -> str:
    """Stands for a text that is too long or too private to keep. Hashing it again changes nothing."""
    return text if not text or re.fullmatch("hash [0-9a-f]{12}", text) else f"hash {short_hash(text)}"


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
