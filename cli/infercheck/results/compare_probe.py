"""Sorts a probe's findings into new, unchanged and fixed."""

from infercheck.results.base import Verdict, worst
from infercheck.results.probe import LEVELS, CheckRun, Finding, ProbeResult, Severity, TargetResult


def compare_probe(baseline: ProbeResult, current: ProbeResult) -> None:
    as_thorough = LEVELS.index(current.level) >= LEVELS.index(baseline.level) and not current.interrupted
    for target, before in zip(current.targets, counterparts(baseline, current), strict=True):
        _mark_findings(before, target, as_thorough)
        target.verdict = _verdict(target, current.fail_on)
    verdicts = [target.verdict for target in current.targets]
    if current.interrupted:
        verdicts.append("invalid")
    elif current.problems:
        verdicts.append(current.verdict)
    current.verdict, current.has_baseline = worst(verdicts), True


def counterparts(baseline: ProbeResult, current: ProbeResult) -> list[TargetResult | None]:
    """By URL; the targets left over on both sides, such as staging and production, pair up in order."""
    by_url = {target.url: target for target in baseline.targets}
    urls = {target.url for target in current.targets}
    left_over = (target for target in baseline.targets if target.url not in urls)
    return [by_url.get(target.url) or next(left_over, None) for target in current.targets]


def _mark_findings(before: TargetResult | None, target: TargetResult, as_thorough: bool) -> None:
    # The baseline's own drift was from a still earlier result, so it neither excuses new drift nor is fixed.
    known = {each.id: each for each in (before.findings if before else ()) if each.check != "drift.baseline"}
    for finding in target.findings:
        old = known.pop(finding.id, None)
        finding.baseline = "unchanged" if old and old.is_at_least(finding.severity) else "new"
    gone = [finding for finding in known.values() if before and _was_checked(finding, before, target, as_thorough)]
    target.fixed = [finding.model_copy(update={"baseline": None}) for finding in gone]
    target.notes = [note for note in target.notes if not note.startswith("Not checked again")]
    if unchecked := sorted({finding.check for finding in known.values() if finding not in gone}):
        target.notes.append(f"Not checked again, so not known to be fixed: {', '.join(unchecked)}.")


def _was_checked(finding: Finding, before: TargetResult, target: TargetResult, as_thorough: bool) -> bool:
    if runs := _runs(finding, target):
        return not any(run.status == "inconclusive" or run.partial for run in runs)
    if any(run.left_out for route in target.surfaces for run in route.checks):
        return False
    # A check of the target as a whole is listed under no route, in either run.
    surfaces = {(route.protocol, route.model) for route in target.surfaces}
    in_scope = finding.protocol is None or finding.model is None or (finding.protocol, finding.model) in surfaces
    return as_thorough and in_scope and target.problem is None and not _runs(finding, before)


def _runs(finding: Finding, target: TargetResult) -> list[CheckRun]:
    return [
        run
        for route in target.surfaces
        if finding.protocol in (None, route.protocol) and finding.model in (None, route.model)
        for run in route.checks
        if run.check == finding.check
    ]


def _verdict(target: TargetResult, fail_on: Severity) -> Verdict:
    if any(finding.fails(fail_on) for finding in target.findings):
        return "fail"
    return target.verdict if target.problem or target.verdict == "invalid" else "pass"
