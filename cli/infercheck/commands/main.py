"""The `infercheck` command. Each subcommand imports its heavy dependencies only when it runs."""

import sys
from typing import Annotated

import typer

from infercheck import __version__
from infercheck.api.errors import FolderInUse
from infercheck.commands import signals
from infercheck.commands.bad_input import clear_out_folder
from infercheck.commands.checks import checks
from infercheck.commands.compare import compare
from infercheck.commands.console import replace_closed_streams, show, show_error
from infercheck.commands.demo import demo
from infercheck.commands.help_page import PlainHelpCommand, PlainHelpGroup
from infercheck.commands.init import init
from infercheck.commands.load import load
from infercheck.commands.plan import plan
from infercheck.commands.probe import probe
from infercheck.commands.protos import protos
from infercheck.commands.report import report
from infercheck.commands.request import request
from infercheck.commands.schemas import schemas
from infercheck.commands.worker import worker
from infercheck.errors import InfercheckError, InputError, own_failure
from infercheck.results.redaction import secret_scope
from infercheck.start_up import trim_process

app = typer.Typer(
    cls=PlainHelpGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        show(f"infercheck {__version__}\n")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find what is misconfigured in a model server, and measure how much load it takes.

    The exit code is 0 for a pass, 1 if the server is at fault, 2 for bad input, and 3 if no verdict was possible.

    \b
    Examples:
      infercheck demo
      infercheck probe localhost:8000
      infercheck init localhost:8000 && infercheck load scenario.yaml
    """


_COMMANDS = (probe, load, plan, demo, init, checks, report, compare, worker, schemas, protos, request)
for command in _COMMANDS:
    app.command(cls=PlainHelpCommand)(command)


def run() -> None:
    trim_process()
    replace_closed_streams()
    signals.install()
    with secret_scope():
        _run_app()


def _run_app() -> None:
    try:
        app()
    except SystemExit as end:
        _leave(int(end.code or 0))
    except KeyboardInterrupt:
        signals.leave(130)
    except InfercheckError as error:
        _fail(error)
    except Exception as error:
        _fail(own_failure(error))


def _fail(error: InfercheckError) -> None:
    show_error("\n".join(filter(None, (f"error: {error.message}", error.hint))))
    # The other run may end at any moment, and its result must then stay.
    _leave(error.exit_code, keeps_out=isinstance(error, FolderInUse))


def _leave(exit_code: int, keeps_out: bool = False) -> None:
    if exit_code == InputError.exit_code and not keeps_out:
        clear_out_folder(sys.argv[1:], [command.__name__ for command in _COMMANDS])
    signals.leave(exit_code)
