"""The `infercheck` command. Each subcommand imports its heavy dependencies only when it runs."""

import typer

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


def run() -> None:
    app()
