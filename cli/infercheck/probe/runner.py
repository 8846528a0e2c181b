"""Probes each target in turn, and settles the verdict."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Literal

from infercheck.errors import InputError
from infercheck.probe.check import Check
from infercheck.probe.config import Waiver
from infercheck.probe.settings import Settings, Target
from infercheck.probe.target import Say, TargetProbe
from infercheck.probe.waivers import apply_waivers
from infercheck.results.base import Notice, Verdict, worst
from infercheck.results.probe import ProbeResult, TargetResult


def probe(
    targets: Sequence[Target],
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
        if result.interrupted:
            result.targets[-1].verdict = "invalid"
            result.problems.append(Notice(code="interrupted", message="The probe was interrupted before its end."))
            break
    if all(isinstance(each.error, InputError) for each in probes) and probes[0].error:
        raise probes[0].error
    result.warnings += apply_waivers(waivers, result.targets, date.today())
    for each in result.targets:
        each.verdict = _verdict(each, fail_on)
    unmet = [] if any(each.error for each in probes) or result.interrupted else _unmet(probes, result, settings)
    result.problems += unmet
    result.verdict = "fail" if unmet else worst(each.verdict for each in result.targets)
    result.duration_s = round(time.monotonic() - started, 3)
    return result


def _verdict(target: TargetResult, fail_on: str) -> Verdict:
    failing = any(each.severity in ("error", fail_on) and not each.waived for each in target.findings)
    return "fail" if failing else target.verdict


def _unmet(probes: Sequence[TargetProbe], result: ProbeResult, settings: Settings) -> list[Notice]:
    """What the user asked for and no check could look at. It must not pass for lack of a finding."""
    notices = []
    met = [each.target.expectations[i] for each in probes for i in range(len(each.target.expectations)) if each.met(i)]
    for expectation in (expectation for each in probes for expectation in each.target.expectations):
        if expectation not in met and any(check.startswith("expect.") for check in settings.check_ids):
            wanted = f"the model {expectation.model!r}" if expectation.model else "a model"
            message = f"An expectation names {wanted} over {expectation.protocol}, which no target has."
            notices.append(
                Notice(code="expectation-unmet", message=message, remedy="Check `model`, `url` and --model.")
            )
    surfaces = [surface for target in result.targets for surface in target.surfaces]
    reported = {
        each.protocol
        for target in result.targets
        for each in target.findings
        if each.check == "health.missing-protocol"
    }
    for name in settings.required:
        if name not in reported and not any(each.protocol == name and each.state == "working" for each in surfaces):
            message = f"{name} is required, and was not seen to work."
            notices.append(
                Notice(code="protocol-unmet", message=message, remedy="A tensor model may need --input FILE.")
            )
    return list({notice.message: notice for notice in notices}.values())
