import re
from html.parser import HTMLParser

import pytest

from infercheck.reports.html import render_html
from infercheck.reports.html.chart import Axis
from infercheck.reports.html.latency_charts import curves, distributions
from infercheck.reports.html.markup import indented_json
from infercheck.reports.html.timeline import timeline
from infercheck.results.load import LoadResult, Second, StageResult
from tests.reports import examples


def elements(result):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(render_html(result))
    return found


@pytest.mark.parametrize("make", examples.ALL.values())
def test_a_servers_text_adds_no_element_or_attribute(make):
    def structure(text):
        found = elements(examples.with_text(make(), text))
        # Backticks become a bare <code>.
        return [(tag, list(attributes)) for tag, attributes in found if tag != "code" or attributes]

    assert structure(examples.HOSTILE) == structure("harmless")
    assert not re.search("[\x00\x1b\u202e]", render_html(examples.with_text(make(), examples.HOSTILE)))


def test_backticks_become_code_and_stay_text():
    page = render_html(examples.probe(examples.finding(title="`<n>` is ignored", observed="```json")))
    assert page.count("<code>&lt;n&gt;</code> is ignored") == 2
    assert "<p>```json</p>" in page


def test_the_index_comes_before_the_matrix_and_names_who_can_fix_each():
    page = render_html(examples.probe(examples.finding(), examples.finding("gateway.buffering", title="Held back")))
    index = page[page.index('class="words index"') : page.index('class="matrix')]
    assert re.findall(r"Held back|your gateway|with 500|makers", index) == [
        "Held back",
        "your gateway",
        "with 500",
        "makers",
    ]


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ('{"a":{"b":"{,\\"}"},"v":[1, 2.50]}', '{\n  "a": {\n    "b": "{,\\"}"\n  },\n  "v": [1, 2.50]\n}'),
        ('{"a":[{"b":"cut he...', '{\n  "a": [\n    {\n      "b": "cut he...'),
        ('{"a":1}\n{"a":2}', '{\n  "a": 1\n}\n{\n  "a": 2\n}'),
        ('data: {"a":1}\n\n', 'data: {"a":1}\n\n'),
        ("[Errno 2] no such file", "[Errno 2] no such file"),
    ],
)
def test_json_is_indented_even_if_it_was_cut_short(body, shown):
    assert indented_json(body) == shown


def test_every_link_leads_to_a_place_on_the_page():
    found = elements(examples.full_probe())
    links = {attributes["href"] for tag, attributes in found if tag == "a"}
    assert len(links) == 6
    assert links <= {f"#{attributes.get('id')}" for _, attributes in found}


@pytest.mark.parametrize("stages", [[], [StageResult(name="nothing")], [StageResult(name="step", sweep=0)]])
def test_a_run_that_measured_nothing_still_has_a_page(stages):
    assert "INVALID" in render_html(LoadResult(verdict="invalid", stages=stages))


def test_a_sweeps_curve_has_the_gate_and_the_slo_drawn_in():
    result = examples.sweep().model_copy(update={"slo_ms": {"e2e": 3000}})
    ttft, _, e2e = curves(result, [0, 1, 2, 4, 3])
    assert ttft.limits == {500: "ttft.p95 < 500ms"}
    assert e2e.limits == {3000: "SLO 3,000 ms"}
    [best] = [dot for dot in ttft.dots if dot.style == "best"]
    assert (best.label, best.at) == ("16", (result.stages[2].output_tokens_per_s, result.stages[2].ttft_ms.p95))


def test_the_baseline_is_drawn_beside_the_current_run():
    lines = distributions(examples.regressed(), 0)[0].lines
    assert {line.name: line.runs[0][50] for line in lines} == {"baseline": (50, 100), "current": (50, 130)}


def test_an_hour_fits_the_timeline_and_keeps_its_two_failures():
    panels = {panel.title: panel for panel in timeline([examples.stage(seconds=3600)])}
    assert {panel.x.end for panel in panels.values()} == {3600}
    assert [(bar.start, bar.height) for bar in panels["Failures in 24 s"].bars] == [(0, 2)]
    [kv_cache] = panels["Server use, %"].lines
    assert len(kv_cache.runs[0]) == 150
    assert kv_cache.runs[0][0] == pytest.approx((12, 40))


def test_a_stages_unfinished_last_second_is_no_drop_in_its_rates():
    seconds = [Second(t_s=0, ok=10), Second(t_s=1, ok=10), Second(t_s=2, ok=1, failed=1)]
    requests, failures = timeline([StageResult(name="s", timeline=seconds)])
    assert requests.lines[0].runs == [[(0.5, 10), (1.5, 10)]]
    assert [bar.start for bar in failures.bars] == [2]


def test_the_target_at_fault_comes_first():
    targets = [examples.target(verdict="pass", url="http://sound"), examples.target(url="http://faulty")]
    page = render_html(examples.probe(targets=targets))
    assert re.findall(r"http://(sound|faulty)", page) == ["faulty", "sound", "faulty", "sound"]


@pytest.mark.parametrize(
    ("largest", "labels"), [(0.9, "0 0.2 0.4 0.6 0.8 1"), (47_700, "0 10k 20k 30k 40k 50k"), (101, "0 50 100 150")]
)
def test_axes_have_round_ticks(largest, labels):
    assert [label for _, label in Axis.covering(largest, 5).ticks] == labels.split()
