import pytest

from infercheck.results.base import Notice, worst
from infercheck.results.compare import against_baseline
from infercheck.results.probe import CheckRun, Finding, ProbeResult, RouteResult, TargetResult, Waived, finding_id


def finding(check, severity="error", protocol="openai-chat", **fields):
    texts = dict.fromkeys(("title", "expected", "observed", "fix", "curl", "route"), "")
    model = protocol and "m"
    identity = finding_id(check, protocol, model, "")
    return Finding(
        id=identity, check=check, severity=severity, protocol=protocol, model=model, cases=[], **texts, **fields
    )


def target(*findings, url="http://a", ran=None, **fields):
    statuses = {each.check: "found" for each in findings if each.protocol} | (ran or {})
    checks = [CheckRun(check=check, status=status) for check, status in statuses.items()]
    surface = RouteResult(protocol="openai-chat", model="m", state="working", checks=checks)
    fields.setdefault("verdict", "fail" if findings else "pass")
    return TargetResult(url=url, surfaces=[surface], findings=list(findings), **fields)


def probe(*targets, **fields):
    return ProbeResult(verdict=worst(each.verdict for each in targets), targets=list(targets), **fields)


def test_new_unchanged_and_fixed():
    baseline = probe(target(finding("a.old"), finding("a.mended")))
    result = against_baseline(baseline, probe(target(finding("a.old"), finding("a.new"), ran={"a.mended": "passed"})))
    assert [each.baseline for each in result.targets[0].findings] == ["unchanged", "new"]
    assert ([each.check for each in result.targets[0].fixed], result.verdict) == (["a.mended"], "fail")


@pytest.mark.parametrize(
    ("now", "fail_on", "verdict"),
    [
        (finding("a.old"), "error", "pass"),
        (finding("a.new", "warning"), "error", "pass"),
        (finding("a.new", "warning"), "warning", "fail"),
        (finding("a.new", waived=Waived(reason="known")), "error", "pass"),
        (finding("a.mild"), "error", "fail"),
    ],
)
def test_only_new_or_graver_findings_fail(now, fail_on, verdict):
    baseline = probe(target(finding("a.old"), finding("a.mild", "warning")))
    assert against_baseline(baseline, probe(target(now), fail_on=fail_on)).verdict == verdict


@pytest.mark.parametrize("ran", [{}, {"a.old": "inconclusive"}])
def test_what_was_not_checked_is_not_fixed(ran):
    (result,) = against_baseline(probe(target(finding("a.old"))), probe(target(ran=ran))).targets
    assert (result.fixed, result.notes) == ([], ["Not checked again, so not known to be fixed: a.old."])


@pytest.mark.parametrize(("level", "fixed"), [("standard", 1), ("gentle", 0)])
def test_a_finding_about_the_whole_target(level, fixed):
    baseline = probe(target(finding("auth.open", protocol=None)))
    assert len(against_baseline(baseline, probe(target(), level=level)).targets[0].fixed) == fixed


@pytest.mark.parametrize("verdict", ["fail", "invalid"])
def test_a_problem_keeps_its_verdict(verdict):
    result = probe(target(problem=Notice(code="down", message="down"), verdict=verdict))
    assert against_baseline(result, result).verdict == verdict


def test_targets_match_by_url_and_then_by_position():
    one, two = finding("a.one"), finding("a.two")
    baseline = probe(target(one, url="http://a"), target(two, url="http://b"))
    current = probe(target(two, url="http://b"), target(one, url="http://c"), target(one, url="http://d"))
    assert [each.verdict for each in against_baseline(baseline, current).targets] == ["pass", "pass", "fail"]
