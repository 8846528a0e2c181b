"""Deterministic random values for each request, so that any worker can build any request."""

import struct
from hashlib import blake2b
from typing import NamedTuple

_unpack = struct.Struct("<4I").unpack
_RANGE = 1 << 32


class Draws(NamedTuple):
    """Independent, uniform, and strictly between 0 and 1."""

    prompt: float
    output: float
    turns: float
    prefix: float


def draws(seed: int, stage: int, number: int, turn: int = 0) -> Draws:
    digest = blake2b(b"%d %d %d %d" % (seed, stage, number, turn), digest_size=16).digest()
    return Draws(*[(value + 0.5) / _RANGE for value in _unpack(digest)])


# Multiples of an irrational number cover 0 to 1 evenly from the start, so even a short stage gets the shares that
# were asked for. Each choice has its own number, which keeps it independent of the others.
PART, PREFIX_HIT, CANCEL = (5**0.5 - 1) / 2, 2**0.5 - 1, 3**0.5 - 1


def evenly(step: float, seed: int, number: int) -> float:
    return (number + 1 + seed % 1_000_003) * step % 1
