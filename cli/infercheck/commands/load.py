"""`infercheck load`."""

import sys
import time
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from infercheck.commands import options
from infercheck.commands.worker import DEFAULT_PORT, parse_address, parse_connection_flags
from infercheck.errors import CouldNotTell, InputError, NotReady

if TYPE_CHECKING:
    from infercheck.load.engine.messages import ProcessConfig
    from infercheck.load.engine.worker_pool import WorkerPool
    from infercheck.results.load import LoadResult

RESULTS = Path("infercheck-results")
MAX_WORKERS = 256

_RECORDS = "requests.jsonl"


def _override(metavar: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, rich_help_panel="In place of the scenario's values")


def _engine(help_text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel="Workers", **settings)


def load(
    scenario: Annotated[Path, typer.Argument(metavar="SCENARIO", help="A YAML file; `infercheck init` writes one.")],
    url: Annotated[str | None, _override("URL", "The server.", "--url")] = None,
    model: Annotated[str | None, _override("NAME", "The model.")] = None,
    protocol: Annotated[str | None, _override("NAME", "The protocol, such as openai-chat.")] = None,
    users: Annotated[str | None, _override("N", "A closed loop; 1,4,16 is a sweep.")] = None,
    rate: Annotated[str | None, _override("N", "An open loop, in requests a second.")] = None,
    requests: Annotated[str | None, _override("N", "For each stage.")] = None,
    duration: Annotated[str | None, _override("TIME", "For each stage, such as 30s.")] = None,
    prompt_tokens: Annotated[str | None, _override("N", "The length of prompts.")] = None,
    output_tokens: Annotated[str | None, _override("N", "The length of answers.")] = None,
    seed: Annotated[str | None, _override("N", "Decides lengths and arrivals.")] = None,
    gate: Annotated[list[str] | None, _override("RULE", "A further gate; repeatable.")] = None,
    settings: Annotated[list[str] | None, _override("KEY=VALUE", "Any other: stages.0.think=2s.", "--set")] = None,
    workers: Annotated[
        int | None,
        _engine("Processes on this machine: 1, or 0 with --expect-workers.", metavar="N", min=0, max=MAX_WORKERS),
    ] = None,
    expect_workers: Annotated[
        int, _engine("Also wait for this many `infercheck worker`s.", metavar="N", min=0, max=MAX_WORKERS)
    ] = 0,
    bind: Annotated[str, _engine("Where they join.", metavar="HOST:PORT")] = f"127.0.0.1:{DEFAULT_PORT}",
    web: Annotated[bool, _engine("Serve Locust's live page on loopback.", "--web")] = False,
    web_port: Annotated[int, _engine("Its port.", metavar="PORT", min=0, max=65535)] = 8089,
    api_key: options.ApiKey = None,
    header: options.Headers = None,
    timeout: options.Timeout = None,
    ca_bundle: options.CaBundle = None,
    client_cert: options.ClientCert = None,
    client_key: options.ClientKey = None,
    insecure: options.Insecure = False,
    wait: options.Wait = None,
    baseline: options.Baseline = None,
    json: options.Json = False,
    out: options.Out = None,
    verbose: options.Verbose = False,
) -> None:
    """Measure a server under load, counting only real answers.

    Every run is saved. Without --out, it gets a folder of its own in infercheck-results/.

    \b
    Examples:
      infercheck load chat.yaml
      infercheck load chat.yaml --url localhost:8000 --users 1,4,16 --duration 30s
      infercheck load chat.yaml --gate 'ttft.p95 < 500ms' --baseline last-week/
      infercheck load chat.yaml --rate 2000 --workers 4
    """
    from infercheck.load.engine.messages import ProcessConfig
    from infercheck.load.engine.worker_pool import WorkerPool

    overrides = {"url": url, "model": model, "protocol": protocol, "users": users, "rate": rate, "seed": seed}
    overrides |= {"requests": requests, "duration": duration, "timeouts.request": f"{timeout:f}s" if timeout else None}
    overrides |= {"prompt_tokens": prompt_tokens, "output_tokens": output_tokens} | _parse_settings(settings)
    host, port = parse_address(bind) if expect_workers else ("127.0.0.1", 0)
    connection = parse_connection_flags(api_key, header, ca_bundle, client_cert, client_key, insecure)
    config = ProcessConfig(
        role="alone", host=host, port=port, web_port=web_port if web else None, connection=connection
    )
    if workers == 0 and not expect_workers:
        raise InputError("--workers 0 leaves nobody to make the load", "Add --expect-workers.")
    # The children start first, so that they import Locust while this process reads the scenario.
    with WorkerPool(int(not expect_workers) if workers is None else workers, expect_workers) as pool:
        code = run_scenario(scenario, {**overrides, "gate": gate}, pool, config, wait, baseline, out, json)
    raise typer.Exit(code)


def run_scenario(
    path: Path,
    overrides: dict[str, Any],
    pool: "WorkerPool",
    config: "ProcessConfig",
    wait_s: float | None = None,
    baseline: Path | None = None,
    out: Path | None = None,
    as_json: bool = False,
) -> int:
    from infercheck.commands.console import progress
    from infercheck.commands.output import prepare_out, publish
    from infercheck.load.engine.worker_pool import StatusOutput
    from infercheck.load.runner.interrupts import Interrupts
    from infercheck.load.runner.preflight import preflight, result_before_first_stage
    from infercheck.load.runner.run import Run
    from infercheck.load.scenario import read_scenario
    from infercheck.results.base import EXIT_CODES
    from infercheck.results.compare import against_baseline

    loaded = read_scenario(path, overrides)
    earlier = _read_baseline(baseline) if baseline else None
    prepare_out(out or RESULTS)
    try:
        with progress() as say:
            ready = preflight(
                loaded, pool, config, StatusOutput(say, lambda text: print(text, file=sys.stderr)), wait_s, earlier
            )
    except (CouldNotTell, NotReady, KeyboardInterrupt) as error:
        publish(
            result_before_first_stage(loaded, error),
            _fresh_folder(out),
            as_json,
            render=None if as_json else lambda _: "",
        )
        raise
    folder = _fresh_folder(out)
    with (interrupts := Interrupts()).held():
        with progress() as say:
            result = Run(ready, pool, interrupts, say).measure(folder / _RECORDS)
        pool.dismiss()
        if earlier and not result.interrupted:
            result = against_baseline(earlier, result)
        publish(result, folder, as_json)
    return EXIT_CODES[result.verdict]


def _parse_settings(typed: list[str] | None) -> dict[str, str]:
    pairs = [setting.partition("=") for setting in typed or ()]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise InputError("a --set is not KEY=VALUE", "Example: --set workload.stream=false")
    return {key.strip(): value.strip() for key, _, value in pairs}


def _read_baseline(path: Path) -> "LoadResult":
    from infercheck.results.load import LoadResult
    from infercheck.results.store import load_result

    result = load_result(path)
    if not isinstance(result, LoadResult):
        raise InputError(f"{path} is a probe's result, which a load run cannot be compared with")
    return result


def _fresh_folder(out: Path | None) -> Path:
    """However this run ends, none of an earlier one's files must pass for its own."""
    from infercheck.reports.files import FILES

    if out is None:
        return _new_folder()
    for name in FILES:
        (out / name).unlink(missing_ok=True)
    if (out / _RECORDS).is_file():
        (out / _RECORDS).unlink()
    return out


def _new_folder() -> Path:
    name, numbers = time.strftime("%Y-%m-%d-%H%M%S"), count(2)
    folder = RESULTS / name
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            folder = RESULTS / f"{name}-{next(numbers)}"
        else:
            return folder
