"""Probes each target, and decides the verdict."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import Literal

from infercheck.errors import InputError
from infercheck.probe.check import Check
from infercheck.probe.config import Waiver
from infercheck.probe.settings import ProbeTarget, Settings
from infercheck.probe.target_probe import Say, TargetProbe
from infercheck.probe.waivers import apply_waivers
from infercheck.results.base import Notice, worst
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.probe import ProbeResult, TargetResult


def probe(
    targets: Sequence[ProbeTarget],
    settings: Settings,
    checks: Sequence[Check],
    waivers: Sequence[Waiver] = (),
    fail_on: Literal["error", "warning"] = "error",
    say: Say = lambda _: None,
) -> ProbeResult:
    started = time.monotonic()
    result = ProbeResult(verdict="pass", level=settings.level, fail_on=fail_on, targets=[])
    settings = replace(settings, check_ids=frozenset(check.id for check in checks))
    probes: list[TargetProbe] = []
    for target in targets:
        probes.append(TargetProbe(target, settings, checks, say))
        try:
            probes[-1].run()
        except KeyboardInterrupt:
            result.interrupted = True
            probes[-1].review()
        result.targets.append(probes[-1].result())
        result.problems += probes[-1].failed_checks.values()
        if result.interrupted:
            result.targets[-1].verdict = "invalid"
            result.problems.append(
                Notice(code=NoticeCode.INTERRUPTED, message="The probe was interrupted before its end.")
            )
            break
    if all(isinstance(each.error, InputError) for each in probes) and probes[0].error:
        raise probes[0].error
    result.warnings += apply_waivers(waivers, result.targets, date.today())
    for each in result.targets:
        if any(finding.fails(fail_on) for finding in each.findings):
            each.verdict = "fail"
    # What the user asked for, and no check could look at, must not pass for lack of a finding.
    is_whole = not result.interrupted and not any(each.error for each in probes)
    unmet = [*_unmet_expectations(probes, settings), *_unmet_protocols(result.targets, settings)] if is_whole else []
    result.problems += unmet
    result.verdict = "fail" if unmet else worst(each.verdict for each in result.targets)
    if result.verdict == "pass" and not any(route.checks for each in result.targets for route in each.surfaces):
        remedy = "Loosen --only, --skip or --protocol. The `auth` checks need a key, and `expect` needs --config."
        result.problems.append(
            Notice(code=NoticeCode.NOTHING_CHECKED, message="No selected check applies.", remedy=remedy)
        )
        result.verdict = "invalid"
    result.duration_s = round(time.monotonic() - started, 3)
    return result


def _unmet_expectations(probes: Sequence[TargetProbe], settings: Settings) -> Iterator[Notice]:
    if not any(check.startswith("expect.") for check in settings.check_ids):
        return
    met = [expectation for each in probes for expectation in each.target.expectations if each.can_try(expectation)]
    unmet = (expectation for each in probes for expectation in each.target.expectations if expectation not in met)
    for model, protocol in dict.fromkeys((expectation.model, expectation.protocol) for expectation in unmet):
        wanted = f"the model {model!r}" if model else "a model"
        message = f"An expectation names {wanted} over {protocol}, which no target has."
        yield Notice(code=NoticeCode.EXPECTATION_UNMET, message=message, remedy="Check `model`, `url` and --model.")


def _unmet_protocols(targets: Sequence[TargetResult], settings: Settings) -> Iterator[Notice]:
    working = {each.protocol for target in targets for each in target.surfaces if each.state == "working"}
    findings = (finding for target in targets for finding in target.findings)
    reported = {finding.protocol for finding in findings if finding.check == "health.missing-protocol"}
    for name in dict.fromkeys(settings.required):
        if name not in working and name not in reported:
            message = f"{name} is required, and was not seen to work."
            yield Notice(
                code=NoticeCode.PROTOCOL_UNMET, message=message, remedy="A tensor model may need --input FILE."
            )
