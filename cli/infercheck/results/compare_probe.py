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
    """Pairs by name, then by the name without its namespace, then by URL.

    Unnamed targets that are left over on both sides, such as staging and production, pair up in order. A new service
    must not inherit the findings of one that was removed, so two different names never pair.
    """
    paired: dict[int, TargetResult] = {}
    left_over = list(baseline.targets)
    for is_same in (_same_name, _same_service, _same_url, _both_unnamed):
        for position, target in enumerate(current.targets):
            matches = (each for each in left_over if is_same(each, target))
            if position not in paired and (match := next(matches, None)):
                paired[position] = match
                left_over = [each for each in left_over if each is not match]
    return [paired.get(position) for position in range(len(current.targets))]


def _same_name(before: TargetResult, after: TargetResult) -> bool:
    return before.name is not None and before.name == after.name


def _same_service(before: TargetResult, after: TargetResult) -> bool:
    return bool(before.name and after.name and before.name.rpartition("/")[2] == after.name.rpartition("/")[2])


def _same_url(before: TargetResult, after: TargetResult) -> bool:
    return before.url == after.url and not (before.name and after.name)


def _both_unnamed(before: TargetResult, after: TargetResult) -> bool:
    return not (before.name or after.name)


def _mark_findings(before: TargetResult | None, target: TargetResult, as_thorough: bool) -> None:
    # The baseline's own drift was from a still earlier result, so it neither excuses new drift nor is fixed.
    known = {each.id: each for each in (before.findings if before else ()) if each.check != "drift.baseline"}
    for finding in target.findings:
        old = known.pop(finding.id, None)
        finding.baseline = "unchanged" if old and _is_no_worse(finding, old) else "new"
    gone = [finding for finding in known.values() if before and _was_checked(finding, before, target, as_thorough)]
    target.fixed = [finding.model_copy(update={"baseline": None}) for finding in gone]
    target.notes = [note for note in target.notes if not note.startswith("Not checked again")]
    if unchecked := sorted({finding.check for finding in known.values() if finding not in gone}):
        target.notes.append(f"Not checked again, so not known to be fixed: {', '.join(unchecked)}.")


def _is_no_worse(finding: Finding, old: Finding) -> bool:
    needs_more = bool(old.needs) and not set(finding.needs) <= set(old.needs)
    return old.is_at_least(finding.severity) and not needs_more


def _was_checked(finding: Finding, before: TargetResult, target: TargetResult, as_thorough: bool) -> bool:
    if finding.rows and not set(before.own_requests) <= set(target.own_requests):
        return False
    if runs := _runs(finding, target):
        return not any((run.status == "inconclusive" and not run.refused) or run.partial for run in runs)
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
