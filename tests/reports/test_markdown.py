import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from infercheck.reports.markdown import LONGEST, render_markdown
from infercheck.results.probe import ProbeResult
from tests.reports import examples

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
FRAGMENTS = [*"`|\\*_~[]()<>!#&@$-=: \n", "```", "a", "1.", "<b>", "&lt;", "http://a.bc", "www.a.bc", ":x:", "/s"]


def structure(result):
    return re.findall(r"<(?!/?code>)[^>]*>", PARSER.render(render_markdown(result)))


@pytest.mark.parametrize("make", examples.ALL.values())
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=14).map("".join).filter(str.strip))
@example(examples.HOSTILE)
def test_a_servers_text_adds_no_markup_link_or_mention(make, text):
    hostile = examples.with_text(make(), text)
    assert structure(hostile) == structure(examples.with_text(make(), "harmless"))
    outside_code = re.sub(r"(?s)<code.*?</code>", "", PARSER.render(render_markdown(hostile)))
    assert not re.search(r"http:|www\.|@\w|#\d|\$|:x:", outside_code)


def test_starts_with_the_verdict_and_holds_the_command():
    summary = render_markdown(examples.full_probe())
    assert summary.splitlines()[0].endswith("infercheck probe: FAIL")
    assert f"```sh\n{examples.CURL}\n```" in summary


def test_is_bounded_and_puts_failing_targets_first():
    findings = [examples.finding(cause=str(number), observed="long " * 5000) for number in range(40)]
    targets = [examples.target(verdict="pass")] * 20 + [examples.target(findings, url="http://bad")] * 20
    summary = render_markdown(ProbeResult(verdict="fail", targets=targets))
    assert len(summary) <= LONGEST
    assert "| `http://bad` | FAIL |" in summary
    assert summary.count("<details>") == summary.count("</details>")
    assert "Cut short" in summary


def test_shows_a_regression_with_both_values():
    assert "| 100.0 ms | 130.0 ms | +30.0% | 4.0% | regression |" in render_markdown(examples.regressed())
