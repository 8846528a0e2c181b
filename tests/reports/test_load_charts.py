from infercheck import api
from infercheck.reports.html.chart import Axis, Chart, Dot, Line
from infercheck.reports.html.latency_charts import curves
from infercheck.reports.html.load_charts import grid_charts, throughput_chart
from infercheck.results.base import Notice
from infercheck.results.notice_codes import NoticeCode
from tests.ranking.made_up import sweep

STEPS = [0, 1, 2, 3]


def test_a_sweep_shows_throughput_against_load_with_its_lengths():
    chart = throughput_chart(sweep("a"), STEPS)
    assert chart.title == "Throughput at 11 output tokens, output tokens/s"
    assert chart.lines[0].runs == [[(1, 55), (2, 110), (4, 220), (8, 220)]]
    assert [round(chart.x.share(users)) for users in (1, 2, 4, 8)] == [4, 35, 65, 96]


def test_latency_is_drawn_against_load_if_throughput_is_flat():
    assert {chart.x_title for chart in curves(sweep("a", slots=1), STEPS)} == {"users"}
    assert {chart.x_title for chart in curves(sweep("a", slots=4), STEPS)} == {"output tokens/s"}


def test_a_grid_has_a_line_for_each_workload():
    throughput, _ = grid_charts(sweep("a", gap_ms=[10, 45], workloads=["short", "long"]))
    assert [line.runs[0][0] for line in throughput.lines] == [(1, 55), (1, 20)]


def test_only_minor_warnings_go_below_the_result():
    result = sweep("a")
    result.warnings = [
        Notice(code=NoticeCode.WIDE_BOUNDS, message="Few samples."),
        Notice(code=NoticeCode.SERVER_OUTAGE, message="An outage."),
    ]
    page = api.render(result, "html")
    assert page.index("An outage.") < page.index("Capacity is 4 users") < page.index("Few samples.")


def test_crowded_points_keep_only_the_labels_that_fit():
    chart = Chart("", Axis(100, 25), lines=[Line("", "", [[(0, 100)]])])
    for x, label in [(50, "1,024"), (58, "1,100"), (90, "2,048")]:
        chart.add_dot(Dot((x, 50), label, "", ""))
    assert [dot.label for dot in reversed(chart.dots)] == ["1,024", "", "2,048"]
