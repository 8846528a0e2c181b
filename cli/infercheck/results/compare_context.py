"""Withdraws the judgement on a change that is not the server's doing, or not what it seems."""

from collections.abc import Sequence

from infercheck.results.compare_changes import VANISHED
from infercheck.results.compare_lengths import OUTPUT_LENGTH, PROMPT_LENGTH
from infercheck.results.load import Change, Figures, LoadResult, StageResult
from infercheck.results.metrics import CAPACITY
from infercheck.results.outcomes import Outcome

REDEFINED = "measured differently"
UNRELIABLE = "unreliable in one run"

_FROM_TOKEN_COUNTS = ("tpot", "output_tokens_per_s", OUTPUT_LENGTH)
_FROM_ANSWER_LENGTH = ("e2e", "requests_per_s")
_ALWAYS_FAILURES = (
    Outcome.HTTP_ERROR,
    Outcome.STREAM_ERROR,
    Outcome.MALFORMED,
    Outcome.TIMEOUT,
    Outcome.CONNECTION,
    Outcome.UNFINISHED,
    Outcome.DROPPED,
)
"""Release 0.1 counted some requests of the other failure classes as successes."""


def put_in_context(changes: Sequence[Change], baseline: LoadResult, current: LoadResult) -> None:
    shortened = {(c.stage, c.part) for c in changes if c.metric == OUTPUT_LENGTH and c.judgement == "regression"}
    redefined = baseline.definitions != current.definitions
    for change in changes:
        if change.baseline_stage is None or change.judgement == "unchanged":
            continue
        family = change.metric.partition(".")[0]
        has_shorter_answers = (change.stage, change.part) in shortened
        before, after = _figures(change, baseline.stages[change.baseline_stage], current.stages[change.stage])
        older, newer = (before, after) if baseline.definitions < current.definitions else (after, before)
        if redefined and (_steps_differ(baseline, current) if family == CAPACITY else _differs(family, older, newer)):
            change.judgement, change.note = "unknown", REDEFINED
        elif family in before.unreliable or (family in after.unreliable and change.note != VANISHED):
            change.judgement, change.note = "unknown", UNRELIABLE
        elif family in _FROM_TOKEN_COUNTS and before.output_tokens_estimated != after.output_tokens_estimated:
            # One run counted tokens and the other events. The loss of the server's counts is a change of its own.
            if family != OUTPUT_LENGTH or before.output_tokens_estimated:
                change.judgement, change.note = "unknown", REDEFINED
        elif change.judgement == "improvement" and family in _FROM_ANSWER_LENGTH and has_shorter_answers:
            change.judgement, change.note = "unknown", "shorter answers"


def _figures(change: Change, before: StageResult, after: StageResult) -> tuple[Figures, Figures]:
    parts = zip(before.parts, after.parts, strict=False)
    return next((pair for pair in parts if pair[1].name == change.part), (before, after))


def _differs(family: str, older: Figures, newer: Figures) -> bool:
    """Whether a correction since release 0.1 may have moved this figure in these runs."""
    newly_failed = sum(count for outcome, count in newer.requests.failed.items() if outcome not in _ALWAYS_FAILURES)
    if family == "error_rate":
        return 2 * newly_failed > sum(newer.requests.failed.values())
    # Figures are over successes, and the older run counted more kinds of reply as such.
    if 20 * newly_failed > newer.requests.total:
        return True
    if family in (*_FROM_TOKEN_COUNTS, PROMPT_LENGTH) and _believed_false_counts(older):
        return True
    # The older run sized its prompts by the same false counts, so it sent a lighter load.
    if PROMPT_LENGTH in newer.unreliable:
        return True
    return family in newer.unreliable or (family == "tpot" and bool(newer.hidden_reasoning_tokens))


def _believed_false_counts(older: Figures) -> bool:
    too_many = (older.output_tokens_mean or 0) > 1.1 * (older.asked_output_tokens_mean or float("inf"))
    return too_many or (older.tokens_per_event or 1) < 0.9


def _steps_differ(baseline: LoadResult, current: LoadResult) -> bool:
    """Release 0.1 took the highest step that passed as the capacity, whatever became of the lower ones."""
    return any(
        stage.sweep == capacity.sweep and stage.verdict == "fail" and stage.load < (capacity.value or 0)
        for result in (baseline, current)
        for capacity in result.capacity
        for stage in result.stages
    )
