"""A summary short enough for a pull request, in GitHub's and GitLab's Markdown."""

import re

from infercheck.reports import (
    bottlenecks,
    causes,
    content,
    findings,
    load_summary,
    plan,
    probe_notes,
    ranking,
    stages,
    trend,
    workloads,
)
from infercheck.reports.causes import Group
from infercheck.reports.clients import client_lines, hurt_by
from infercheck.reports.outages import outage_table
from infercheck.reports.replay import then_and_now
from infercheck.reports.text import VERDICT_WORDS, Table, compared_runs, one_line, printable, without_runner_commands
from infercheck.results.base import Notice
from infercheck.results.load import LoadResult
from infercheck.results.plan import PlanResult
from infercheck.results.probe import ProbeResult, TargetResult
from infercheck.results.ranking.model import Ranking
from infercheck.results.store import AnyResult, Reportable

LONGEST = 20_000
_MOST_TARGETS = 200
_MOST_ROWS = 15
_MOST_WORKLOADS = 50
_MOST_OWN_ROWS = 32
_MOST_DETAILS = 5
_LONGEST_SUMMARY = 1_000
_LONGEST_COMMAND = 1_500
_SIGNS = {"pass": "\u2705", "fail": "\u274c", "invalid": "\u26a0\ufe0f"}
_CUT_SHORT = "_Cut short. The rest is in report.html._"

# A word that could become markup, a link, a mention, a reference, an emoji or a formula. Backslashes would stop only
# the first of these, so such words are set as code.
_ACTIVE = re.compile(r"[\\`*\[\]{}&@#$~|]|<[^=]|[!:]\S|%\w|\S/\S|(?i:www)\.|\w\.[A-Za-z]{2}|(?<![^\W_])_|_(?![^\W_])")
_RATE = re.compile(r"\w+/s[).,:;]*")


def _run(result: AnyResult | PlanResult) -> list[str]:
    if isinstance(result, ProbeResult):
        headline, body = findings.headline(result), [*_probe(result), findings.baseline_advice(result) or ""]
    elif isinstance(result, PlanResult):
        headline, body = plan.headline(result), _plan(result)
    else:
        headline, body = load_summary.headline(result), _load(result)
    blocks = [f"### {_SIGNS[result.verdict]} infercheck {result.kind}: {VERDICT_WORDS[result.verdict]}"]
    blocks += [f"Result: {_text(headline)}.", f"**Runs:** {_text(compared_runs(result))}" if result.compared else ""]
    return [*blocks, *(_notice("Problem", problem) for problem in result.problems), *body]


def _plan(result: PlanResult) -> list[str]:
    blocks = [f"**Target** {_text(target)}" for target in dict.fromkeys(map(stages.describe_target, result.targets))]
    blocks.append("\n".join(f"- **{label}:** {_text(text, _LONGEST_SUMMARY)}" for label, text in plan.facts(result)))
    blocks += [_table(plan.confirmation_table(result)), _table(plan.stage_table(result))]
    return blocks + [f"**Note:** {_text(f'{plan.STAGES_CAPTION} {plan.fit_summary(result)}')}"] * bool(result.measured)


def _ranking(result: Ranking) -> list[str]:
    blocks = [f"### infercheck compare: {'ranking' if result.basis else 'trend'}"]
    blocks.append(f"**Result:** {_text(result.summary, _LONGEST_SUMMARY)}")
    blocks += [f"**Note:** {_text(remark, _LONGEST_SUMMARY)}" for remark in result.remarks]
    if result.workloads:
        blocks.append(_table(ranking.standings_table(result.workloads), most_rows=_MOST_WORKLOADS))
        blocks.append(f"**Note:** {_text(ranking.caption(result), _LONGEST_SUMMARY)}")
    blocks += [
        f"**Workload** {_text(each.workload.name)}. {' '.join(map(_text, notes))}"
        for each in result.workloads
        if (notes := ranking.workload_notes(each))
    ]
    if result.trend:
        blocks.append("\n".join(f"- {_text(line)}" for line in trend.shift_lines(result, result.trend)[:_MOST_ROWS]))
        for scope, series in trend.by_scope(result.trend).items():
            table = trend.table(result, series)
            newest_first = Table(table.header, table.rows[::-1])
            blocks += [f"**Trend:** {_text(trend.title(scope, series))}, the latest first", _table(newest_first)]
    return [*blocks, _table(ranking.runs_table(result), "---")]


def render_markdown(result: Reportable) -> str:
    blocks = _ranking(result) if isinstance(result, Ranking) else _run(result)
    blocks += [_notice("Warning", warning) for warning in result.warnings]
    kept: list[str] = []
    room = LONGEST - len(_CUT_SHORT) - 1
    for block in map(without_runner_commands, filter(None, blocks)):
        room -= len(block) + 2
        if room < 0:
            kept.append(_CUT_SHORT)
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def _text(text: str, limit: int = 300) -> str:
    """Never put at the start of a line, where more characters have a meaning."""
    words = one_line(text, limit).split(" ")
    active = [index for index, word in enumerate(words) if _ACTIVE.search(word) and not _RATE.fullmatch(word)]
    if not active:
        return " ".join(words)
    first, last = active[0], active[-1] + 1
    if len(active) > 3:
        return " ".join([*words[:first], _code(" ".join(words[first:last])), *words[last:]])
    return " ".join(_code(word) if index in active else word for index, word in enumerate(words))


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    line = one_line(text, 300)
    fence, padding = _fence(line, 1), " " if "`" in line else ""
    return f"{fence}{padding}{line}{padding}{fence}" if line else ""


def _table(table: Table, align: str = "---:", most_rows: int = _MOST_ROWS) -> str:
    if not table.rows:
        return ""
    # Parsers disagree on a backslash before an escaped bar, so no bar at all is left in a cell.
    header, *rows = (
        "| " + " | ".join(_text(cell, 160).replace("|", "\u2502") for cell in row) + " |"
        for row in (table.header, *table.rows[:most_rows])
    )
    rest = f"\n\n_And {len(table.rows) - most_rows:,} more._" if len(table.rows) > most_rows else ""
    return "\n".join([header, "|---|" + f"{align}|" * (len(table.header) - 1), *rows]) + rest


def _notice(label: str, notice: Notice) -> str:
    return f"**{label}:** {_text(notice.message)} {_text(notice.remedy or '')}".rstrip()


def _probe(result: ProbeResult) -> list[str]:
    targets = findings.worst_first(result)
    if len(targets) == 1:
        return _target(targets[0])
    rows = [[each.label, VERDICT_WORDS[each.verdict], findings.target_summary(each)] for each in targets]
    blocks = [_table(Table(["Target", "Verdict", "Findings"], rows), "---", _MOST_TARGETS)]
    return blocks + [block for each in targets if each.findings or each.fixed for block in _target(each)]


def _target(target: TargetResult) -> list[str]:
    groups = causes.group(target.findings)
    details = findings.target_details(target)
    blocks = [f"**Target** {_code(target.label)}" + (f" ({_text(details, 160)})" if details else "")]
    if target.reference_engine:
        blocks.append(f"**Reference** {_text(target.reference_engine, 160)}")
    if target.problem:
        blocks.append(_notice("Problem", target.problem))
    lines = [
        [line.name, line.verdict.replace("-", " "), line.summary.replace("`", "")] for line in client_lines(target)
    ]
    blocks.append(_table(Table(["Client", "Verdict", "Why"], lines), "---"))
    rows = [_row(group, [group.first.severity, *(["waived"] if group.waiver else group.marks)]) for group in groups]
    rows += [_row(group, ["fixed"]) for group in causes.group(target.fixed)]
    blocks.append(_table(Table(["Severity", "Finding", "Who can fix it", "Check", "On"], rows), "---"))
    blocks += [f"**Left out by --budget:** {_text(line, 1000)}" for line in probe_notes.left_out(target)]
    pressing = [group for group in groups if not group.is_accepted]
    return blocks + [_details(group) for group in pressing[:_MOST_DETAILS] if group.first.severity != "info"]


def _row(group: Group, marks: list[str]) -> list[str]:
    checks = ", ".join(dict.fromkeys(finding.check for finding in group.all_findings))
    hurts = f" (hurts {hurt_by(group)})" if hurt_by(group) else ""
    return [", ".join(marks), group.first.title + hurts, group.fixer_in_words, checks, group.where]


def _details(group: Group) -> str:
    finding = group.first
    fields = {"Sent": "; ".join(group.cases[:1]), "Expected": finding.expected, "Observed": finding.observed}
    fields["Hurts"] = hurt_by(group)
    shown = {label: _text(text) for label, text in fields.items()}
    shown |= {label: _code(text) for label, text in findings.answers(finding).items()} | {"Fix": _text(finding.fix)}
    lines = [f"- **{label}:** {text}" for label, text in shown.items() if text]
    lines += ["- **Rows:**", *(f"  - {_text(row)}" for row in group.rows[:_MOST_OWN_ROWS])] if group.rows else []
    command = printable(finding.curl)
    if 0 < len(command) <= _LONGEST_COMMAND:
        lines += ["", f"{_fence(command, 3)}sh", command, _fence(command, 3)]
    summary = re.sub(r"[^\w.-]", "", finding.check)
    return "\n".join([f"<details><summary>{summary}: reproduce and fix</summary>", "", *lines, "", "</details>"])


def _workloads(result: LoadResult) -> list[str]:
    """The summary, with each sweep's steps folded away below it."""
    blocks = [_table(workloads.summary(result), most_rows=_MOST_WORKLOADS), f"_{workloads.summary_caption(result)}_"]
    sentences = {capacity.sweep: capacity.sentence for capacity in result.capacity}
    steps = [
        f"**Sweep:** {_text(sentences[sweep])}\n\n{_table(workloads.sweep_table(result, indexes))}"
        for indexes in stages.series_of_stages(result)
        if (sweep := result.stages[indexes[0]].sweep) is not None and sweep in sentences
    ]
    if 0 < len(steps) <= _MOST_ROWS:
        blocks.append("\n\n".join(["<details><summary>The steps of each sweep</summary>", *steps, "</details>"]))
    return blocks


def _load(result: LoadResult) -> list[str]:
    targets = list(dict.fromkeys(map(stages.describe_target, result.targets)))
    blocks = [f"**Target** {_text(target)}" for target in targets[:_MOST_DETAILS]]
    if setup := load_summary.setup(result):
        blocks.append(f"**Run** {_text(setup)}")
    if workloads.has_several(result):
        blocks += _workloads(result)
    elif result.stages:
        blocks += [f"**Sweep:** {_text(capacity.sentence)}" for capacity in result.capacity]
        indexes = [index for series in stages.series_of_stages(result) for index in series]
        blocks += [_table(stages.overview(result, indexes)), "_Latencies in ms, of successful requests._"]
    blocks += [_table(then_and_now(stage)) for stage in result.stages]
    blocks += [f"**Bottleneck:** {_text(line, _LONGEST_SUMMARY)}" for line in bottlenecks.of_run(result)[:_MOST_ROWS]]
    gates = sorted(load_summary.deciding_gates(result), key=lambda gate: gate.state == "met")
    rows = [[gate.rule, gate.scope, gate.note or gate.observed, gate.state] for gate in gates]
    blocks.append(_table(Table(["Gate", "Stage", "Observed", "Outcome"], rows), "---"))
    blocks.append(_table(outage_table(result.stages)))
    moved = [change for change in load_summary.changes(result) if change.judgement in ("regression", "improvement")]
    moved.sort(key=lambda change: change.judgement != "regression")
    table = load_summary.change_table("Against the baseline", moved)
    for change, row in zip(moved, table.rows, strict=True):
        row[0] += f" ({load_summary.stage_name(result, change.stage)})"
    blocks.append(_table(table))
    failures = stages.failures(result.stages)[:_MOST_DETAILS]
    rows = [[stages.failure_kind(failure), f"{failure.count:,}", stages.failure_text(failure)] for failure in failures]
    blocks.append(_table(Table(["Failure", "Requests", "Message"], rows), "---"))
    for reply in content.bad_replies(result.stages):
        fields = [f"- **{label}:** {_code(text)}" for label, text in reply.fields]
        blocks.append("\n".join([f"**Example:** {_text(reply.title)}", "", *fields]))
    if canaries := content.sweep_canary_summary(result.stages):
        blocks.append(f"**Canaries:** {_text(canaries)}")
    return blocks + [f"**Note:** {_text(sentence)}" for sentence in result.unchecked_content[:_MOST_DETAILS]]
