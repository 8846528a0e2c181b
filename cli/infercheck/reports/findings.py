"""How the findings of a probe are grouped, counted and summed up, in every report."""

import json
from collections import Counter
from dataclasses import dataclass

from infercheck.reports.text import count, duration, listing
from infercheck.results.probe import SEVERITIES, Finding, ProbeResult, TargetResult


@dataclass(frozen=True)
class Group:
    """Findings with one cause, shown once. The first is the one reproduced."""

    number: int
    findings: list[Finding]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(finding.model for finding in self.findings if finding.model))

    @property
    def protocols(self) -> list[str]:
        return list(dict.fromkeys(finding.protocol for finding in self.findings if finding.protocol))

    @property
    def routes(self) -> list[str]:
        return list(dict.fromkeys(finding.route for finding in self.findings if finding.route))

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(case for finding in self.findings for case in finding.cases))

    @property
    def where(self) -> str:
        protocols, models = listing(self.protocols, 8), listing(self.models, 4)
        if not models:
            return protocols or "the server"
        return f"{protocols or 'the server'} ({'model' if len(self.models) == 1 else 'models'} {models})"

    @property
    def marks(self) -> list[str]:
        against_baseline = {"new": "new", "unchanged": "in the baseline", None: None}[self.first.baseline]
        return [mark for mark in (against_baseline, "by design" if self.first.by_design else None) if mark]

    @property
    def waiver(self) -> str | None:
        waived = self.first.waived
        if waived is None:
            return None
        return (waived.reason or "waived") + (f" (until {waived.expires})" if waived.expires else "")


def group(findings: list[Finding]) -> list[Group]:
    """Most pressing first. Findings that differ in what they mean for the verdict stay apart."""
    by_cause: dict[tuple[object, ...], list[Finding]] = {}
    for finding in sorted(findings, key=_urgency):
        waiver = finding.waived and (finding.waived.reason, finding.waived.expires)
        cause = finding.cause or (finding.title, finding.observed)
        key = (finding.check, cause, finding.severity, finding.baseline, finding.by_design, waiver)
        by_cause.setdefault(key, []).append(finding)
    return [Group(number, members) for number, members in enumerate(by_cause.values(), start=1)]


def _urgency(finding: Finding) -> tuple[bool, int, bool]:
    return finding.waived is not None, SEVERITIES.index(finding.severity), finding.baseline == "unchanged"


def answers(finding: Finding) -> dict[str, str]:
    """The text that came back and the good answer, by label. They are quoted, so that white space shows."""
    texts = {"Answer": finding.answer, "Good answer": finding.good_answer}
    return {label: json.dumps(text, ensure_ascii=False) for label, text in texts.items() if text is not None}


def count_by_severity(*targets: TargetResult) -> str:
    """Counts causes, as the reader sees them, however many routes each affects."""
    shown = [each.first for target in targets for each in group(target.findings)]
    kinds = Counter("waived" if finding.waived else finding.severity for finding in shown)
    plurals = {"error": "errors", "warning": "warnings", "info": "info", "waived": "waived"}
    return ", ".join(count(kinds[kind], kind, plural) for kind, plural in plurals.items() if kinds[kind])


def count_against_baseline(*targets: TargetResult) -> str:
    marks = Counter(each.first.baseline for target in targets for each in group(target.findings))
    fixed = sum(len(group(target.fixed)) for target in targets)
    return f"{marks['new']} new, {fixed} fixed, {marks['unchanged']} unchanged"


def worst_first(result: ProbeResult) -> list[TargetResult]:
    return sorted(result.targets, key=lambda target: ("fail", "invalid", "pass").index(target.verdict))


def target_summary(target: TargetResult) -> str:
    found = count_by_severity(target)
    if target.problem is None:
        return found or "no findings"
    return f"{found}; {target.problem.message}" if found else target.problem.message


def headline(result: ProbeResult) -> str:
    """The sentence that follows the verdict."""
    targets = result.targets
    found = count_by_severity(*targets)
    verdicts = Counter(target.verdict for target in targets)
    parts = ["interrupted"] if result.interrupted else []
    if len(targets) > 1 and verdicts["fail"]:
        parts.append(f"{verdicts['fail']} of {len(targets)} targets misconfigured")
    if len(targets) > 1 and verdicts["invalid"]:
        parts.append(f"{count(verdicts['invalid'], 'target')} could not be judged")
    if found:
        parts.append(found)
    if len(targets) == 1 and targets[0].problem and not result.interrupted:
        ready = "the server is not serving" if targets[0].verdict == "fail" else "the server could not be probed"
        parts.append("the probe ended early" if targets[0].surfaces else ready)
    if result.problems and not result.interrupted:
        parts.append(count(len(result.problems), "problem") + " with the run")
    if result.has_baseline:
        parts.append(f"against the baseline {count_against_baseline(*targets)}")
    return "; ".join(parts) or f"no findings in {count(_checks_passed(result), 'check')}"


def _checks_passed(result: ProbeResult) -> int:
    surfaces = (route for target in result.targets for route in target.surfaces)
    return sum(run.status == "passed" for route in surfaces for run in route.checks)


def server_name(target: TargetResult) -> str:
    return " ".join(part for part in (target.server, target.server_version) if part)


def spent(target: TargetResult) -> str:
    tokens = {"prompt": target.spent.prompt_tokens, "output": target.spent.output_tokens}
    known = " and ".join(f"{number:,} {kind}" for kind, number in tokens.items() if number)
    parts = [count(target.spent.requests, "request"), *([f"{known} tokens"] if known else [])]
    text = ", ".join(parts) + (f" in {duration(target.duration_s)}" if target.duration_s is not None else "")
    return text + (f", after waiting {duration(target.waited_s)} for the model" if target.waited_s else "")


def fixed(target: TargetResult) -> list[str]:
    return [f"{each.first.title} ({each.first.check}), on {each.where}" for each in group(target.fixed)]
