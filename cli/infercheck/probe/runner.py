"""Probes each target, and decides the verdict."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import date
from itertools import count, product
from typing import Literal

from infercheck.errors import InputError
from infercheck.probe.asked_for import left_unchecked, never_applied
from infercheck.probe.baseline_drift import add_drift_from_baseline
from infercheck.probe.check import Check
from infercheck.probe.config import Waiver
from infercheck.probe.fleet import Fleet
from infercheck.probe.settings import ProbeTarget, Settings
from infercheck.probe.target_probe import TargetProbe
from infercheck.probe.waivers import apply_waivers
from infercheck.results.base import Notice, worst
from infercheck.results.events import Listener, ignore
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.probe import ProbeResult, TargetResult
from infercheck.threads import repeated

_SAVE_INTERVAL_S = 2.0
_MOST_RESERVED_S = 3.0
"""A part of --budget is kept for starting up and for writing the reports."""


def probe(
    targets: Sequence[ProbeTarget],
    settings: Settings,
    checks: Sequence[Check],
    waivers: Sequence[Waiver] = (),
    fail_on: Literal["error", "warning"] = "error",
    emit: Listener = ignore,
    save_partial: Callable[[ProbeResult], None] | None = None,
) -> ProbeResult:
    """`save_partial` is given the result so far every few seconds, so that a killed probe leaves something behind."""
    started = time.monotonic()
    blank = ProbeResult(verdict="pass", level=settings.level, fail_on=fail_on, targets=[])
    blank.clients = list(settings.clients)
    settings = replace(settings, check_ids=frozenset(check.id for check in checks))
    budget_s = settings.budget_s and settings.budget_s - min(_MOST_RESERVED_S, settings.budget_s / 5)

    targets_left = count(len(targets), -1)

    def new_probe(target: ProbeTarget, share_s: float | None) -> TargetProbe:
        return TargetProbe(target, settings, checks, emit, share_s, next(targets_left))

    fleet = Fleet(targets, new_probe, settings.targets_at_once, budget_s)

    def result_so_far(interrupted: bool) -> ProbeResult:
        begun = fleet.so_far()
        result = blank.model_copy(deep=True)
        result.targets = [target for _, target in begun]
        result.interrupted, result.duration_s = interrupted, round(time.monotonic() - started, 3)
        return _with_verdict(result, [each for each, _ in begun], settings, waivers)

    with repeated(lambda: save_partial(result_so_far(True)), _SAVE_INTERVAL_S) if save_partial else nullcontext():
        fleet.run()
    errors = [each.error for each, _ in fleet.so_far()]
    if errors and errors[0] and all(isinstance(error, InputError) for error in errors):
        raise errors[0]
    return result_so_far(fleet.interrupted)


def _with_verdict(
    result: ProbeResult, probes: Sequence[TargetProbe], settings: Settings, waivers: Sequence[Waiver]
) -> ProbeResult:
    result.problems += [notice for each in probes for notice in list(each.failed_checks.values())]
    if result.interrupted:
        result.problems.append(Notice(code=NoticeCode.INTERRUPTED, message="The probe was interrupted before its end."))
    if settings.baseline and "drift.baseline" in settings.check_ids and not result.interrupted:
        add_drift_from_baseline(settings.baseline, result, settings.drift_limit)
    result.warnings += apply_waivers(waivers, result.targets, date.today())
    for each in result.targets:
        if any(finding.fails(result.fail_on) for finding in each.findings):
            each.verdict = "fail"
    for probed, each in zip(probes, result.targets, strict=True):
        if not result.interrupted and (unchecked := left_unchecked(probed, each, settings)):
            result.problems += unchecked
            each.verdict = worst((each.verdict, "invalid"))
    # What the user asked for, and no check could look at, must not pass for lack of a finding.
    is_whole = not result.interrupted and not any(each.error for each in probes)
    unmet = (
        [*_unmet_expectations(probes, settings), *_unmet_protocols(probes, result.targets, settings)]
        if is_whole
        else []
    )
    result.problems += unmet
    if not result.interrupted:
        result.problems += _unmet_clients(result.targets, settings)
    result.verdict = "fail" if unmet else worst(each.verdict for each in result.targets)
    if result.verdict == "pass" and result.interrupted:
        result.verdict = "invalid"
    if result.verdict == "pass" and (inapplicable := list(never_applied(result.targets, settings))):
        result.problems += inapplicable
        result.verdict = "invalid"
    return result


def _unmet_clients(targets: Sequence[TargetResult], settings: Settings) -> Iterator[Notice]:
    for target, name in product(targets, settings.clients):
        rows = [row for row in target.clients if row.name == name]
        if rows and all(row.verdict == "not-offered" for row in rows):
            # That the client's routes are missing is an answer, and no obstacle to the probe.
            target.verdict, target.problem = "fail", None
            message = f"{name} cannot use {target.url}: {rows[0].reason}."
            remedy = "Check the URL's path and the model's name, or put a gateway in front that translates."
            yield Notice(code=NoticeCode.PROTOCOL_UNMET, message=message, remedy=remedy)


def _unmet_expectations(probes: Sequence[TargetProbe], settings: Settings) -> Iterator[Notice]:
    if not any(check.startswith("expect.") for check in settings.check_ids):
        return
    met = [expectation for each in probes for expectation in each.target.expectations if each.can_try(expectation)]
    unmet = (expectation for each in probes for expectation in each.target.expectations if expectation not in met)
    for model, protocol in dict.fromkeys((expectation.model, expectation.protocol) for expectation in unmet):
        wanted = f"the model {model!r}" if model else "a model"
        message = f"An expectation names {wanted} over {protocol}, which no target has."
        yield Notice(code=NoticeCode.EXPECTATION_UNMET, message=message, remedy="Check `model`, `url` and --model.")


def _unmet_protocols(
    probes: Sequence[TargetProbe], targets: Sequence[TargetResult], settings: Settings
) -> Iterator[Notice]:
    working = {each.protocol for target in targets for each in target.surfaces if each.state == "working"}
    findings = (finding for target in targets for finding in target.findings)
    reported = {finding.protocol for finding in findings if finding.check == "health.missing-protocol"}
    reported |= {route.protocol.name for each in probes for route in each.routes if route.is_rate_limited}
    for name in dict.fromkeys(settings.required):
        if name not in working and name not in reported:
            message = f"{name} is required, and was not seen to work."
            yield Notice(
                code=NoticeCode.PROTOCOL_UNMET, message=message, remedy="A tensor model may need --input FILE."
            )
