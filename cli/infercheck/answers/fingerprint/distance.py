"""How far two answers to the same input lie apart, from 0 (the same) to about 1 (nothing in common)."""

import math
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from statistics import fmean

from infercheck.answers.fingerprint.reading import MOST_NUMBERS, hashed, is_unsure
from infercheck.results.fingerprint import Answer, Output, Position

Pair = tuple[Answer, Answer]

_FEWEST_UNSURE_POSITIONS = 3


class Method(StrEnum):
    PROBABILITIES = "log probabilities"
    TEXT = "greedy text"
    SCORES = "vectors or scores"
    OUTPUTS = "outputs"


def method_for(task: str, *sides: Iterable[Answer]) -> Method:
    """The best evidence that all sides have. Probabilities that are all 0 or 1 say no more than the text does."""
    if task != "generate":
        return Method.OUTPUTS if task == "infer" else Method.SCORES
    unsure = (sum(is_unsure(position) for answer in side for position in answer.positions) for side in sides)
    return Method.PROBABILITIES if min(unsure) >= _FEWEST_UNSURE_POSITIONS else Method.TEXT


def distance(method: Method, pairs: Iterable[Pair]) -> float:
    if method is Method.PROBABILITIES:
        return fmean([each for one, other in pairs for each in variations(one.positions, other.positions)] or [0])
    if method is Method.TEXT:
        return fmean([not is_same_text(one.text, other.text) for one, other in pairs] or [0])
    gaps = [gap for one, other in pairs for gap in output_distances(one, other).values()] or [0.0]
    # A tensor model's outputs mean different things, so a change in any one of them counts in full.
    return max(gaps) if method is Method.OUTPUTS else fmean(gaps)


def aligned(one: Sequence[Position], other: Sequence[Position]) -> Iterator[tuple[Position, Position]]:
    """The positions up to the first differing token. After it, the two models continue different texts."""
    for mine, theirs in zip(one, other, strict=False):
        yield mine, theirs
        if mine.token != theirs.token:
            return


def averaged(first: Answer, repeats: Sequence[Answer]) -> Answer:
    """The first answer with its probabilities averaged over the repeats, which lowers noise but keeps drift."""
    samples = [[position.top] for position in first.positions]
    for again in repeats:
        for tops, (_, position) in zip(samples, aligned(first.positions, again.positions), strict=False):
            tops.append(position.top)
    positions = [
        Position(
            token=own.token, top={name: round(fmean(top[name] for top in tops if name in top), 4) for name in own.top}
        )
        for own, tops in zip(first.positions, samples, strict=True)
    ]
    return first.model_copy(update={"positions": positions})


def variations(one: Sequence[Position], other: Sequence[Position]) -> list[float]:
    """Positions at which both sides are sure of the same token are left out, or a confident model would hide drift."""
    return [
        total_variation(mine, theirs)
        for mine, theirs in aligned(one, other)
        if is_unsure(mine) or is_unsure(theirs) or mine.token != theirs.token
    ]


def total_variation(one: Position, other: Position) -> float:
    """The least total variation distance that the two lists of likeliest tokens allow.

    A token that one side does not list may lie just below its list, so a swap at the last rank costs almost nothing.
    """
    return max(_surplus(one.top, other.top), _surplus(other.top, one.top))


def _surplus(one: dict[str, float], other: dict[str, float]) -> float:
    unlisted = min([*other.values(), max(1 - sum(other.values()), 0.0)])
    return min(sum(max(value - other.get(token, unlisted), 0.0) for token, value in one.items()), 1.0)


def is_same_text(one: str, other: str) -> bool:
    """One side may have been allowed more tokens, and servers differ in whether they strip white space."""
    shorter, longer = sorted((one.strip(), other.strip()), key=len)
    return longer.startswith(shorter) and bool(shorter) == bool(longer)


def output_distances(one: Answer, other: Answer) -> dict[str, float]:
    """By the output's name. A lone output is compared whatever its name, which differs between protocols."""
    if len(one.outputs) == len(other.outputs) == 1:
        return {name: _output_distance(mine, *other.outputs.values()) for name, mine in one.outputs.items()}
    shared = [name for name in one.outputs if name in other.outputs]
    if not shared:
        return dict.fromkeys(one.outputs or other.outputs, 1.0)
    return {name: _output_distance(one.outputs[name], other.outputs[name]) for name in shared}


def _output_distance(one: Output, other: Output) -> float:
    if (one.size, hashed(one.labels), len(one.numbers)) != (other.size, hashed(other.labels), len(other.numbers)):
        return 1.0
    if one.numbers == other.numbers:
        return 0.0
    if one.size <= MOST_NUMBERS and all(number.is_integer() for number in (*one.numbers, *other.numbers)):
        # Whole numbers are classes or ids, and class 701 is no nearer to 702 than to 3.
        return fmean(mine != theirs for mine, theirs in zip(one.numbers, other.numbers, strict=True))
    return min(math.dist(one.numbers, other.numbers) / max(math.hypot(*one.numbers), math.hypot(*other.numbers)), 1.0)
