"""`infercheck request`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from infercheck.api import arguments
from infercheck.commands import options
from infercheck.errors import InputError


def request(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that --input can read.", show_default=False)],
    row: Annotated[
        str | None,
        typer.Argument(metavar="ROW", help="As reports name it, such as 'line 3'. By default, the first request."),
    ] = None,
    column: options.Columns = None,
    changes: Annotated[
        str, typer.Option(metavar="JSON", help="What a probe changed in the request. Its findings fill this in.")
    ] = "{}",
) -> None:
    """Print one request of your own file as JSON. Nothing is sent.

    A finding that needs your text pipes this into curl, so that the report does not have to quote it.

    \b
    Example:
      infercheck request litellm.jsonl 'line 12'
    """
    from infercheck.inputs.json_file import parse_json
    from infercheck.probe.own.bodies import body_at

    if not isinstance(parsed := parse_json(changes, Path("--changes")), dict):
        raise InputError("--changes must be a JSON object")
    typer.echo(json.dumps(body_at(file, row, arguments.columns(column), parsed)))
