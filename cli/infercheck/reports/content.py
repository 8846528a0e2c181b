"""The canaries and sampled replies of a load run, in words for every report."""

from collections.abc import Sequence
from dataclasses import dataclass

from infercheck.results.content import CanaryResult, ReplySample
from infercheck.results.load import StageResult

_ORDER = ("canary", "failed", "good")


@dataclass(frozen=True)
class ShownReply:
    is_good: bool
    title: str
    fields: list[tuple[str, str]]


def canary_summary(stage: StageResult) -> str:
    canaries = stage.canaries
    if canaries is None:
        return ""
    if not canaries.sent:
        return "none sent before the stage ended, so its content went unchecked"
    if not canaries.answered:
        return f"none of {canaries.sent:,} got an answer, so the stage's content went unchecked"
    text = f"{canaries.answered - canaries.wrong:,} of {canaries.answered:,} right"
    if unanswered := canaries.sent - canaries.answered:
        text += f", and {unanswered:,} more got no answer"
    return text + (", which fails the stage" if canaries.broken else "") + _distances(canaries)


def _distances(canaries: CanaryResult) -> str:
    if canaries.distance is None or canaries.distance_alone is None:
        return ""
    return f" (distance in log probabilities {canaries.distance:.4f}, alone {canaries.distance_alone:.4f})"


def sweep_canary_summary(steps: Sequence[StageResult]) -> str:
    """Names only the steps in which a canary was answered wrongly."""
    missed = [(step.name, step.canaries) for step in steps if step.canaries and step.canaries.wrong]
    return "; ".join(f"{name}: {each.wrong:,} of {each.answered:,} wrong" for name, each in missed)


def all_replies(stage: StageResult) -> list[ShownReply]:
    return [_shown(sample, None) for sample in sorted(stage.replies, key=lambda sample: _ORDER.index(sample.kind))]


def bad_replies(stages: Sequence[StageResult], most: int = 3) -> list[ShownReply]:
    """One example of each way in which content was wrong, for the short reports. A bare error needs no example."""
    examples: dict[tuple[str, str], ShownReply] = {}
    for stage in sorted(stages, key=lambda stage: not (stage.canaries and stage.canaries.broken)):
        for sample in stage.replies:
            if sample.kind == "canary" or sample.outcome in ("invalid_output", "unexpected"):
                key = (sample.kind, "" if sample.kind == "canary" else sample.outcome)
                examples.setdefault(key, _shown(sample, stage.name if len(stages) > 1 else None))
    return list(examples.values())[:most]


def _shown(sample: ReplySample, stage_name: str | None) -> ShownReply:
    subject = "A canary" if sample.kind == "canary" else f"Request {sample.number}"
    if place := ", ".join(filter(None, (stage_name, sample.part))):
        subject += f" ({place})"
    verdict = sample.message if sample.kind == "canary" else ": ".join(filter(None, (sample.outcome, sample.message)))
    reply = sample.reply if sample.reply.strip() else "(only white space)" if sample.reply else "(no text)"
    fields = [("Prompt", sample.prompt), ("Reply", reply)]
    if sample.expected:
        fields.append(("Alone" if sample.kind == "canary" else "Expected", sample.expected))
    return ShownReply(sample.kind == "good", f"{subject}: {verdict}", fields)
