"""`infercheck report`."""

from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from infercheck import api
from infercheck.commands.options import Json, Out
from infercheck.errors import InputError

_LINES_AT_ONCE = 1000


class Format(StrEnum):
    TERMINAL = "terminal"
    JSON = "json"
    MARKDOWN = "markdown"
    JUNIT = "junit"
    HTML = "html"
    CSV = "csv"
    PROMETHEUS = "prometheus"


PrintFormat = Annotated[
    Format | None,
    typer.Option(
        "--format",
        case_sensitive=False,
        metavar="NAME",
        help=f"Print the result in this format: {', '.join(Format)}.",
        rich_help_panel="Output",
    ),
]


def report(
    result: Annotated[
        Path, typer.Argument(metavar="RESULT", help="A result.json, its folder, or the requests.jsonl of a killed run.")
    ],
    requests: Annotated[
        bool, typer.Option("--requests", help="Print a load run's requests as CSV, with a row for each.")
    ] = False,
    as_json: Json = False,
    print_format: PrintFormat = None,
    out: Out = None,
) -> None:
    """Show a saved result again, or rebuild its reports.

    It exits 0 whatever the verdict.

    \b
    Examples:
      infercheck report results/
      infercheck report result.json --format markdown
      infercheck report results/ --format csv
      infercheck report results/ --requests
      infercheck report killed/requests.jsonl --out killed/
    """
    from infercheck.commands.output import print_result_of

    if not requests:
        print_result_of(lambda _: api.read_result(result, out=out), out, chosen_format(as_json, print_format))
    elif as_json or out or print_format not in (None, Format.CSV):
        raise InputError("--requests only prints CSV", "The run's requests.jsonl has the same requests as JSON.")
    else:
        _print_requests(result)


def _print_requests(run: Path) -> None:
    from infercheck.commands.console import show
    from infercheck.load.request_rows import COLUMNS
    from infercheck.reports.csv import csv_lines

    lines = csv_lines(COLUMNS, api.read_requests(run))
    while text := "".join(islice(lines, _LINES_AT_ONCE)):
        show(text)


def chosen_format(as_json: bool, print_format: Format | None = None) -> Format:
    if as_json and print_format not in (None, Format.JSON):
        raise InputError(f"--json and --format {print_format} ask for different things", "Give one of them.")
    return Format.JSON if as_json else print_format or Format.TERMINAL
