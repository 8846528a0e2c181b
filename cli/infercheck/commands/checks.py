"""`infercheck checks`."""

from typing import Annotated

import typer


def checks(
    name: Annotated[
        str | None, typer.Argument(metavar="ID", help="Explain this check, or this family of checks.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print every check's explanation as Markdown.")] = False,
) -> None:
    """List the probe's checks, or explain one.

    \b
    Examples:
      infercheck checks
      infercheck checks hidden.stream-error
    """
    from infercheck.commands.console import show
    from infercheck.probe import check_docs
    from infercheck.probe.registry import checks_named

    if markdown:
        show(check_docs.page())
    else:
        show("\n".join(map(check_docs.explanation, checks_named(name))) if name else check_docs.listing())
