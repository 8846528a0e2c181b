"""Finds the regressions of a load run: changes beyond both the noise and a minimum effect."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from infercheck.errors import InputError
from infercheck.results.base import Notice
from infercheck.results.compare_changes import (
    TOO_FEW_SAMPLES,
    VANISHED,
    Pair,
    capacity_change,
    changes_of,
    may_hide_regression,
)
from infercheck.results.compare_lengths import OUTPUT_LENGTH, PROMPT_LENGTH, template_changes
from infercheck.results.load import Change, Comparison, Figures, LoadResult, StageResult
from infercheck.results.load_verdict import compared_verdict
from infercheck.results.metrics import CAPACITY
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.outcomes import Outcome

_MOST_NAMED = 5
_OUR_CODES = (NoticeCode.REGRESSION, NoticeCode.NOT_COMPARED)
_NOT_ABOUT_SPEED = ("error_rate", OUTPUT_LENGTH, PROMPT_LENGTH)
_ABSENT = object()


def compare_load(baseline: LoadResult, current: LoadResult, min_effect: float) -> None:
    require_same_workload(baseline.workload, current.workload)
    alone = current.comparison.verdict_alone if current.comparison else current.verdict
    current.problems = [notice for notice in current.problems if notice.code not in _OUR_CODES]
    current.warnings = [
        notice for notice in current.warnings if notice.code not in (*_OUR_CODES, NoticeCode.TEMPLATE_CHANGED)
    ]
    pairs, left_out = _pair_stages(baseline, current)
    changes = changes_of(pairs)
    for before in baseline.capacity:
        changes += [
            capacity_change(baseline, before, current, now) for now in current.capacity if now.sweep == before.sweep
        ]
    for change in changes:
        if change.noise is not None and change.relative is not None and abs(change.relative) <= min_effect:
            change.judgement, change.note = "unchanged", None
    put_in_context(changes, baseline, current)
    for change, warning in template_changes(baseline, current, min_effect):
        changes.append(change)
        current.warnings.append(warning)
    current.comparison = Comparison(
        min_effect=min_effect, verdict_alone=alone, changes=changes, baseline_stages=baseline.stages
    )
    if lost := _lost_answers(baseline, current):
        current.problems.append(lost)
    if regressions := [change for change in changes if change.judgement == "regression"]:
        current.problems.append(_regression(regressions, current))
    elif unsure := [change for change in changes if may_hide_regression(change)]:
        message = f"There are too few samples to tell whether these changes are chance: {_listed(unsure, current)}."
        remedy = "Give the stage several times as many requests, and record a new baseline with it."
        current.problems.append(Notice(code=NoticeCode.NOT_COMPARED, message=message, remedy=remedy))
    elif left_out or not any(map(_compares_speed, changes)):
        reason = "; ".join(left_out) or "no stage has enough successful requests in both runs"
        if not (baseline.stages and current.stages):
            reason = f"{'the baseline' if current.stages else 'this run'} measured no stage"
        remedy = "Both runs must be complete and valid, with at least 4 successful requests in a stage."
        current.problems.append(Notice(code=NoticeCode.NOT_COMPARED, message=f"Not compared: {reason}.", remedy=remedy))
    current.verdict = compared_verdict(alone, (each for each in current.problems if each.code in _OUR_CODES))


def _lost_answers(baseline: LoadResult, current: LoadResult) -> Notice | None:
    had_canaries = len(baseline.targets) == 1 and any(stage.canaries for stage in baseline.stages)
    for before, now in zip(baseline.targets, current.targets, strict=False):
        if (before.answers_canaries or had_canaries) and now.answers_canaries is False:
            message = f"{now.model} answered the canaries' easy questions in the baseline, and no longer does."
            return Notice(
                code=NoticeCode.REGRESSION, message=message, remedy="Run `infercheck probe` to find the cause."
            )
    return None


def _compares_speed(change: Change) -> bool:
    return change.metric not in _NOT_ABOUT_SPEED and (change.judgement != "unknown" or change.note == TOO_FEW_SAMPLES)


def require_same_workload(baseline: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    # A run that could not begin has no workload. What it lacks is stages, and the comparison says so.
    if not (baseline and current):
        return
    # Through JSON, as the baseline came: there a tuple is a list.
    differences = list(_differences("", *json.loads(json.dumps([baseline, current], default=str))))
    if differences:
        more = len(differences) - _MOST_NAMED
        listed = "; ".join(differences[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")
        raise InputError(
            f"the baseline ran a different workload: {listed}", "Record a new baseline with this scenario."
        )


def _differences(path: str, before: object, after: object) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _differences(f"{path}.{key}".lstrip("."), before.get(key, _ABSENT), after.get(key, _ABSENT))
    elif isinstance(before, list) and isinstance(after, list):
        if len(before) != len(after):
            yield f"the number of {path} was {len(before)}, and is {len(after)}"
        else:
            for position, pair in enumerate(zip(before, after, strict=True)):
                yield from _differences(f"{path}[{position}]", *pair)
    elif before != after and not (before in (None, _ABSENT) and after in (None, _ABSENT)):
        yield f"{path} was {_shown(before)}, and is {_shown(after)}"


def _shown(value: object) -> str:
    return "not set" if value in (None, _ABSENT) else json.dumps(value)[:80]


def _pair_stages(baseline: LoadResult, current: LoadResult) -> tuple[list[Pair], list[str]]:
    """Plain stages go by their order. Two searches take different steps, so steps go by their load."""
    earlier = dict(zip(_keys(baseline.stages), range(len(baseline.stages)), strict=True))
    pairs, left_out = [], []
    for position, (key, stage) in enumerate(zip(_keys(current.stages), current.stages, strict=True)):
        before = baseline.stages[earlier[key]] if key in earlier else None
        if before is None or not (_sound(before) and _sound(stage)):
            if stage.sweep is None:
                run = "this run" if before and _sound(before) else "the baseline"
                left_out.append(f"{stage.name} is missing, incomplete or invalid in {run}")
        # Above capacity, latency follows the length of a queue that never settles.
        elif stage.sweep is None or not (before.queue_growth_ms_per_s or stage.superseded):
            pairs.append(Pair(earlier[key], position, before, stage))
    return pairs, left_out


def _keys(stages: list[StageResult]) -> Iterator[tuple[int | None, float]]:
    plain = 0
    for stage in stages:
        plain += stage.sweep is None
        yield stage.sweep, plain if stage.sweep is None else stage.load


def _sound(stage: StageResult) -> bool:
    return stage.generator.kept_up and not stage.stopped_early and "client" not in stage.requests.failed


def _regression(regressions: list[Change], current: LoadResult) -> Notice:
    message = f"Worse than the baseline: {_listed(regressions, current)}."
    remedy = "If the change is intended, keep this result as the new baseline."
    return Notice(code=NoticeCode.REGRESSION, message=message, remedy=remedy)


def _listed(changes: list[Change], current: LoadResult) -> str:
    def describe(change: Change) -> str:
        stage = current.stages[change.stage]
        where = f" at {stage.name}"
        if change.metric == "capacity":
            workload = next((each.workload for each in current.capacity if each.sweep == stage.sweep), None)
            where = f" at {workload}" if workload else ""
        part = f" for {change.part}" if change.part else ""
        if change.note == VANISHED:
            return f"{change.metric}{part} is {VANISHED}{where}"
        if change.unit != "share" and change.relative is None:
            return f"{change.metric}{part} {change.baseline or 0:g} to {change.current or 0:g}{where}"
        if change.unit == "share":
            return f"{change.metric}{part} {change.baseline or 0:.1%} to {change.current or 0:.1%}{where}"
        return f"{change.metric}{part} {change.relative:+.0%}{where}"

    more = len(changes) - _MOST_NAMED
    return ", ".join(map(describe, changes[:_MOST_NAMED])) + (f", and {more} more" if more > 0 else "")


REDEFINED = "measured differently"
UNRELIABLE = "unreliable in one run"

_FROM_TOKEN_COUNTS = ("tpot", "output_tokens_per_s", OUTPUT_LENGTH)
_FROM_ANSWER_LENGTH = ("e2e", "requests_per_s")
_STRICTER_SINCE_2 = (Outcome.EMPTY, Outcome.TRUNCATED, Outcome.SERVER_ENDED, Outcome.INVALID_OUTPUT, Outcome.UNEXPECTED)

_REVISIONS: dict[int, dict[str, Callable[[StageResult], bool]]] = {
    2: {
        "requests_per_s": lambda stage: stage.rate_basis == "window",
        "output_tokens_per_s": lambda stage: stage.rate_basis == "window",
        "error_rate": lambda stage: (
            2 * sum(stage.requests.failed.get(each, 0) for each in _STRICTER_SINCE_2)
            > sum(stage.requests.failed.values())
        ),
        "tpot": lambda stage: bool(stage.hidden_reasoning_tokens),
        CAPACITY: lambda stage: True,
    },
    3: dict.fromkeys(
        ("requests_per_s", "output_tokens_per_s"),
        lambda stage: stage.rate_basis == "window" and (stage.e2e_ms.p50 or 0) / 1000 > (stage.duration_s or 0) / 2,
    ),
}
"""For each value of `DEFINITIONS`, the figures that it changed, and in which stages of the newer run."""


def put_in_context(changes: Sequence[Change], baseline: LoadResult, current: LoadResult) -> None:
    shortened = {(c.stage, c.part) for c in changes if c.metric == OUTPUT_LENGTH and c.judgement == "regression"}
    oldest, newest = sorted((baseline.definitions, current.definitions))
    revisions = [changed for number, changed in _REVISIONS.items() if oldest < number <= newest]
    for change in changes:
        if change.baseline_stage is None or change.judgement == "unchanged":
            continue
        family = change.metric.partition(".")[0]
        has_shorter_answers = (change.stage, change.part) in shortened
        before, after = _figures(change, baseline.stages[change.baseline_stage], current.stages[change.stage])
        newer = (
            current.stages[change.stage] if current.definitions == newest else baseline.stages[change.baseline_stage]
        )
        if any(family in changed and changed[family](newer) for changed in revisions):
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
