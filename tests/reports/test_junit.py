from xml.etree import ElementTree

import pytest

from infercheck.reports.junit import render_junit
from infercheck.results.base import Notice
from infercheck.results.probe import ProbeResult, Waived
from tests.reports import examples
from tests.reports.examples import finding, gate, load, probe

LOST = Notice(code="worker-lost", message="A worker was lost.")


def parsed(result):
    return ElementTree.fromstring(render_junit(result).encode())


@pytest.mark.parametrize(
    ("result", "failures", "errors"),
    [
        (probe(verdict="pass"), 0, 0),
        (probe(finding()), 1, 0),
        (probe(finding(severity="warning"), verdict="pass"), 0, 0),
        (probe(finding(severity="warning"), finding("usage.x", severity="info"), fail_on="warning"), 1, 0),
        (probe(finding(waived=Waived(reason="known")), verdict="pass"), 0, 0),
        (probe(finding(baseline="unchanged"), verdict="pass"), 0, 0),
        (probe(verdict="invalid", interrupted=True), 0, 1),
        (ProbeResult(verdict="invalid", targets=[examples.dead_target()]), 0, 1),
        (load(), 0, 0),
        (load("fail", gates=[gate(600), gate(100, rule="other")]), 1, 0),
        (load("invalid", gates=[gate(None, note="no samples")]), 0, 1),
        (load("invalid", problems=[LOST]), 0, 1),
        (load("fail", gates=[gate(600)], problems=[LOST]), 1, 1),
        (load("fail", stages=[], gates=[]), 1, 0),
        (examples.sweep(), 0, 0),
        (examples.regressed(), 1, 0),
    ],
)
def test_agrees_with_the_verdict(result, failures, errors):
    root = parsed(result)
    assert (len(root.findall(".//failure")), len(root.findall(".//error"))) == (failures, errors)
    assert root.attrib.keys() == {"name", "tests", "failures", "errors", "time"}
    assert root.get("failures") == str(failures)
    for element in root:
        counted = [str(len(element.findall(f".//{tag}"))) for tag in ("testcase", "failure", "error", "skipped")]
        assert counted == [element.get(name) for name in ("tests", "failures", "errors", "skipped")]


def test_a_failure_says_how_to_reproduce_and_fix():
    text = parsed(probe(finding())).find(".//failure").text
    assert examples.CURL in text
    assert "Validate the body" in text


def test_a_problem_beside_a_missed_gate_is_named_by_its_own_message():
    error = parsed(load("fail", gates=[gate(600)], problems=[LOST])).find(".//error")
    assert error.get("message") == error.text == LOST.message


def test_cases_have_distinct_names_since_gitlab_keeps_one_of_each():
    names = [(case.get("classname"), case.get("name")) for case in parsed(examples.full_probe()).iter("testcase")]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("make", examples.ALL.values())
def test_is_well_formed_whatever_the_server_sent(make):
    root = parsed(examples.with_text(make(), examples.HOSTILE + "".join(map(chr, range(256))) + "\uffff"))
    tags = {element.tag for element in root.iter()}
    assert tags <= {"testsuites", "testsuite", "testcase", "failure", "error", "skipped", "system-out"}
    assert root[0].get("name").startswith("<script>")
