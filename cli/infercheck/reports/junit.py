"""JUnit XML. It holds a <failure> exactly when the verdict is fail, and an <error> where we could not tell."""

from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from infercheck.reports import findings, load_summary, plan, stages
from infercheck.reports.matrix import route_label
from infercheck.reports.text import listing, one_line, printable
from infercheck.results.load import LoadResult
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.plan import PlanResult
from infercheck.results.probe import ClientRow, Finding, ProbeResult, TargetResult, distinct_labels
from infercheck.results.store import AnyResult

Outcome = Literal["passed", "failure", "error", "skipped"]

_OUTCOMES: dict[str, Outcome] = {
    "pass": "passed",
    "fail": "failure",
    "invalid": "error",
    "met": "passed",
    "missed": "failure",
    "undecided": "error",
    "regression": "failure",
    "unknown": "skipped",
    "inconclusive": "skipped",
}
_HAVE_CASES = (NoticeCode.REGRESSION, NoticeCode.NO_CAPACITY, NoticeCode.TOO_FEW_SAMPLES)


@dataclass(frozen=True)
class _Case:
    group: str
    name: str
    outcome: Outcome
    message: str = ""
    details: str = ""


def render_junit(result: AnyResult | PlanResult) -> str:
    if isinstance(result, ProbeResult):
        suites = [
            (label, _target_cases(target, result), target.duration_s)
            for label, target in zip(distinct_labels(result.targets), result.targets, strict=True)
        ]
        headline = findings.headline(result)
    elif isinstance(result, PlanResult):
        suites, headline = [], plan.headline(result)
    else:
        suites = [(listing(target.url for target in result.targets) or "load", _load_cases(result), result.duration_s)]
        headline = load_summary.headline(result)
    cases = [case for _, of_suite, _ in suites for case in of_suite]
    run = _run_case(result, cases, headline)
    suites.append((f"infercheck {result.kind}", [run], None))

    root = ElementTree.Element("testsuites", _totals("infercheck", [*cases, run], result.duration_s))
    del root.attrib["skipped"]  # The schema of Jenkins' xUnit plugin allows it only on a suite.
    for name, of_suite, duration_s in suites:
        suite = ElementTree.SubElement(root, "testsuite", _totals(name, of_suite, duration_s))
        suite.set("timestamp", result.started_at.strftime("%Y-%m-%dT%H:%M:%S"))
        suite.extend(map(_element, of_suite))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _run_case(result: AnyResult | PlanResult, cases: list[_Case], headline: str) -> _Case:
    """Carries a verdict or a problem that no other case shows, such as a lost worker."""
    outcome = _OUTCOMES[result.verdict]
    unshown = [problem.message for problem in result.problems if problem.code not in _HAVE_CASES]
    if outcome != "passed" and any(case.outcome == outcome for case in cases):
        outcome = "error" if unshown else "passed"
    details = "\n".join(f"{each.message} {each.remedy or ''}".strip() for each in (*result.problems, *result.warnings))
    return _Case("run", "no other problem", outcome, unshown[0] if unshown else headline, details)


def _target_cases(target: TargetResult, result: ProbeResult) -> list[_Case]:
    cases = [_client_case(row, target, result) for row in target.clients if row.verdict != "not-offered"]
    cases += [_finding_case(finding, result) for finding in target.findings]
    for route in target.surfaces:
        group = f"{route_label(route)} {route.model}"
        for run in route.checks:
            if run.status != "found":
                cases.append(_Case(group, run.check, _OUTCOMES.get(run.status, "passed"), run.note or ""))
    if target.problem:
        notice = target.problem
        outcome: Outcome = "failure" if target.verdict == "fail" else "error"
        cases.append(_Case("server", notice.code, outcome, notice.message, notice.remedy or ""))
    return cases


def _client_case(row: ClientRow, target: TargetResult, result: ProbeResult) -> _Case:
    """It fails only where a finding that hurts the client fails the run."""
    fails = any(each.id in row.findings and each.fails(result.fail_on) for each in target.findings)
    outcome: Outcome = "failure" if fails else "passed" if row.verdict == "works" else "skipped"
    message = f"{row.verdict}: {row.reason}" if row.reason else ""
    return _Case(f"clients {row.model}", f"{row.name} on {row.protocol}", outcome, message)


def _finding_case(finding: Finding, result: ProbeResult) -> _Case:
    fields = {
        "Route": finding.route,
        "Sent": "; ".join(finding.cases),
        "Expected": finding.expected,
        "Observed": finding.observed,
        **findings.answers(finding),
        "Hurts": ", ".join(finding.clients),
        "Why": finding.why,
        "Fix": finding.fix,
        "Reproduce": finding.curl,
    }
    details = "\n".join(f"{label}: {text}" for label, text in fields.items() if text)
    group = " ".join(filter(None, (finding.protocol, finding.model))) or "server"
    name = f"{finding.check} {finding.route}".strip()
    if finding.fails(result.fail_on):
        return _Case(group, name, "failure", finding.title, details)
    if finding.waived:
        return _Case(group, name, "skipped", f"waived ({finding.waived.reason}): {finding.title}", details)
    if finding.baseline == "unchanged":
        return _Case(group, name, "skipped", f"in the baseline: {finding.title}", details)
    return _Case(group, name, "passed", f"{finding.severity}: {finding.title}", details)


def _load_cases(result: LoadResult) -> list[_Case]:
    failures = "\n".join(
        f"{failure.count} x {stages.failure_kind(failure)}: {stages.failure_text(failure)}"
        for failure in stages.failures(result.stages)[:10]
    )
    cases = [
        _Case(gate.scope, gate.rule, _OUTCOMES[gate.state], gate.sentence, "" if gate.state == "met" else failures)
        for gate in load_summary.deciding_gates(result)
    ]
    for capacity in result.capacity:
        known = any(problem.code == NoticeCode.NO_CAPACITY for problem in result.problems) and not result.interrupted
        missed: Outcome = "failure" if known else "error"
        outcome = missed if capacity.value is None else "passed"
        cases.append(_Case(f"sweep {capacity.sweep}", "a step meets the gates", outcome, capacity.sentence))
    for change in load_summary.changes(result):
        group = load_summary.stage_name(result, change.stage)
        name = f"{load_summary.changed_metric(change)} against the baseline"
        message = f"{change.judgement}: {load_summary.describe_change(change)}"
        cases.append(_Case(group, name, _OUTCOMES.get(change.judgement, "passed"), message))
    return cases


def _totals(name: str, cases: list[_Case], duration_s: float | None) -> dict[str, str]:
    outcomes = [case.outcome for case in cases]
    return {
        "name": one_line(name),
        "tests": str(len(cases)),
        "failures": str(outcomes.count("failure")),
        "errors": str(outcomes.count("error")),
        "skipped": str(outcomes.count("skipped")),
        "time": f"{duration_s or 0:.3f}",
    }


def _element(case: _Case) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=one_line(case.group), name=one_line(case.name), time="0")
    # GitLab shows only an element's text, so the message is repeated there.
    text = printable(
        case.details if case.details.startswith(case.message) else f"{case.message}\n{case.details}"
    ).strip()
    if case.outcome != "passed":
        ElementTree.SubElement(element, case.outcome, message=one_line(case.message, 500)).text = text
    elif text:
        ElementTree.SubElement(element, "system-out").text = text
    return element
