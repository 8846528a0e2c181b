"""Calls the API with live progress, and prints the result.

The reports are imported only once there is a result, so that a load run's workers start without waiting for them.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeVar

import typer

from infercheck.api import Interrupted, NotSaved
from infercheck.commands.console import page_width, progress, show, show_error, wants_colour
from infercheck.results.events import Listener
from infercheck.results.notice_codes import NoticeCode

if TYPE_CHECKING:
    from infercheck.results.base import Notice
    from infercheck.results.store import Reportable

ResultT = TypeVar("ResultT", bound="Reportable")

SUMMARY = "summary"
"""The format in which `probe` prints by default."""


def print_result_of(call: Callable[[Listener], ResultT], out: Path | None, print_format: str = "terminal") -> ResultT:
    """The result is printed even if the run was interrupted, or its files could not be saved."""
    try:
        with progress() as listener:
            result = call(listener)
    except Interrupted as interrupt:
        print_result(interrupt.result, out, print_format)
        raise
    except NotSaved as failure:
        print_result(failure.result, None, print_format)
        raise
    print_result(result, out, print_format)
    return result


def print_result(result: "Reportable", saved_in: Path | None, print_format: str = "terminal") -> None:
    from infercheck.reports.files import RENDERERS
    from infercheck.reports.terminal import render_probe_summary, render_terminal

    _append_step_summary(result)
    if print_format in RENDERERS:
        show(RENDERERS[print_format](result))
    elif print_format == SUMMARY and result.kind == "probe":
        show(render_probe_summary(result, page_width(), wants_colour(), str(saved_in) if saved_in else None))
        return
    elif not _why_no_stage_ran(result):
        show(render_terminal(result, page_width(), wants_colour(), str(saved_in) if saved_in else None))
        return
    if saved_in:
        show_error(f"Saved in {saved_in}")
    if problem := _why_no_stage_ran(result):
        show_error("\n".join(filter(None, (f"error: {problem.message}", problem.remedy))))


def exit_with(result: "Reportable") -> NoReturn:
    from infercheck.results.base import EXIT_CODES

    raise typer.Exit(EXIT_CODES[result.verdict])


def _why_no_stage_ran(result: "Reportable") -> "Notice | None":
    codes = (NoticeCode.NOT_READY, NoticeCode.NOT_BEGUN)
    return next((each for each in result.problems if result.kind in ("load", "plan") and each.code in codes), None)


def _append_step_summary(result: "Reportable") -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        from infercheck.reports.markdown import render_markdown

        try:
            with Path(path).open("a", encoding="utf-8") as summary:
                summary.write(f"\n{render_markdown(result)}")
        except OSError as error:
            show_error(f"Could not append to GITHUB_STEP_SUMMARY: {error.strerror}.")
