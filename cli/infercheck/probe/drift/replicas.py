"""Repeats one request on fresh connections, to find replicas that compute different things."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from infercheck.answers.fingerprint.comparison import FLOORS
from infercheck.answers.fingerprint.distance import Method, Pair, distance
from infercheck.answers.fingerprint.groups import Split, find_split
from infercheck.probe.client.observation import Inconclusive, Observation
from infercheck.probe.client.session import FEWEST_SAMPLES
from infercheck.probe.drift.recording import Recording
from infercheck.probe.drift.replies import answer_of
from infercheck.results.fingerprint import Answer

_INPUTS_TRIED = 3
_FEWEST_FOR_A_MEAN = 5
_BEYOND_HARDWARE = 4
"""Two kinds of GPU are never this many times the limit apart, even on the inputs that differ most."""


@dataclass
class Repeats:
    name: str
    observations: list[Observation]
    answers: list[Answer]
    split: Split | None


@dataclass(frozen=True)
class Disagreement:
    first: Repeats
    split: Split
    gap: float
    """The mean distance between the two largest groups."""


def find_disagreement(recording: Recording, limit: float) -> Disagreement | None:
    """One input must split in two rounds, and then a second input too, since one near tie can flip by itself."""
    names = _most_telling_first(recording)
    first = _round(recording, names[0])
    if first.split is None:
        return None
    first = _round(recording, names[0], first)
    if first.split is None or not first.split.lasts():
        return None
    gaps = [first.split.gap, *_gaps_of_others(recording, names[1:_INPUTS_TRIED])]
    if len(gaps) < min(len(names), 2):
        return None
    gap = fmean(gaps)
    counts_differ = len({first.answers[group[0]].prompt_tokens for group in first.split.groups}) > 1
    if recording.method is not Method.TEXT and limit < gap < _BEYOND_HARDWARE * limit and not counts_differ:
        gap = _gap_over_all_inputs(recording, first.split)
    return Disagreement(first, first.split, gap)


def _gap_over_all_inputs(recording: Recording, seen: Split) -> float:
    """The inputs that differ most were tried first. --reference takes the mean of all, and the verdicts must agree."""
    one_in = math.ceil(sum(map(len, seen.groups)) / len(seen.groups[1]))
    samples, pairs = min(2 * one_in, FEWEST_SAMPLES), list[Pair]()
    for name in recording.short_names:
        if len(pairs) >= _FEWEST_FOR_A_MEAN and not recording.affords(samples):
            break
        first, *others = _round(recording, name, samples=samples).answers
        pairs.append(max(((first, each) for each in others), key=lambda pair: distance(recording.method, [pair])))
    return distance(recording.method, pairs)


def _gaps_of_others(recording: Recording, names: list[str]) -> Iterator[float]:
    for tried, name in enumerate(names):
        if tried and not recording.affords(FEWEST_SAMPLES):
            return
        if split := _round(recording, name).split:
            yield split.gap
            return


def _most_telling_first(recording: Recording) -> list[str]:
    """Those whose repeats have already differed, and then those whose first token the model is least sure of."""

    def order(name: str) -> tuple[float, float]:
        first = recording.answers[name]
        changes = [distance(recording.method, [(first, again)]) for again in recording.repeats.get(name, [])]
        change = max(changes, default=0.0)
        sureness = max(first.positions[0].top.values(), default=1.0) if first.positions else 1.0
        return -change if change > FLOORS[recording.method].slight else 0.0, sureness

    return sorted(recording.short_names, key=order)


def _round(recording: Recording, name: str, earlier: Repeats | None = None, samples: int = FEWEST_SAMPLES) -> Repeats:
    # In a row, so that they reach every replica under round robin.
    sent = [recording.send_again(name) for _ in range(samples)]
    observations = [each for each in sent if each.ran_the_model]
    if 2 * len(observations) < len(sent):
        failure = next(each for each in sent if not each.ran_the_model)
        raise Inconclusive(f"most repeats of one request failed ({failure.summary})")
    observations = [*(earlier.observations if earlier else ()), *observations]
    answers = [answer_of(each.reply) for each in observations]
    method = recording.method
    least_gap = 0.0 if method is Method.TEXT else FLOORS[method].slight
    return Repeats(name, observations, answers, find_split(method, answers, least_gap))
