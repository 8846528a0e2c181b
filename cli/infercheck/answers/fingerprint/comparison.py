"""Decides whether two fingerprints differ by more than noise, and what moved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from infercheck.answers.fingerprint.distance import Method, Pair, distance, method_for
from infercheck.answers.fingerprint.prompts import is_long
from infercheck.results.fingerprint import Fingerprint


class Floors(NamedTuple):
    """The distances that count however quiet the endpoint is, and the most noise under which a pass means anything."""

    slight: float
    clear: float
    most_noise: float


FLOORS = {
    Method.PROBABILITIES: Floors(0.015, 0.05, 0.04),
    Method.TEXT: Floors(0.35, 0.65, 0.25),
    Method.SCORES: Floors(0.03, 0.1, 0.08),
    Method.OUTPUTS: Floors(0.01, 0.05, 0.04),
}
# Fingerprints are averages of two or three runs, so noise alone puts them about 0.7 of the noise apart.
_SLIGHT_OVER_NOISE = 1.25
_CLEAR_OVER_NOISE = 2.5
_OVER_TRUSTED_NOISE = 2.0
"""Quantization is noisy itself, so the target's own noise excuses less than the trusted side's does."""
_PLAIN_MARGIN = 1.5
"""A chat model's plain completions are asked only once."""
_LONG_PROMPT_MARGIN = 2.0
"""The long prompts give only a few positions, so their mean varies more, and only clear drift counts."""
_TRUNCATED_SHARE = 0.1
_TOKENS_OF_A_DATE = 2
_MOST_MOVED_BY_A_DATE = 0.25


class Degree(IntEnum):
    NONE = auto()
    TOO_NOISY = auto()
    SLIGHT = auto()
    CLEAR = auto()


class Moved(Enum):
    PROMPT = auto()
    """The token counts of the prompts, and the answers with them."""
    COUNTS_ONLY = auto()
    TEMPLATE_TEXT = auto()
    """Chat answers, while the counts and plain completions are as they were."""
    TEMPLATE_DATE = auto()
    ANSWERS = auto()
    LONG_PROMPTS = auto()


@dataclass(frozen=True)
class Comparison:
    target: Fingerprint
    trusted: Fingerprint
    method: Method
    degree: Degree
    moved: Moved
    names: tuple[str, ...]
    """The inputs that `distance` was measured on."""
    distance: float
    noise: float
    limit: float
    """The largest distance that would have raised nothing."""

    def pair(self, name: str) -> Pair:
        return self.target.answers[name], self.trusted.answers[name]

    @property
    def most_changed(self) -> str:
        return max(self.names, key=lambda name: distance(self.method, [self.pair(name)]))

    @property
    def token_counts(self) -> list[tuple[int, int]]:
        """The target's and the trusted side's count, for each input that both counted."""
        counts = ((mine.prompt_tokens, theirs.prompt_tokens) for mine, theirs in map(self.pair, self.names))
        return [(mine, theirs) for mine, theirs in counts if mine and theirs]


def is_clear_drift(found: float, noise: float) -> bool:
    """For a distance in log probabilities between single runs."""
    return found > max(FLOORS[Method.PROBABILITIES].clear, 3 * noise)


def shared_inputs(one: Fingerprint, other: Fingerprint, long: bool = False) -> tuple[str, ...]:
    return tuple(name for name in one.answers if name in other.answers and is_long(name) == long)


def compare_all(pairs: Sequence[tuple[Fingerprint, Fingerprint]], limit: float | None = None) -> Comparison:
    """The gravest comparison of one model's fingerprints. A chat model also has one of plain completions."""
    comparisons = [compare(*pair, limit, _PLAIN_MARGIN if index else 1.0) for index, pair in enumerate(pairs)]
    gravest = max(comparisons, key=lambda each: each.degree)
    weights_agree = any(
        not each.target.is_chat
        and each.method is Method.PROBABILITIES
        and each.degree is Degree.NONE
        and 4 * each.distance <= gravest.distance
        for each in comparisons
    )
    if not (weights_agree and gravest.target.is_chat and gravest.moved in (Moved.PROMPT, Moved.ANSWERS)):
        return gravest
    could_be_a_date = gravest.distance < _MOST_MOVED_BY_A_DATE and all(
        abs(mine - theirs) <= _TOKENS_OF_A_DATE for mine, theirs in gravest.token_counts
    )
    if could_be_a_date and gravest.target.day != gravest.trusted.day:
        return replace(gravest, moved=Moved.TEMPLATE_DATE, degree=min(gravest.degree, Degree.SLIGHT))
    is_clear_without_counts = gravest.moved is Moved.ANSWERS and gravest.degree is Degree.CLEAR
    return replace(gravest, moved=Moved.TEMPLATE_TEXT) if is_clear_without_counts else gravest


def compare(target: Fingerprint, trusted: Fingerprint, limit: float | None = None, margin: float = 1.0) -> Comparison:
    """`limit` is the user's own: a larger distance is clear drift, and a smaller one is none."""
    short = _by_distance(target, trusted, shared_inputs(target, trusted), limit, margin)
    counts = short.token_counts
    if target.task == "generate" and 2 * sum(mine != theirs for mine, theirs in counts) > len(counts):
        return _with_other_counts(short, limit)
    long_names = shared_inputs(target, trusted, long=True)
    if short.degree is Degree.CLEAR or not long_names:
        return short
    long = _by_distance(target, trusted, long_names, limit, _LONG_PROMPT_MARGIN)
    counts_agree = bool(counts) and all(mine == theirs for mine, theirs in counts)
    if counts_agree and any(abs(mine - theirs) > _TRUNCATED_SHARE * theirs for mine, theirs in long.token_counts):
        long = replace(long, degree=Degree.CLEAR)
    elif long.method is Method.TEXT:
        # One or two changed texts are no evidence.
        return short
    return replace(long, moved=Moved.LONG_PROMPTS) if long.degree is Degree.CLEAR else short


def _with_other_counts(short: Comparison, limit: float | None) -> Comparison:
    """Other counts with the same answers only show that the two servers count differently."""
    answers_moved = short.degree >= Degree.SLIGHT or (
        short.method is Method.TEXT and limit is None and short.distance > short.noise
    )
    if answers_moved:
        return replace(short, degree=Degree.CLEAR, moved=Moved.PROMPT)
    return replace(short, degree=Degree.SLIGHT, moved=Moved.COUNTS_ONLY)


def _by_distance(
    target: Fingerprint, trusted: Fingerprint, names: tuple[str, ...], limit: float | None, margin: float
) -> Comparison:
    method = method_for(target.task, target.answers.values(), trusted.answers.values())
    found = distance(method, [(target.answers[name], trusted.answers[name]) for name in names])
    noises = [(side.text_noise or 0.0) if method is Method.TEXT else side.noise for side in (target, trusted)]
    noise = math.hypot(*noises) / math.sqrt(2)
    floors = FLOORS[method] if limit is None else Floors(limit, limit, limit / _OVER_TRUSTED_NOISE)
    slight = margin * max(floors.slight, _SLIGHT_OVER_NOISE * noise, _OVER_TRUSTED_NOISE * noises[1])
    if found > margin * max(floors.clear, _CLEAR_OVER_NOISE * noise):
        degree = Degree.CLEAR
    elif max(noises) > floors.most_noise:
        degree = Degree.TOO_NOISY
    else:
        degree = Degree.SLIGHT if found > slight else Degree.NONE
    return Comparison(target, trusted, method, degree, Moved.ANSWERS, names, found, max(noises), slight)
