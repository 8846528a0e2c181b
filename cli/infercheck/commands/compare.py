"""`infercheck compare`."""

from pathlib import Path
from typing import Annotated

import typer

from infercheck import api
from infercheck.commands.options import Json, Out
from infercheck.commands.report import PrintFormat, chosen_format

MinEffect = Annotated[
    str | None,
    typer.Option(
        metavar="SHARE", help="Ignore changes in a load figure that are smaller than this. The default is 10%."
    ),
]


def compare(
    baseline: Annotated[Path, typer.Argument(metavar="BASELINE", help="The earlier result.json, or its folder.")],
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="The newer result.json, or its folder.")],
    min_effect: MinEffect = None,
    as_json: Json = False,
    print_format: PrintFormat = None,
    out: Out = None,
) -> None:
    """Compare a result with an earlier one.

    A probe fails only if it has new findings. A load run fails if it misses a gate or has regressed.

    \b
    Examples:
      infercheck compare before/ after/
      infercheck compare baseline.json result.json --min-effect 5% --out compared/
    """
    from infercheck.commands.output import exit_with, print_result_of

    chosen = chosen_format(as_json, print_format)
    exit_with(print_result_of(lambda _: api.compare(baseline, result, min_effect=min_effect, out=out), out, chosen))
