"""Adds drift from a baseline to a finished result. It sends nothing, so `compare` finds the same as `--baseline`."""

import json
from collections.abc import Iterator

from infercheck.answers.fingerprint import prompts
from infercheck.answers.fingerprint.comparison import Comparison, Degree
from infercheck.answers.fingerprint.own_rows import OwnComparison, compare_own
from infercheck.probe.check import Diagnosis
from infercheck.probe.checks.drift import from_baseline
from infercheck.probe.drift.matching import NotComparable, compare_model, require_current, saved_counterparts
from infercheck.probe.drift.own_requests import NEEDS, describe_own, not_in_common, own_of
from infercheck.probe.drift.wording import describe, no_drift
from infercheck.results.base import Notice
from infercheck.results.compare_probe import counterparts
from infercheck.results.fingerprint import Fingerprint, OwnFingerprint
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.probe import CheckRun, CheckStatus, Finding, ProbeResult, TargetResult, finding_id
from infercheck.results.redaction import excerpt

_OTHER = "the baseline"


def add_drift_from_baseline(baseline: ProbeResult, current: ProbeResult, limit: float | None = None) -> None:
    """Replaces what an earlier comparison left in `current`, but keeps its waivers."""
    current.warnings = [each for each in current.warnings if each.code != NoticeCode.NO_DRIFT_VERDICT]
    for target, before in zip(current.targets, counterparts(baseline, current), strict=True):
        waived = {each.id: each.waived for each in target.findings if each.check == from_baseline.id}
        target.findings = [each for each in target.findings if each.check != from_baseline.id]
        for route in target.surfaces:
            route.checks = [run for run in route.checks if run.check != from_baseline.id]
        saved = before.fingerprints if before else []
        for outcome in _compare_target(target, saved, before.own_fingerprints if before else [], limit):
            if isinstance(outcome, Finding):
                target.findings.append(outcome.model_copy(update={"waived": waived.get(outcome.id)}))
            elif (notice := _no_verdict(outcome)) not in current.warnings:
                current.warnings.append(notice)


def _no_verdict(reason: NotComparable) -> Notice:
    remedy = "Record both results with a standard probe of this release, on the same models."
    return Notice(
        code=NoticeCode.NO_DRIFT_VERDICT, message=f"There is no verdict on drift, because {reason}.", remedy=remedy
    )


def _compare_target(
    target: TargetResult, saved: list[Fingerprint], saved_own: list[OwnFingerprint], limit: float | None
) -> Iterator[Finding | NotComparable]:
    if saved and not target.fingerprints and not target.problem:
        yield NotComparable("this result holds no fingerprint")
    models: dict[tuple[str, str], list[Fingerprint]] = {}
    for each in target.fingerprints:
        models.setdefault((each.model, each.task), []).append(each)
    for (_, task), mine in models.items():
        try:
            require_current(mine, "this result")
            names = [name for name, its_task in models if its_task == task]
            comparison = compare_model(mine, saved_counterparts(mine[0], names, saved, _OTHER), _OTHER, limit)
        except NotComparable as reason:
            yield reason
            continue
        own = own_of(target.own_fingerprints, mine[0].model, task)
        theirs = own_of(saved_own, comparison.trusted.model, task)
        own_comparison = own and theirs and compare_own(own, theirs, limit)
        if own and not own_comparison:
            yield NotComparable(not_in_common(_OTHER))
        findings = [_finding(comparison)] if comparison.degree >= Degree.SLIGHT else []
        if own and own_comparison and own_comparison.degree >= Degree.SLIGHT:
            findings.append(_own_finding(own, own_comparison))
        if findings:
            _record(target, comparison.target, "found", None)
            yield from findings
        else:
            status: CheckStatus = "passed" if comparison.degree is Degree.NONE else "inconclusive"
            _record(target, mine[0], status, no_drift(comparison, _OTHER))


def _record(target: TargetResult, fingerprint: Fingerprint, status: CheckStatus, note: str | None) -> None:
    for route in target.surfaces:
        is_its_route = (route.model, route.protocol) == (fingerprint.model, fingerprint.protocol)
        if route.state == "working" and is_its_route:
            route.checks.append(CheckRun(check=from_baseline.id, status=status, note=note))
            return


def _finding(comparison: Comparison) -> Finding:
    wording = describe(comparison, _OTHER)
    curl = _command(comparison.target, comparison.most_changed)
    return _finding_of(comparison.target, wording.diagnosis, wording.expected, wording.observed, wording.case, curl)


def _own_finding(own: OwnFingerprint, comparison: OwnComparison) -> Finding:
    wording, row = describe_own(comparison, _OTHER), comparison.changes[0].row
    finding = _finding_of(own, wording.diagnosis, wording.expected, wording.observed, row.row, row.curl, NEEDS)
    return finding.model_copy(update={"rows": list(wording.rows), "cause": f"your requests to {own.model}"})


def _finding_of(
    target: Fingerprint | OwnFingerprint,
    diagnosis: Diagnosis,
    expected: str,
    observed: str,
    case: str,
    curl: str,
    needs: tuple[str, ...] = (),
) -> Finding:
    return Finding(
        id=finding_id(from_baseline.id, target.protocol, target.model, target.route, needs),
        check=from_baseline.id,
        severity=from_baseline.severity,
        protocol=target.protocol,
        model=target.model,
        route=target.route,
        cases=[case],
        needs=list(needs),
        title=diagnosis.title,
        expected=excerpt(expected, 500),
        observed=excerpt(observed, 500),
        why=diagnosis.why,
        fix=diagnosis.fix,
        fixer=from_baseline.fixer,
        harm=from_baseline.harm,
        cause=target.model,
        curl=curl,
    )


def _command(fingerprint: Fingerprint, name: str) -> str:
    """The saved command sends the first input, so this puts another in its place. No input holds a quote."""
    first = next(iter(fingerprint.answers))
    if name == first:
        return fingerprint.curl
    old, new = (json.dumps(prompts.input_text(each, fingerprint.is_chat)) for each in (first, name))
    return fingerprint.curl.replace(old, new)
