"""Finds the model and the fingerprints on the trusted side that a probed model is compared with."""

from collections.abc import Collection, Sequence

from infercheck.answers.fingerprint import prompts
from infercheck.answers.fingerprint.comparison import Comparison, Moved, compare_all, shared_inputs
from infercheck.answers.fingerprint.distance import Method
from infercheck.results.fingerprint import Fingerprint
from infercheck.results.redaction import excerpt


class NotComparable(Exception):
    """Says why there can be no verdict on drift. It completes "There is no verdict on drift, because ..."."""


def counterpart(name: str, own: Collection[str], theirs: Collection[str], other: str, chosen: str | None = None) -> str:
    """The model of the same name, or else the only one on each side. `own` are the probed models of the same task."""
    wanted = chosen or name
    if same := next((each for each in theirs if each.removesuffix(":latest") == wanted.removesuffix(":latest")), None):
        return same
    if not chosen and len(own) == len(theirs) == 1:
        return next(iter(theirs))
    names = ", ".join(excerpt(each, 80) for each in list(theirs)[:6])
    if not theirs:
        raise NotComparable(f"{other} has no model of the same kind as {name!r}")
    raise NotComparable(f"{other} has no model named {wanted!r} (it has {names})")


def saved_counterparts(
    mine: Fingerprint, own: Collection[str], saved: Sequence[Fingerprint], other: str, chosen: str | None = None
) -> list[Fingerprint]:
    require_current(saved, other)
    same_task = [each for each in saved if each.task == mine.task]
    model = counterpart(mine.model, own, dict.fromkeys(each.model for each in same_task), other, chosen)
    return [each for each in same_task if each.model == model]


def require_current(saved: Sequence[Fingerprint], other: str) -> None:
    if not saved:
        raise NotComparable(
            f"{other} holds no fingerprint; it comes from an older release, a gentle probe or one that left out `drift`"
        )
    if versions := {each.version for each in saved} - {prompts.VERSION}:
        raise NotComparable(
            f"{other} was recorded with version {min(versions)} of the fingerprint's prompts, and this release uses "
            f"version {prompts.VERSION}"
        )


def compare_model(
    mine: Sequence[Fingerprint], theirs: Sequence[Fingerprint], other: str, limit: float | None
) -> Comparison:
    pairs = []
    for target in mine:
        fitting = [each for each in theirs if each.is_chat == target.is_chat and shared_inputs(target, each)]
        if trusted := min(fitting, key=lambda each: each.protocol != target.protocol, default=None):
            if trusted.input_hash != target.input_hash:
                raise NotComparable(f"{other} was given another input; use the same --input file for both")
            if trusted.task != "infer" or _forms_agree(target, trusted):
                pairs.append((target, trusted))
    if not pairs:
        raise NotComparable(f"{other} has a fingerprint over {theirs[0].protocol}, and not over {mine[0].protocol}")
    comparison = compare_all(pairs, limit)
    if comparison.method is Method.TEXT and comparison.moved is Moved.ANSWERS:
        for side, name in ((comparison.target, "the model"), (comparison.trusted, other)):
            if 2 * sum(not answer.text.strip() for answer in side.answers.values()) > len(side.answers):
                raise NotComparable(f"{name} gave no text in its first tokens, as happens when reasoning is hidden")
    return comparison


def _forms_agree(one: Fingerprint, other: Fingerprint) -> bool:
    """Tensors are the same over HTTP and gRPC, but each JSON protocol wraps a prediction in its own way."""
    return one.protocol == other.protocol or all(each.protocol.startswith("kserve-v2") for each in (one, other))
