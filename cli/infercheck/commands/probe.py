"""`infercheck probe`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from infercheck.commands import options
from infercheck.errors import InputError

_WHAT = "What to probe"
_GATE = "Gate"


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


def _split(values: list[str] | None) -> list[str]:
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def probe(
    urls: Annotated[list[str] | None, typer.Argument(metavar="URL", help="One or more endpoints.")] = None,
    model: Annotated[
        list[str] | None, _names("--model", "NAME", "Repeatable. Default: up to 4 of those listed.")
    ] = None,
    all_models: Annotated[
        bool, typer.Option("--all-models", help="Every listed model.", rich_help_panel=_WHAT)
    ] = False,
    protocol: Annotated[list[str] | None, _names("--protocol", "NAME", "Only these protocols.")] = None,
    level: Annotated[
        Level,
        typer.Option(
            case_sensitive=False,
            metavar="LEVEL",
            help="gentle (for production), standard or disruptive.",
            rich_help_panel=_WHAT,
        ),
    ] = Level.standard,
    only: Annotated[list[str] | None, _names("--only", "ID", "Only these checks or families.")] = None,
    skip: Annotated[list[str] | None, _names("--skip", "ID", "Not these checks or families.")] = None,
    input_file: Annotated[
        Path | None,
        typer.Option("--input", metavar="FILE", help="A valid tensor request (JSON).", rich_help_panel=_WHAT),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Targets, expected answers and waivers.", rich_help_panel=_WHAT)
    ] = None,
    prompt_budget: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Tokens of long prompts a model. Default: 4,000,000.", rich_help_panel=_WHAT
        ),
    ] = None,
    long_stream: Annotated[
        float | None,
        typer.Option(
            parser=options.parse_seconds, metavar="TIME", help="Hold one stream this long.", rich_help_panel=_WHAT
        ),
    ] = None,
    forbidden_key: Annotated[
        str | None,
        typer.Option(
            envvar="INFERCHECK_FORBIDDEN_KEY", metavar="KEY", help="A valid key to be refused.", rich_help_panel=_WHAT
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do not ask before a disruptive probe.", rich_help_panel=_WHAT)
    ] = False,
    fail_on: Annotated[
        FailOn, typer.Option(case_sensitive=False, help="The mildest finding that fails.", rich_help_panel=_GATE)
    ] = FailOn.error,
    require: Annotated[list[str] | None, _names("--require", "NAME", "Fail unless this protocol works.", _GATE)] = None,
    api_key: options.ApiKey = None,
    header: options.Headers = None,
    timeout: options.Timeout = None,
    wait: options.Wait = None,
    ca_bundle: options.CaBundle = None,
    client_cert: options.ClientCert = None,
    client_key: options.ClientKey = None,
    insecure: options.Insecure = False,
    as_json: options.Json = False,
    out: options.Out = None,
    baseline: options.Baseline = None,
    verbose: options.Verbose = False,
) -> None:
    """Try every protocol on an endpoint, and say what is misconfigured.

    \b
    Examples:
      infercheck probe localhost:8000
      infercheck probe https://llm.example.com/v1 --level gentle --wait 5m
      infercheck probe localhost:8080 grpc://localhost:8081 --input row.json
    """
    from infercheck.commands.console import progress
    from infercheck.commands.output import prepare_out, publish
    from infercheck.inputs.yaml_file import read_yaml
    from infercheck.probe import runner
    from infercheck.probe.config import ProbeConfig
    from infercheck.probe.registry import select_checks
    from infercheck.probe.settings import DEFAULT_PROMPT_BUDGET, Settings
    from infercheck.probe.targets import TargetDefaults, gather_targets
    from infercheck.protocols.registry import PROTOCOLS, protocols_named
    from infercheck.results.base import EXIT_CODES
    from infercheck.results.compare import against_baseline
    from infercheck.results.probe import ProbeResult
    from infercheck.results.store import load_result
    from infercheck.transport.endpoint import Tls

    written = read_yaml(config, ProbeConfig).value if config else ProbeConfig()
    tls = Tls(ca_bundle, client_cert, client_key, insecure)
    defaults = TargetDefaults(
        api_key, forbidden_key, options.parse_headers(header), tls, timeout or 30.0, model or (), input_file
    )
    targets = gather_targets(urls or (), written, defaults)
    checks = select_checks(level.value, _split(only), _split(skip))
    required = tuple(protocols_named(name)[0].name for name in _split(require))
    chosen = {protocols_named(name)[0].name for name in _split(protocol)}
    needed = {*chosen, *required, *(each.protocol for each in written.expect)}
    settings = Settings(
        level=level.value,
        protocols=tuple(each for each in PROTOCOLS if each.name in needed) if chosen else PROTOCOLS,
        required=required,
        all_models=all_models,
        prompt_budget=DEFAULT_PROMPT_BUDGET if prompt_budget is None else prompt_budget,
        long_stream_s=long_stream,
        wait_s=wait,
    )
    earlier = load_result(baseline) if baseline else None
    if earlier is not None and not isinstance(earlier, ProbeResult):
        raise InputError(f"{baseline} is the result of a load run, not of a probe")
    if out:
        prepare_out(out)
    if level is Level.disruptive and not yes and sys.stdin.isatty():
        question = "A disruptive probe sends requests that have crashed real servers. Go on?"
        if not typer.confirm(question, err=True):
            raise InputError("nothing was sent", "Use --level standard on a server that matters.")
    with progress() as say:
        result = runner.probe(targets, settings, checks, written.waivers, fail_on.value, say)
    if earlier is not None:
        result = against_baseline(earlier, result)
    publish(result, out, as_json)
    raise typer.Exit(EXIT_CODES[result.verdict])
