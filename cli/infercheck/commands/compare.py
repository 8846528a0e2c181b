"""`infercheck compare`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from infercheck import api
from infercheck.commands.options import Json, Out
from infercheck.commands.report import PrintFormat, chosen_format

MinEffect = Annotated[
    str | None,
    typer.Option(metavar="SHARE", help="Ignore differences smaller than this. The default is 10%, or 5% when ranking."),
]


def compare(
    baseline: Annotated[Path, typer.Argument(metavar="BASELINE", help="The earlier result.json, or its folder.")],
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="The newer result.json, or its folder.")],
    others: Annotated[
        list[Path] | None,
        typer.Argument(metavar="MORE", help="More results, to rank them all.", show_default=False),
    ] = None,
    rank: Annotated[bool, typer.Option("--rank", help="Rank the results, even if there are only two.")] = False,
    trend: Annotated[bool, typer.Option("--trend", help="Show the results of one scenario over time.")] = False,
    min_effect: MinEffect = None,
    as_json: Json = False,
    print_format: PrintFormat = None,
    out: Out = None,
) -> None:
    """Compare a result with an earlier one, or rank several.

    With two results, a probe fails only if it has new findings, and a load run if it misses a gate or has regressed.

    Three or more are ranked by capacity and cost, or shown as a trend if they repeat one test. Both exit 0.

    \b
    Examples:
      infercheck compare before/ after/
      infercheck compare baseline.json result.json --min-effect 5% --out compared/
      infercheck compare bf16/ fp8/ int4/ --out ranking/
      infercheck compare nightly/* --trend
    """
    from infercheck.commands.output import exit_with, print_result_of

    chosen = chosen_format(as_json, print_format)
    run = partial(api.compare, baseline, result, *others or (), rank=rank, trend=trend, min_effect=min_effect, out=out)
    exit_with(print_result_of(lambda _: run(), out, chosen))
