"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

_CONNECTION = "Connection"
_OUTPUT = "Output"


def parse_seconds(text: str) -> float:
    from infercheck.inputs.quantities import parse_duration

    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    if seconds <= 0:
        raise typer.BadParameter("must be longer than 0")
    return seconds


def _file(help_text: str, panel: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        exists=True, dir_okay=False, metavar="FILE", help=help_text, rich_help_panel=panel
    )
    return option


ApiKey = Annotated[
    str | None,
    typer.Option(
        envvar="INFERCHECK_API_KEY", metavar="KEY", help="Send this key as a bearer token.", rich_help_panel=_CONNECTION
    ),
]
ApiKeyFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Read the key from this file, and again whenever it changes.", rich_help_panel=_CONNECTION
    ),
]
ApiKeyCommand = Annotated[
    str | None,
    typer.Option(
        metavar="COMMAND",
        help="Get the key from this shell command, and again before it expires or when it is refused.",
        rich_help_panel=_CONNECTION,
    ),
]
Headers = Annotated[
    list[str] | None,
    typer.Option(
        "--header",
        "-H",
        metavar="TEXT",
        help="Send this header, written as 'Name: value'. Can be repeated.",
        rich_help_panel=_CONNECTION,
    ),
]
Extra = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE",
        help="Add this field to the body of every request. It also takes a JSON object, and can be repeated.",
        rich_help_panel=_CONNECTION,
    ),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        parser=parse_seconds,
        metavar="TIME",
        help="Give up on a request after this long, such as 30s.",
        rich_help_panel=_CONNECTION,
    ),
]
CaBundle = Annotated[Path | None, _file("Trust the certificate authorities in this PEM file.", _CONNECTION)]
ClientCert = Annotated[Path | None, _file("Present the client certificate in this PEM file.", _CONNECTION)]
ClientKey = Annotated[Path | None, _file("Read the client certificate's key from this PEM file.", _CONNECTION)]
Insecure = Annotated[
    bool, typer.Option("--insecure", "-k", help="Do not verify the server's certificate.", rich_help_panel=_CONNECTION)
]
Wait = Annotated[
    float | None,
    typer.Option(
        parser=parse_seconds,
        metavar="TIME",
        help="Wait up to this long for the model to become ready.",
        rich_help_panel=_CONNECTION,
    ),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON, and nothing else.", rich_help_panel=_OUTPUT)
]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Save the result and reports in this folder. An earlier run's files move to its previous/ folder, "
        "and no other file is touched. By default each run gets a folder in infercheck-results/.",
        rich_help_panel=_OUTPUT,
    ),
]
WorkerSecret = Annotated[
    str | None,
    typer.Option(
        envvar="INFERCHECK_WORKER_SECRET",
        metavar="SECRET",
        help="The secret that a master with --expect-workers shares with its workers. Prefer the variable.",
        rich_help_panel="Workers",
    ),
]
SaveReplies = Annotated[
    bool,
    typer.Option(
        "--save-replies",
        help="Show and save the text of your own prompts, and of the replies to them. By default only their place in "
        "your file is named.",
        rich_help_panel=_OUTPUT,
    ),
]
Baseline = Annotated[
    Path | None,
    typer.Option(
        metavar="RESULT", help="Compare with this earlier result.json, or its folder.", rich_help_panel=_OUTPUT
    ),
]


def _start_logging(verbose: bool) -> bool:
    if verbose:
        from infercheck.commands.console import log_to_stderr

        log_to_stderr()
    return verbose


Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose",
        "-v",
        callback=_start_logging,
        help="Log each request and decision to standard error, and print a probe's report in full.",
        rich_help_panel=_OUTPUT,
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=FIELD",
        help="Say where a log of your own keeps time, request, prompt_tokens, output_tokens, session, model, ttft_ms "
        "or latency_ms. FIELD is JMESPath, as in request=call.body. Can be repeated.",
    ),
]
