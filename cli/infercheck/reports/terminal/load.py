"""A load result in the terminal."""

from infercheck.reports import bottlenecks, content, load_summary, stages, workloads
from infercheck.reports.groups import length_tables, replica_tables
from infercheck.reports.outages import outage_table
from infercheck.reports.replay import then_and_now
from infercheck.reports.terminal.page import Page
from infercheck.reports.text import one_line, percent
from infercheck.reports.turns import turn_table
from infercheck.results.load import LoadResult, StageResult

_GATE_LABELS = {"met": ("met", "green"), "missed": ("MISSED", "red"), "undecided": ("UNSURE", "yellow")}
_MOST_FAILURES = 5
_MOST_STAGES_IN_FULL = 3


def write_load(page: Page, result: LoadResult) -> None:
    if setup := load_summary.setup(result):
        page.paragraph(setup, style="bold")
    for target in dict.fromkeys(map(stages.describe_target, result.targets)):
        page.paragraph(target, style="bold")
    plain = [stage for stage in result.stages if stage.sweep is None]
    in_brief = workloads.has_several(result) and len(plain) > _MOST_STAGES_IN_FULL and not plain[0].parts
    for indexes in stages.series_of_stages(result):
        first = result.stages[indexes[0]]
        if first.sweep is not None:
            _sweep(page, result, indexes)
        elif not in_brief:
            _stage(page, first, f"Stage {indexes[0] + 1}: {first.name}" if len(result.stages) > 1 else first.name)
    if workloads.has_several(result):
        page.heading(workloads.SUMMARY_TITLE)
        page.table(workloads.summary(result))
        page.paragraph(workloads.summary_caption(result), 2, "dim")
    if in_brief:
        for stage in plain:
            if limit := stages.limit_of(stage):
                page.labelled(f"  {stage.name}: ", limit)
        _failures(page, plain)
        _outages(page, plain)
        _bad_replies(page, plain)
    gates = load_summary.deciding_gates(result)
    if gates:
        page.heading("Gates")
    for gate in gates:
        label, style = _GATE_LABELS[gate.state]
        page.labelled(f"  {label:<8}", gate.sentence + (f" ({gate.scope})" if len(result.stages) > 1 else ""), style)
    if result.comparison:
        page.heading("Against the baseline")
        page.paragraph(f"A change counts above both its noise and {percent(result.comparison.min_effect)}.", 2, "dim")
        for table in load_summary.change_tables(result):
            page.gap()
            page.table(table)
    if result.unchecked_content:
        page.gap()
        page.paragraph(" ".join(result.unchecked_content), style="dim")


def _stage(page: Page, stage: StageResult, title: str) -> None:
    page.heading(title)
    for label, text in stages.facts(stage):
        if label != "Canaries" or (stage.canaries and stage.canaries.wrong):
            page.labelled(f"  {label:<12}", text)
    page.gap()
    page.table(stages.latency_table(stage))
    if stage.logged:
        page.gap()
        page.table(then_and_now(stage))
    if stage.parts:
        page.gap()
        page.table(stages.side_by_side("part", stage.parts))
    # Conversations and the entries of a mix have tables of their own, which already go by length.
    for table in (*replica_tables(stage), *(() if stage.turns or stage.parts else length_tables(stage))):
        page.gap()
        page.table(table)
    _outages(page, [stage])
    _bad_replies(page, [stage])
    if stage.turns:
        page.gap()
        page.table(turn_table(stage))
    _failures(page, [stage])


def _sweep(page: Page, result: LoadResult, indexes: list[int]) -> None:
    steps = [result.stages[index] for index in indexes]
    page.heading(f"{workloads.sweep_title(result, indexes)} (latencies in ms)")
    if not workloads.has_several(result) and (lengths := workloads.lengths(steps[0])):
        page.paragraph(f"Each request has {lengths}.", 2, "dim")
    page.table(workloads.sweep_table(result, indexes))
    _outages(page, steps)
    if canaries := content.sweep_canary_summary(steps):
        page.gap()
        page.labelled("  Canaries  ", canaries)
    _bad_replies(page, steps)
    _failures(page, steps)
    page.gap()
    for capacity in result.capacity:
        said_below = any(problem.message == capacity.sentence for problem in result.problems)
        if capacity.sweep == steps[0].sweep and not said_below:
            page.paragraph(capacity.sentence.removeprefix(f"{capacity.workload}: "), 2, "bold")
            if capacity.stage is not None and (server := stages.server_summary(result.stages[capacity.stage])):
                page.labelled("  Server at that load: ", server)
    if (failed := next((step for step in steps if step.verdict == "fail"), None)) and stages.server_summary(failed):
        page.labelled(f"  Server at {failed.name}, which failed: ", stages.server_summary(failed))
    if limit := bottlenecks.of_sweep(result, indexes):
        page.paragraph(limit, 2)


def _bad_replies(page: Page, of_stages: list[StageResult]) -> None:
    for reply in content.bad_replies(of_stages):
        page.gap()
        page.paragraph(one_line(reply.title, 200), 2, "red")
        for label, text in reply.fields:
            page.labelled(f"    {label:<10}", one_line(text, 200))


def _outages(page: Page, of_stages: list[StageResult]) -> None:
    if (table := outage_table(of_stages)).rows:
        page.gap()
        page.table(table)


def _failures(page: Page, of_stages: list[StageResult]) -> None:
    failures = stages.failures(of_stages)
    if not failures:
        return
    page.gap()
    page.paragraph("failures", 2, "dim")
    digits = len(f"{failures[0].count:,}")
    for failure in failures[:_MOST_FAILURES]:
        text = f"{stages.failure_kind(failure)}: {one_line(stages.failure_text(failure), 200)}"
        page.labelled(f"  {failure.count:>{digits},} x ", text.removesuffix(": "), "red")
    if rest := sum(failure.count for failure in failures[_MOST_FAILURES:]):
        page.paragraph(f"and {rest:,} with other messages", 2, "dim")
