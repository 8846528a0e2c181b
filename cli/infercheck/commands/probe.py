"""`infercheck probe`."""

import sys
from contextlib import suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from infercheck import api
from infercheck.commands import options
from infercheck.commands.report import chosen_format
from infercheck.commands.results_folder import folder_for_run
from infercheck.errors import InputError

_WHAT = "What to probe"
_GATE = "Gate"
_DRIFT = "Drift"


class Level(StrEnum):
    gentle = "gentle"
    standard = "standard"
    disruptive = "disruptive"


class FailOn(StrEnum):
    error = "error"
    warning = "warning"


def _names(flag: str, metavar: str, help_text: str, panel: str = _WHAT) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(flag, metavar=metavar, help=help_text, rich_help_panel=panel)
    return option


def probe(
    urls: Annotated[
        list[str] | None, typer.Argument(metavar="URL", help="One or more servers, such as localhost:8000.")
    ] = None,
    targets: Annotated[
        Path | None,
        _names(
            "--targets",
            "FILE",
            "Probe the URLs in this file, or the output of `kubectl get isvc -o json`. With -, read standard input.",
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        _names("--model", "NAME", "Probe this model. Can be repeated. By default, up to 4 listed models are probed."),
    ] = None,
    all_models: Annotated[
        bool, typer.Option("--all-models", help="Probe every model that the server lists.", rich_help_panel=_WHAT)
    ] = False,
    protocol: Annotated[
        list[str] | None, _names("--protocol", "NAME", "Try only these protocols, separated by commas.")
    ] = None,
    client: Annotated[
        list[str] | None,
        _names(
            "--client",
            "NAME",
            "Probe only as these clients, at their real request sizes, and fail only for what they would meet: "
            "openai-python, anthropic-python, openai-agents, langchain, pydantic-ai, vercel-ai, claude-code, codex, "
            "opencode or browser.",
        ),
    ] = None,
    level: Annotated[
        Level,
        typer.Option(
            case_sensitive=False,
            metavar="LEVEL",
            help="How hard to probe: gentle (safe for production), standard, or disruptive (may crash the server).",
            rich_help_panel=_WHAT,
        ),
    ] = Level.standard,
    only: Annotated[
        list[str] | None, _names("--only", "ID", "Run only these checks or families, separated by commas.")
    ] = None,
    skip: Annotated[list[str] | None, _names("--skip", "ID", "Leave out these checks or families.")] = None,
    input_file: Annotated[
        Path | None,
        typer.Option(
            "--input",
            metavar="FILE",
            help="Also send your own requests: a body, a curl command, a HAR, a log or prompts. For a tensor model or "
            "a plain JSON route, one valid request.",
            rich_help_panel=_WHAT,
        ),
    ] = None,
    column: options.Columns = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Read targets, expected answers and waivers from this YAML file.",
            rich_help_panel=_WHAT,
        ),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(
            parser=options.parse_seconds,
            metavar="TIME",
            help="Stop within this time, such as 60s. The main checks run first, and any left out are listed.",
            rich_help_panel=_WHAT,
        ),
    ] = None,
    prompt_budget: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Allow this many tokens of long prompts. By default a self-hosted engine gets 4,000,000 for each "
            "model, and a whole run spends under 200,000 on all other servers, which may bill for them.",
            rich_help_panel=_WHAT,
        ),
    ] = None,
    explore: Annotated[
        float | None,
        typer.Option(
            parser=options.parse_seconds,
            metavar="TIME",
            help="With --level disruptive, keep drawing deeper combinations and overlapping groups of valid requests "
            "for this long, such as 10m. On a server that may bill, this allows 300,000 more tokens a minute, unless "
            "--prompt-budget is given.",
            rich_help_panel=_WHAT,
        ),
    ] = None,
    seed: Annotated[
        int | None,
        _names("--seed", "N", "Have --explore draw the same requests as an earlier run. By default, each run differs."),
    ] = None,
    long_stream: Annotated[
        float | None,
        typer.Option(
            parser=options.parse_seconds,
            metavar="TIME",
            help="Keep one stream open this long, to find a proxy's timeout.",
            rich_help_panel=_WHAT,
        ),
    ] = None,
    forbidden_key: Annotated[
        str | None,
        typer.Option(
            envvar="INFERCHECK_FORBIDDEN_KEY",
            metavar="KEY",
            help="Check that this key, which is valid elsewhere, is refused.",
            rich_help_panel=_WHAT,
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do not ask before a disruptive probe.", rich_help_panel=_WHAT)
    ] = False,
    fail_on: Annotated[
        FailOn,
        typer.Option(
            case_sensitive=False,
            metavar="SEVERITY",
            help="Fail on findings of this severity or worse: error or warning.",
            rich_help_panel=_GATE,
        ),
    ] = FailOn.error,
    require: Annotated[list[str] | None, _names("--require", "NAME", "Fail unless this protocol works.", _GATE)] = None,
    reference: Annotated[
        str | None,
        _names(
            "--reference",
            "URL_OR_RESULT",
            "Fail if the model differs from this trusted endpoint, or from the saved result of a probe.",
            _DRIFT,
        ),
    ] = None,
    reference_key: Annotated[
        str | None,
        typer.Option(
            envvar="INFERCHECK_REFERENCE_KEY",
            metavar="KEY",
            help="The API key of the reference, which never gets the target's key or headers.",
            rich_help_panel=_DRIFT,
        ),
    ] = None,
    reference_model: Annotated[
        str | None, _names("--reference-model", "NAME", "The model's name on the reference, if it has several.", _DRIFT)
    ] = None,
    drift_limit: Annotated[
        float | None,
        typer.Option(
            metavar="DISTANCE",
            help="Report drift only above this distance, from 0 to 1. By default, a text model fails above 0.05.",
            rich_help_panel=_DRIFT,
        ),
    ] = None,
    api_key: options.ApiKey = None,
    api_key_file: options.ApiKeyFile = None,
    api_key_command: options.ApiKeyCommand = None,
    header: options.Headers = None,
    extra: options.Extra = None,
    timeout: options.Timeout = None,
    wait: options.Wait = None,
    ca_bundle: options.CaBundle = None,
    client_cert: options.ClientCert = None,
    client_key: options.ClientKey = None,
    insecure: options.Insecure = False,
    as_json: options.Json = False,
    out: options.Out = None,
    save_replies: options.SaveReplies = False,
    baseline: options.Baseline = None,
    verbose: options.Verbose = False,
) -> None:
    """Try every protocol on an endpoint, and say what is misconfigured.

    \b
    Examples:
      infercheck probe localhost:8000
      infercheck probe https://llm.example.com/v1 --level gentle --wait 5m
      infercheck probe localhost:8080 grpc://localhost:8081 --input row.json
      kubectl get inferenceservices -o json | infercheck probe --targets - --level gentle
      infercheck probe new:8000 --input litellm.jsonl --reference old:8000
      infercheck probe localhost:5000/invocations --input request.json
    """
    from infercheck.commands.output import SUMMARY, exit_with, print_result_of

    if level is Level.disruptive and not yes and sys.stdin.isatty():
        _confirm_disruptive()
    run = partial(
        api.probe,
        urls,
        targets=targets,
        model=model,
        all_models=all_models,
        protocol=protocol,
        client=client,
        level=level.value,
        only=only,
        skip=skip,
        input=input_file,
        column=column,
        extra=extra,
        config=config,
        budget=budget,
        prompt_budget=prompt_budget,
        long_stream=long_stream,
        explore=explore,
        seed=seed,
        forbidden_key=forbidden_key,
        fail_on=fail_on.value,
        require=require,
        reference=reference,
        reference_key=reference_key,
        reference_model=reference_model,
        drift_limit=drift_limit,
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
        baseline=baseline,
        save_replies=save_replies,
    )
    shown = chosen_format(as_json) if as_json or verbose else SUMMARY
    with folder_for_run(out, required=False) as folder:
        exit_with(print_result_of(lambda progress: run(out=folder, progress=progress), folder, shown))


def _confirm_disruptive() -> None:
    with suppress(typer.Abort):
        if typer.confirm("A disruptive probe sends requests that have crashed real servers. Go on?", err=True):
            return
    raise InputError("nothing was sent", "Use --level standard on a server that matters.")
