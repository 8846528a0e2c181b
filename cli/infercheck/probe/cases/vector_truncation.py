"""Finds out from vectors or scores, without token counts, whether a model read all of a long text."""

import math
from dataclasses import replace
from typing import NamedTuple

from infercheck.probe.client.observation import Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.protocol import Task

_SHORTEST = 16
_LONGEST = 32_768
# The same tokens give the same result to within rounding, and a quarter of the text changed gives far more than this.
_EQUAL = 1e-5
# Each is one token, and no longer than the word that the context limit was measured with.
_BODY, _VARIANTS = " hello", (" ocean", " money")


class Cut(NamedTuple):
    observation: Observation
    words_sent: int
    words_read: int
    """An upper bound."""
    side: str


def find_cut(route: ModelRoute, words: int) -> Cut | None:
    """Sends texts that differ only at one end. If they get the same result, the model never saw that end."""
    words = min(words, _LONGEST)
    for side in ("end", "start"):
        observation = _same_result(route, words - words // 4, words // 4, side)
        # A model that gives every text the same result has another fault.
        if observation and not _same_result(route, _SHORTEST // 2, _SHORTEST // 2, side):
            return Cut(observation, words, _words_read(route, words - words // 4, side), side)
    return None


def _words_read(route: ModelRoute, too_many: int, side: str) -> int:
    read = _SHORTEST // 2
    while too_many > read + max(read // 16, 1):
        middle = max(round(math.sqrt(read * too_many)), read + 1)
        if _same_result(route, middle, max(middle // 8, 4), side):
            too_many = middle
        else:
            read = middle
    return too_many


def _same_result(route: ModelRoute, shared: int, differing: int, side: str) -> Observation | None:
    if not route.spend_prompt_budget(len(_VARIANTS) * (shared + differing)):
        return None
    results = []
    for word in _VARIANTS:
        text = (_BODY * shared + word * differing if side == "end" else word * differing + _BODY * shared).strip()
        spec = route.small()
        spec = replace(spec, texts=(text,)) if route.protocol.task is Task.RANK else replace(spec, prompt=text)
        case = f"two texts of {shared + differing:,} words that differ at the {side}"
        observation = route.call(replace(route.attempt(case, spec, Purpose.OWN), repeatable=False))
        reply = observation.reply
        if not reply.ok:
            return None
        results.append(reply.vectors[0] if reply.vectors else [score for _, score in reply.scores])
    first, second = results
    is_equal = len(first) == len(second) and math.dist(first, second) < _EQUAL * math.hypot(*first)
    return observation if is_equal else None
