"""How the findings of a probe are counted, named and summed up, in every report."""

import json
from collections import Counter

from infercheck.reports.causes import Group, group
from infercheck.reports.text import count, duration, listing, one_line
from infercheck.results.probe import Finding, ProbeResult, TargetResult

_LONGEST_TITLE = 120


def place(group: Group, target: TargetResult) -> str:
    """Like `Group.where`, but it leaves out what holds for the whole target."""
    if len({route.model for route in target.surfaces}) > 1:
        return group.where
    working = {route.protocol for route in target.surfaces if route.state == "working"}
    if len(working) > 2 and set(group.protocols) == working:
        return f"all {len(working)} protocols"
    return listing(group.protocols, 8) or "the server"


def index_title(group: Group, groups: list[Group]) -> str:
    """The title. Where another finding has the same one, the protocols or else what was seen tell them apart."""
    title = group.first.title
    namesakes = [other for other in groups if other is not group and other.first.title == title]
    if any(other.protocols == group.protocols for other in namesakes):
        return one_line(group.first.observed, _LONGEST_TITLE)
    return f"{title} ({listing(group.protocols, 2)})" if namesakes and group.protocols else title


def related(group: Group) -> dict[str, str]:
    """What else the group stands for, by label: the same fault on other protocols, and other signs of its cause."""
    variants = [each for each in group.related if each.first.check == group.first.check]
    signs = (f"{each.first.title} ({each.first.check})" for each in group.related if each not in variants)
    return {
        "Also": listing((f"on {listing(each.protocols)}: {each.first.observed}" for each in variants), 3, "; "),
        "Related": listing(signs, separator="; "),
    }


def baseline_advice(result: ProbeResult, is_saved: bool = True) -> str | None:
    """How to gate on new findings only, for a first run that fails on what it found."""
    whole = (target for target in result.targets if target.problem is None)
    fails = any(finding.fails(result.fail_on) for target in whole for finding in target.findings)
    if result.has_baseline or result.interrupted or not fails:
        return None
    first_step = "keep a copy of this run's result.json" if is_saved else "save a result with `--out DIR`"
    return f"To fail on new findings only, {first_step}, and give it to later runs as `--baseline`."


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


def target_details(target: TargetResult) -> str:
    """What follows the target's label: its URL, if the label is a name, and its server."""
    return ", ".join(filter(None, (target.name and target.url, server_name(target))))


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
    if left_out := sum(run.left_out for target in targets for route in target.surfaces for run in route.checks):
        parts += [] if parts else [f"no findings in {count(_checks_passed(result), 'check')}"]
        parts.append(f"{count(left_out, 'check')} left out by --budget")
    if skipped := len(_skipped_protocols(result)):
        parts += [] if parts else [f"no findings in {count(_checks_passed(result), 'check')}"]
        parts.append(f"{count(skipped, 'protocol')} unchecked")
    if result.has_baseline:
        parts.append(f"against the baseline {count_against_baseline(*targets)}")
    return "; ".join(parts) or f"no findings in {count(_checks_passed(result), 'check')}"


def _skipped_protocols(result: ProbeResult) -> set[str]:
    """Those that the server was asked about, or lists, and that nothing could be learned of."""
    whole = (target for target in result.targets if target.problem is None and result.level != "gentle")
    return {route.protocol for target in whole for route in target.surfaces if route.state == "unknown"}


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
    groups = (each for lead in group(target.fixed) for each in (lead, *lead.related))
    return [f"{each.first.title} ({each.first.check}), on {each.where}" for each in groups]
