import re
from itertools import takewhile

import pytest

from infercheck.probe.registry import CHECKS
from infercheck.reports.terminal import render_probe_summary, render_terminal
from infercheck.results.base import Notice
from infercheck.results.load import Distribution
from infercheck.results.probe import FAMILIES, CheckRun, ClientRow, ProbeResult
from tests.reports import examples


def unwrapped(result):
    return " ".join(render_terminal(result).split())


def matrix_column(report, protocol):
    lines = report.splitlines()
    top = next(number for number, line in enumerate(lines) if line.startswith(" " * 15) and protocol in line)
    rows = takewhile(lambda line: line.split()[0] in FAMILIES, lines[top + 1 :])
    marks = {line.split()[0]: line[lines[top].index(protocol) :].split()[0] for line in rows}
    return {family: mark for family, mark in marks.items() if mark != "."}


@pytest.mark.parametrize("make", examples.ALL.values())
def test_fits_80_columns_but_for_commands_and_ends_with_the_verdict(make):
    report = render_terminal(make())
    assert {line.strip() for line in report.splitlines() if len(line) > 80} <= {examples.CURL}
    assert report.split("\n\n")[-1].startswith(make().verdict.upper())
    assert report.isascii()


@pytest.mark.parametrize("make", examples.ALL.values())
def test_colour_changes_nothing_but_colour(make):
    coloured = render_terminal(make(), colour=True)
    assert "\x1b[" in coloured
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == render_terminal(make())


@pytest.mark.parametrize("make", examples.ALL.values())
def test_a_servers_text_cannot_steer_the_terminal_or_the_ci_runner(make):
    report = render_terminal(examples.with_text(make(), examples.HOSTILE))
    assert all(character.isprintable() or character == "\n" for character in report)
    assert not re.search(r"(?m)^\s*::|##\[", report)
    assert "[bold red]x[/]\\x1b[2J" in " ".join(report.split())


def test_the_matrix_marks_each_family():
    report = render_terminal(examples.full_probe())
    marks = {"response": "ok", "status": "ERROR", "hidden": "waived", "parameter": "?", "usage": "WARN"}
    assert matrix_column(report, "openai-chat") == marks
    assert matrix_column(report, "any route") == {"auth": "ERROR"}
    assert "not run      health, mismatch, context, stream, template," in report
    assert "not offered  tgi, kserve-v1" in report


def test_a_protocol_that_is_not_offered_gets_a_column_for_its_finding():
    report = render_terminal(examples.probe(examples.finding("mismatch.server-error", "kserve-v1")))
    assert matrix_column(report, "kserve-v1") == {"mismatch": "ERROR"}
    assert "not offered  tgi\n" in report


def test_many_protocols_still_fit():
    surfaces = [
        examples.surface(f"protocol-number{number}", "working" if number < 12 else "not-offered")
        for number in range(30)
    ]
    report = render_terminal(ProbeResult(verdict="pass", targets=[examples.target(surfaces=surfaces)]))
    assert max(map(len, report.splitlines())) <= 80
    assert all(f"number{number}" in report for number in range(12))
    assert "not offered  protocol-number12, protocol-number13, and 16 more\n" in report


def test_says_what_was_seen_and_what_could_not_be_checked():
    checks = [
        CheckRun(check="context.cut", status="passed", note="long: refused; long, streamed: refused; full: clamped"),
        CheckRun(check="stream.tool-call", status="passed", note="a tool call: refused with 400"),
        CheckRun(check="parameter.json-object", status="passed", note="JSON mode: refused with 400"),
    ]
    surfaces = [examples.surface("tgi", checks=checks), examples.surface("kserve-v1", "unknown", note="give --input")]
    report = unwrapped(ProbeResult(verdict="pass", targets=[examples.target(surfaces=surfaces)]))
    assert "Notes - context.cut passed on tgi: long: refused; full: clamped -" in report
    assert "- tgi refused with 400: a tool call; JSON mode Could" in report
    assert "Could not be checked - kserve-v1 for m: give --input PASS" in report


def test_findings_with_one_cause_are_shown_once_and_errors_come_first():
    result = examples.probe(
        examples.finding("usage.missing", severity="warning", title="No usage", curl="curl other"),
        examples.finding(),
        examples.finding(protocol="openai-completions", cases=["prompt as a number"]),
    )
    report = unwrapped(result)
    assert render_terminal(result).count(f"  {examples.CURL}\n") == 1
    assert "status.server-error on openai-chat, openai-completions" in report
    assert "prompt as a number" in report
    assert report.index("answered with 500") < report.index("No usage")
    assert report.endswith("FAIL 1 error, 1 warning")


def test_another_cause_or_standing_against_the_baseline_is_shown_apart():
    others = [examples.finding(model="a", cause="hang"), examples.finding(model="b", baseline="unchanged")]
    assert [line[1] for line in index(examples.probe(examples.finding(), *others))] == ["ERROR", "ERROR", "KNOWN"]


def index(result):
    lines = render_terminal(result).partition("Findings, most harmful first\n")[2].splitlines()
    return [line.split(maxsplit=3) for line in takewhile(lambda line: "Who can fix" not in line, lines)]


def titled(check, protocol="openai-chat", **changes):
    return examples.finding(check, protocol, title=check, **changes)


def test_the_index_is_in_order_of_harm_and_says_who_can_fix_each():
    result = examples.probe(
        titled("auth.open-tokenizer", severity="info"),
        titled("usage.choices"),
        titled("gateway.buffering"),
        titled("output.degenerate"),
        titled("status.server-error", fixer="configuration"),
        titled("later.unknown"),
    )
    assert index(result) == [
        ["1", "ERROR", "config", "output.degenerate"],
        ["2", "ERROR", "gateway", "gateway.buffering"],
        ["3", "ERROR", "config", "status.server-error"],
        ["4", "ERROR", "makers", "usage.choices"],
        ["5", "ERROR", "makers", "later.unknown"],
        ["6", "info", "gateway", "auth.open-tokenizer"],
    ]


def test_the_signs_of_one_wrong_template_are_one_finding():
    signs = [titled("output.no-text"), titled("output.control-token", "openai-completions"), titled("output.past-turn")]
    result = examples.probe(*signs, titled("output.degenerate", model="other"))
    assert sorted(line[3] for line in index(result)) == ["output.control-token", "output.degenerate"]
    assert "Related output.past-turn (output.past-turn); output.no-text (output.no-text)" in unwrapped(result)
    assert matrix_column(render_terminal(result), "openai-chat")["output"] == "ERROR"


def test_a_new_finding_is_not_folded_into_a_known_one():
    signs = [titled("output.control-token", baseline="unchanged"), titled("output.no-text", baseline="new")]
    assert [line[1::2] for line in index(examples.probe(*signs))] == [
        ["ERROR", "output.no-text"],
        ["KNOWN", "output.control-token"],
    ]


def test_one_fault_that_differs_by_protocol_is_one_finding():
    other = examples.finding(protocol="openai-completions", cause="502", observed="502 Bad Gateway")
    result = examples.probe(examples.finding(), other)
    assert len(index(result)) == 1
    assert "Also on openai-completions: 502 Bad Gateway" in unwrapped(result)


def test_only_a_first_failing_run_is_told_how_to_gate_on_new_findings():
    assert "To fail on new findings only, save a result with --out" in unwrapped(examples.probe(examples.finding()))
    assert "--baseline" not in unwrapped(examples.full_probe())
    assert "--baseline" not in unwrapped(examples.probe(examples.finding(severity="warning"), verdict="pass"))


def test_a_dead_server_is_one_message():
    report = render_terminal(ProbeResult(verdict="invalid", targets=[examples.dead_target()]))
    assert report.count("Nothing listens") == 1
    assert len(report.splitlines()) <= 6


def test_a_predictive_model_gets_no_token_figures():
    no_tokens = dict.fromkeys(("output_tokens_per_s", "output_tokens_mean", "asked_output_tokens_mean"))
    no_stream = dict.fromkeys(("ttft_ms", "tpot_ms", "itl_ms"), Distribution())
    stage = examples.stage(items_per_s=640, item_name="rows", **no_tokens, **no_stream)
    report = render_terminal(examples.load(stages=[stage], gates=[]))
    assert "640.0 rows/s" in report
    assert "token" not in report.lower()


def test_a_stage_shows_failures_and_asked_against_achieved():
    report = unwrapped(examples.load("fail", gates=[examples.gate(612.3)]))
    assert "2 x stream_error 200: CUDA out of memory" in report
    assert "97 output (asked 100)" in report
    assert "MISSED ttft.p95 < 500ms: observed 612.3 ms" in report


def test_a_sweep_is_one_table_by_rising_load():
    report = render_terminal(examples.sweep())
    steps = re.findall(r"(?m)^  (\d+) users .* (met|missed)$", report)
    assert steps == [("1", "met"), ("4", "met"), ("16", "met"), ("32", "missed"), ("64", "missed")]
    assert "MISSED" not in report
    assert report.endswith("PASS  capacity 16 users\n")


def crowded_target(**changes):
    findings = [
        examples.finding(each.id, title=each.title, fix=each.fix, observed="long " * 99, clients=["codex"])
        for each in CHECKS
    ]
    rows = [
        ClientRow(name=f"client-{number}", protocol=protocol, model="m", verdict=verdict, reason="why " * 40)
        for number in range(10)
        for protocol, verdict in (("openai-chat", "works"), ("openai-responses", "breaks"))
    ]
    return examples.target(findings, clients=rows, notes=["note " * 99] * 9, **changes)


@pytest.mark.parametrize("width", [40, 80])
@pytest.mark.parametrize("targets", [1, 2, 50])
def test_the_summary_fits_on_one_screen_whatever_was_found(targets, width):
    notices = [Notice(code="interrupted", message="word " * 99, remedy="word " * 99)] * 5
    result = ProbeResult(verdict="fail", targets=[crowded_target()] * targets, warnings=notices, problems=notices)
    lines = render_probe_summary(result, width, saved_in="out").splitlines()
    assert len(lines) <= 60
    assert any(line.startswith("FAIL  ") for line in lines[-8:])


def test_the_summary_leads_with_the_clients_and_then_what_the_reader_can_fix():
    theirs = examples.finding("status.server-error", fix="Their fix.")
    mine = examples.finding("gateway.html-error", severity="warning", fix="My fix.")
    rows = [ClientRow(name="codex", protocol="openai-responses", model="m", verdict="breaks", reason="It loses tools")]
    result = ProbeResult(verdict="fail", targets=[examples.target([theirs, mine], clients=rows)])
    summary = render_probe_summary(result)
    places = [summary.index(text) for text in ("codex", "It loses tools", "My fix.", "status.server-error")]
    assert places == sorted(places)
    assert ("Their fix." in summary, "Their fix." in render_terminal(result)) == (False, True)


def test_a_probe_for_a_client_explains_what_stops_it_whoever_can_fix_that():
    stopper = examples.finding("status.server-error", fix="Their fix.", clients=["codex"])
    result = ProbeResult(verdict="fail", clients=["codex"], targets=[examples.target([stopper])])
    assert "Their fix." in render_probe_summary(result)
