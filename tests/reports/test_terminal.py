import re

import pytest

from infercheck.reports.terminal import render_terminal
from infercheck.results.load import Distribution
from infercheck.results.probe import FAMILIES, ProbeResult
from tests.reports import examples


def unwrapped(result):
    return " ".join(render_terminal(result).split())


def matrix_row(report, label):
    marks = next(line for line in report.splitlines() if line.startswith(f"  {label} ")).removeprefix(f"  {label}")
    return dict(zip(FAMILIES, marks.split(), strict=True))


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
    marked = {family: mark for family, mark in matrix_row(report, "openai-chat").items() if mark != "."}
    assert marked == {"response": "ok", "status": "ERR", "hidden": "~", "parameter": "?", "usage": "WRN"}
    assert matrix_row(report, "any route")["auth"] == "ERR"
    assert "not offered: tgi, kserve-v1" in report


def test_a_protocol_that_is_not_offered_gets_a_row_for_its_finding():
    report = render_terminal(examples.probe(examples.finding("mismatch.server-error", "kserve-v1")))
    assert matrix_row(report, "kserve-v1")["mismatch"] == "ERR"
    assert "not offered: tgi\n" in report


def test_findings_with_one_cause_are_shown_once_and_errors_come_first():
    result = examples.probe(
        examples.finding("usage.missing", severity="warning", title="No usage", curl="curl other"),
        examples.finding(),
        examples.finding(protocol="openai-completions", cases=["prompt as a number"]),
    )
    report = unwrapped(result)
    assert render_terminal(result).count(f"  {examples.CURL}\n") == 1
    assert "POST /openai-chat, POST /openai-completions" in report
    assert "prompt as a number" in report
    assert report.index("answered with 500") < report.index("No usage")
    assert report.endswith("FAIL 1 error, 1 warning")


def test_another_cause_or_standing_against_the_baseline_is_shown_apart():
    others = [examples.finding(model="a", cause="hang"), examples.finding(model="b", baseline="unchanged")]
    assert unwrapped(examples.probe(examples.finding(), *others)).count("answered with 500") == 3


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
