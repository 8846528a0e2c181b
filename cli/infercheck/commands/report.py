"""`infercheck report`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from infercheck.commands.options import Json, Out
from infercheck.errors import InputError

if TYPE_CHECKING:
    from infercheck.results.store import AnyResult

_RECORDS_FILE = "requests.jsonl"


class Format(StrEnum):
    TERMINAL = "terminal"
    JSON = "json"
    MARKDOWN = "markdown"
    JUNIT = "junit"
    HTML = "html"


PrintFormat = Annotated[
    Format | None,
    typer.Option(
        "--format", case_sensitive=False, metavar="NAME", help=f"{', '.join(Format)}.", rich_help_panel="Output"
    ),
]


def report(
    result: Annotated[
        Path, typer.Argument(metavar="RESULT", help="A result.json, its folder, or the requests.jsonl of a killed run.")
    ],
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
      infercheck report killed/requests.jsonl --out killed/
    """
    deliver(read_result(result), out, as_json, print_format)


def read_result(path: Path) -> "AnyResult":
    from infercheck.results.store import RESULT_FILE, load_result

    if path.is_dir() and not (path / RESULT_FILE).exists() and (path / _RECORDS_FILE).exists():
        path /= _RECORDS_FILE
    if path.suffix.lower() != ".jsonl":
        return load_result(path)

    from infercheck.load.rebuild import rebuild

    return rebuild(path)


def deliver(result: "AnyResult", out: Path | None, as_json: bool, print_format: Format | None) -> None:
    from infercheck.commands.output import prepare_out, publish
    from infercheck.reports import files

    if as_json and print_format not in (None, Format.JSON):
        raise InputError(f"--json and --format {print_format} ask for different things", "Give one of them.")
    if out is not None:
        prepare_out(out)
    publish(result, out, as_json, files.RENDERERS.get(print_format or Format.TERMINAL))
