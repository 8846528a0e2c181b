"""`infercheck plan`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from infercheck import api
from infercheck.api.planning import DEFAULT_MAX_USERS
from infercheck.commands import options
from infercheck.commands.report import PrintFormat, chosen_format
from infercheck.commands.results_folder import folder_for_run


def _question(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel="What to plan for")


def _target(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel="What is measured")


def plan(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="URL|RESULT...",
            help="A server's URL, a saved plan, or the results of one or more load runs.",
            show_default=False,
        ),
    ],
    rate: Annotated[
        str | None, _question("N", "Count the replicas for this many requests a second. Default: the log's rate.")
    ] = None,
    gate: Annotated[
        list[str] | None,
        _question("RULE", "Keep to this limit on a latency, such as 'ttft.p95 < 800ms'. Can be repeated."),
    ] = None,
    prompt_tokens: Annotated[
        str | None, _question("N", "Prompts are this long, or spread as in '{mean: 900, stddev: 300}'. Default: 128.")
    ] = None,
    output_tokens: Annotated[str | None, _question("N", "Answers are this long, or spread. Default: 128.")] = None,
    replay: Annotated[
        Path | None, _question("FILE", "Take the lengths and arrival times from this log. Its text is never sent.")
    ] = None,
    column: options.Columns = None,
    gpu_hour_price: Annotated[
        str | None, _question("PRICE", "The price of one GPU for an hour. With --gpus, adds the cost.")
    ] = None,
    replicas: Annotated[str | None, _target("N", "The number of replicas behind the target. Default: 1.")] = None,
    gpus: Annotated[str | None, _target("N", "The number of GPUs behind the target, in all its replicas.")] = None,
    model: Annotated[str | None, _target("NAME", "Ask for this model.")] = None,
    protocol: Annotated[str | None, _target("NAME", "Use this protocol, such as openai-chat.")] = None,
    max_users: Annotated[
        int, _target("N", "Stop adding users at this many, even if the server is not yet full.")
    ] = DEFAULT_MAX_USERS,
    duration: Annotated[
        str | None, _target("TIME", "Test the planned rate for this long. Default: 20s, or five replies' time.")
    ] = None,
    workers: Annotated[int, _target("N", "Send from this many local processes.")] = 1,
    api_key: options.ApiKey = None,
    api_key_file: options.ApiKeyFile = None,
    api_key_command: options.ApiKeyCommand = None,
    header: options.Headers = None,
    extra: options.Extra = None,
    timeout: options.Timeout = None,
    ca_bundle: options.CaBundle = None,
    client_cert: options.ClientCert = None,
    client_key: options.ClientKey = None,
    insecure: options.Insecure = False,
    wait: options.Wait = None,
    json: options.Json = False,
    print_format: PrintFormat = None,
    out: options.Out = None,
    verbose: options.Verbose = False,
) -> None:
    """Say how many replicas a load needs, and what limits each.

    Given a URL, it fills the server with a few short stages, so other users will notice. It fits a model of the
    engine, simulates your traffic, and then runs at the planned rate to see whether it was right.

    Given a saved plan or load results, it sends nothing. Flags that you leave out keep their saved values.

    \b
    Examples:
      infercheck plan localhost:8000 --rate 40 --gate 'ttft.p95 < 800ms' --out plan/
      infercheck plan localhost:8000 --replay requests.csv --gate 'tpot.p95 < 50ms'
      infercheck plan plan/ --rate 200 --prompt-tokens 2000 --gpus 1 --gpu-hour-price 3
      infercheck plan sweep/ --rate 40 --gate 'e2e.p99 < 20s'
    """
    from infercheck.commands.output import exit_with, print_result_of

    print_as = chosen_format(json, print_format)
    with folder_for_run(out, required=False) as folder:
        run = partial(
            api.plan,
            *sources,
            rate=rate,
            gate=gate,
            prompt_tokens=prompt_tokens,
            output_tokens=output_tokens,
            replay=replay,
            column=column,
            replicas=replicas,
            gpus=gpus,
            gpu_hour_price=gpu_hour_price,
            model=model,
            protocol=protocol,
            extra=extra,
            max_users=max_users,
            duration=duration,
            workers=workers,
            api_key=api_key,
            api_key_file=api_key_file,
            api_key_command=api_key_command,
            header=header,
            timeout=timeout,
            wait=wait,
            ca_bundle=ca_bundle,
            client_cert=client_cert,
            client_key=client_key,
            insecure=insecure,
            out=folder,
        )
        exit_with(print_result_of(lambda progress: run(progress=progress), folder, print_as))
