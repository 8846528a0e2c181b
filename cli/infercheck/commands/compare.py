"""`infercheck compare`."""

from pathlib import Path
from typing import Annotated

import typer

from infercheck.commands.options import Json, Out
from infercheck.commands.report import PrintFormat, deliver, read_result


def _parse_share(text: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        share = float(number) / (100 if "%" in text else 1)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a share such as 10% or 0.1") from None
    if share >= 1 and "%" not in text:
        raise typer.BadParameter(f"without % it is a fraction of 1; did you mean {number}%?")
    if not 0 <= share <= 10:
        raise typer.BadParameter("must be from 0% to 1000%")
    return share


MinEffect = Annotated[
    float | None,
    typer.Option(parser=_parse_share, metavar="SHARE", help="For load, the least change that counts. Default: 10%."),
]


def compare(
    baseline: Annotated[Path, typer.Argument(metavar="BASELINE", help="The earlier result.json, or its folder.")],
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="The result to judge against it.")],
    min_effect: MinEffect = None,
    as_json: Json = False,
    print_format: PrintFormat = None,
    out: Out = None,
) -> None:
    """Judge a result against an earlier one.

    A probe fails on new findings only; a load run on its gates or a regression.

    \b
    Examples:
      infercheck compare before/ after/
      infercheck compare baseline.json result.json --min-effect 5% --out compared/
    """
    from infercheck.results.base import EXIT_CODES
    from infercheck.results.compare import MIN_EFFECT, against_baseline

    effect = MIN_EFFECT if min_effect is None else min_effect
    compared = against_baseline(read_result(baseline), read_result(result), effect)
    deliver(compared, out, as_json, print_format)
    raise typer.Exit(EXIT_CODES[compared.verdict])
