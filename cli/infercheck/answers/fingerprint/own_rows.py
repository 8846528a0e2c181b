"""Decides whether the answers to the user's own requests have changed by more than each side's repeats do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

from infercheck.answers.fingerprint.comparison import Comparison, Degree, Moved, compare
from infercheck.answers.fingerprint.distance import Method, Pair, averaged, distance, method_for, variations
from infercheck.results.fingerprint import Fingerprint, OwnFingerprint, OwnReply, OwnRow

REPEATS = 3
"""A trait that is a toss-up passes for steady on both sides, and different, in 3 rows of 100."""

_UNSTEADY_FOR_A_FLIP = 6
"""One change is excused for this many rows whose repeats disagree, which is five times what chance gives."""
_FAR, _SOMEWHAT = 3.0, 1.5
"""Ratios of length. The first counts in a few rows, and the second only if most rows move the same way."""
_LEAST_WORDS_APART = 6
_FEWEST_MOVED_ALIKE = 6
_ANOTHER_DISTRIBUTION = 0.5
_ENOUGH_POSITIONS = 12
_ENOUGH_TEXTS = 8
_FEW_POSITIONS_MARGIN = 2.0
_DOING = {"text": "text", "refusal": "a refusal", "call": "a tool call", "nothing": "nothing", "error": "an error"}


@dataclass(frozen=True)
class RowChange:
    row: OwnRow
    how: str
    """Completes "line 3 ..."."""
    is_decisive: bool = False
    """One such row is enough."""
    direction: int = 0
    """Of a change in length alone: -1 or 1."""


@dataclass(frozen=True)
class OwnComparison:
    degree: Degree
    rows: int
    changes: tuple[RowChange, ...]
    """The rows that changed, the most telling first. Empty if there is no drift."""
    overall: Comparison | None
    """The distance over all the rows that both sides answered."""


def compare_own(target: OwnFingerprint, trusted: OwnFingerprint, limit: float | None) -> OwnComparison | None:
    """None if the two have no request in common."""
    pairs = {key: (row, trusted.rows[key]) for key, row in target.rows.items() if key in trusted.rows}
    if not pairs:
        return None
    changes = [change for mine, theirs in pairs.values() if (change := _change(mine, theirs))]
    unsteady = sum(not (_is_steady(mine.replies) and _is_steady(theirs.replies)) for mine, theirs in pairs.values())
    degree = _degree_of(changes, len(pairs), math.ceil(unsteady / _UNSTEADY_FOR_A_FLIP))
    if degree < Degree.CLEAR and (moved := _moved_alike(list(pairs.values()))):
        degree, changes = Degree.CLEAR, moved
    changes = (
        sorted(changes, key=lambda each: (not each.is_decisive, bool(each.direction))) if degree > Degree.NONE else []
    )
    overall = _overall(target, trusted, pairs, limit)
    if overall and overall.degree >= Degree.SLIGHT:
        degree, named = max(degree, overall.degree), [each.row for each in changes]
        gaps = {key: distance(overall.method, [overall.pair(key)]) for key in overall.names}
        farthest = sorted(gaps, key=lambda key: -gaps[key])
        for key in [key for key in farthest if gaps[key] > overall.limit] or farthest[:1]:
            how = (
                "begins with other words"
                if overall.method is Method.TEXT
                else f"is {gaps[key]:.2g} away in {overall.method}"
            )
            changes += [RowChange(target.rows[key], how)] * (target.rows[key] not in named)
    return OwnComparison(degree, len(pairs), tuple(changes), overall)


def _degree_of(changes: Sequence[RowChange], rows: int, by_chance: int) -> Degree:
    one_way = _one_way(changes)
    others = sum(not change.direction for change in changes) - by_chance
    if (
        any(change.is_decisive for change in changes)
        or others >= min(2, rows)
        or one_way - by_chance >= max(2, rows / 10)
    ):
        return Degree.CLEAR
    return Degree.SLIGHT if others > 0 or one_way - by_chance >= min(2, rows) else Degree.NONE


def _moved_alike(pairs: Sequence[tuple[OwnRow, OwnRow]]) -> list[RowChange]:
    changes = [change for mine, theirs in pairs if (change := _length_change(mine, theirs, _SOMEWHAT))]
    return changes if _one_way(changes) >= max(_FEWEST_MOVED_ALIKE, len(pairs) / 2) else []


def _one_way(changes: Sequence[RowChange]) -> int:
    """Two greedy texts that part by chance may end at any length, but as often longer as shorter."""
    return abs(sum(change.direction for change in changes))


def _traits(reply: OwnReply) -> tuple[str | None, str, bool | None]:
    return reply.kind, reply.tools, reply.is_valid


def _is_steady(replies: Sequence[OwnReply]) -> bool:
    return len(set(map(_traits, replies))) == 1 and not any(
        _is_shorter([a], [b], _FAR) for a in replies for b in replies
    )


def _change(mine: OwnRow, theirs: OwnRow) -> RowChange | None:
    if min(len(mine.replies), len(theirs.replies)) < REPEATS:
        return None

    def flipped(trait: Callable[[OwnReply], object]) -> bool:
        now, then = ({trait(reply) for reply in row.replies} for row in (mine, theirs))
        return len(now) == len(then) == 1 and now != then and None not in now | then

    now, then = mine.replies[0], theirs.replies[0]
    if all(reply.kind == "error" for reply in mine.replies) and all(each.kind != "error" for each in theirs.replies):
        return RowChange(mine, f"gets the status {now.status} instead of an answer", is_decisive=True)
    if then.kind == "error":
        return None  # A request that has begun to work is no reason to stop an upgrade.
    if flipped(lambda reply: reply.kind):
        return RowChange(mine, f"gets {_DOING[str(now.kind)]} instead of {_DOING[str(then.kind)]}")
    if flipped(lambda reply: reply.tools or None):
        return RowChange(mine, "calls another tool")
    if flipped(lambda reply: reply.is_valid) and not now.is_valid:
        return RowChange(mine, f"no longer gets {'a valid call' if now.kind == 'call' else 'valid JSON'}")
    if min(_first_token_gaps(mine.replies, theirs.replies), default=0) > _ANOTHER_DISTRIBUTION:
        return RowChange(mine, "has quite other probabilities for its first token")
    return _length_change(mine, theirs, _FAR)


def _length_change(mine: OwnRow, theirs: OwnRow, ratio: float) -> RowChange | None:
    for word, direction, short, long in (("shorter", -1, mine, theirs), ("longer", 1, theirs, mine)):
        if _is_shorter(short.replies, long.replies, ratio):
            how = f"gets a {word} answer: {_length(mine.replies[0])} instead of {_length(theirs.replies[0])}"
            return RowChange(mine, how, direction=direction)
    return None


def _first_token_gaps(mine: Sequence[OwnReply], theirs: Sequence[OwnReply]) -> list[float]:
    firsts = [(one.answer.positions[:1], other.answer.positions[:1]) for one in mine for other in theirs]
    # A server that reports only the token that it sampled gives no distribution to compare.
    if not any(len(position.top) > 1 for reply in (*mine, *theirs) for position in reply.answer.positions):
        return []
    return [max(variations(one, other), default=0.0) for one, other in firsts]


def _is_shorter(short: Sequence[OwnReply], long: Sequence[OwnReply], ratio: float) -> bool:
    if not all(reply.has_ended and reply.kind in ("text", "refusal") for reply in short):
        return False
    most, least = max(reply.words for reply in short), min(reply.words for reply in long)
    return least >= max(ratio * most, most + _LEAST_WORDS_APART)


def _length(reply: OwnReply) -> str:
    return f"{'' if reply.has_ended else 'over '}{reply.words} {'word' if reply.words == 1 else 'words'}"


def _overall(
    target: OwnFingerprint, trusted: OwnFingerprint, pairs: dict[str, tuple[OwnRow, OwnRow]], limit: float | None
) -> Comparison | None:
    """The comparison that the fixed inputs get, on the rows that both sides answered."""
    keys = [key for key, rows in pairs.items() if all(reply.kind != "error" for row in rows for reply in row.replies)]
    mine, theirs = _as_fingerprint(target, keys), _as_fingerprint(trusted, keys)
    method = method_for(target.task, mine.answers.values(), theirs.answers.values())
    evidence = sum(len(variations(mine.answers[key].positions, theirs.answers[key].positions)) for key in keys)
    with_text = sum(bool(mine.answers[key].text and theirs.answers[key].text) for key in keys)
    if not keys or (method is Method.TEXT and 2 * with_text < max(len(keys), 2 * _ENOUGH_TEXTS)):
        return None
    is_thin = method is Method.PROBABILITIES and evidence < _ENOUGH_POSITIONS
    comparison = compare(mine, theirs, limit, _FEW_POSITIONS_MARGIN if is_thin else 1.0)
    # The fixed inputs report counts that differ.
    return None if comparison.moved is Moved.COUNTS_ONLY else comparison


def _as_fingerprint(own: OwnFingerprint, keys: Sequence[str]) -> Fingerprint:
    answers = {key: [reply.answer for reply in own.rows[key].replies] for key in keys}
    repeats: list[Pair] = [pair for each in answers.values() for pair in combinations(each, 2)]
    firsts = {key: averaged(first, rest) for key, (first, *rest) in answers.items()}
    if any(one.prompt_tokens != other.prompt_tokens for one, other in repeats):
        firsts = {key: answer.model_copy(update={"prompt_tokens": None}) for key, answer in firsts.items()}
    return Fingerprint(
        version=own.version,
        model=own.model,
        protocol=own.protocol,
        route=own.route,
        task=own.task,
        day=own.day,
        answers=firsts,
        noise=distance(method_for(own.task, firsts.values()), repeats),
        text_noise=distance(Method.TEXT, repeats),
    )
