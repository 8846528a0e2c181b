"""`infercheck load`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from infercheck import api
from infercheck.api.loading import DEFAULT_BIND, DEFAULT_WEB_PORT
from infercheck.commands import options
from infercheck.commands.report import chosen_format
from infercheck.commands.results_folder import folder_for_run


def _override(metavar: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, rich_help_panel="Override the scenario")


def _label(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel="Describe the configuration")


def _engine(help_text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel="Workers", **settings)


def load(
    scenario: Annotated[
        str | None,
        typer.Argument(
            metavar="URL|SCENARIO",
            help="A server's URL, a scenario file, or - to read a scenario from standard input.",
            show_default=False,
        ),
    ] = None,
    url: Annotated[str | None, _override("URL", "Send the requests to this server.", "--url")] = None,
    model: Annotated[str | None, _override("NAME", "Ask for this model.")] = None,
    protocol: Annotated[str | None, _override("NAME", "Use this protocol, such as openai-chat.")] = None,
    input_file: Annotated[
        Path | None,
        _override(
            "FILE",
            "Send your own requests: prompts, a body, a curl command, a HAR or a log. For a tensor model or a plain "
            "JSON route, one valid request.",
            "--input",
        ),
    ] = None,
    replay: Annotated[
        Path | None,
        _override(
            "FILE", "Send the requests of this log or trace at their recorded times; by length if it has no text."
        ),
    ] = None,
    speed: Annotated[str | None, _override("N", "Replay this many times as fast as recorded.")] = None,
    column: options.Columns = None,
    users: Annotated[
        str | None, _override("N", "Keep this many requests in flight. A list, 1,4,16, is a sweep.")
    ] = None,
    rate: Annotated[
        str | None, _override("N", "Send this many requests a second, without waiting for answers.")
    ] = None,
    requests: Annotated[str | None, _override("N", "End each stage after this many requests.")] = None,
    requests_per_user: Annotated[
        str | None, _override("N", "End each stage after this many requests for each user.")
    ] = None,
    duration: Annotated[str | None, _override("TIME", "End each stage after this long, such as 30s.")] = None,
    prompt_tokens: Annotated[
        str | None, _override("N", "Make each prompt this many tokens long. A list, 64,256, makes a grid.")
    ] = None,
    output_tokens: Annotated[
        str | None, _override("N", "Ask for this many tokens in each answer. A list makes a grid.")
    ] = None,
    seed: Annotated[str | None, _override("N", "Seed the random lengths and arrival times.")] = None,
    gate: Annotated[
        list[str] | None, _override("RULE", "Add a gate, such as 'ttft.p95 < 2s'. Can be repeated.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        _override("KEY=VALUE", "Set any other key, as in stages.0.think=2s. Can be repeated.", "--set"),
    ] = None,
    name: Annotated[str | None, _label("NAME", "Use this name for the run in reports and comparisons.")] = None,
    tag: Annotated[
        list[str] | None,
        _label("KEY=VALUE", "Label the run with a setting, such as quantization=fp8. Can be repeated."),
    ] = None,
    gpus: Annotated[str | None, _label("N", "The server's number of GPUs. Adds throughput per GPU.")] = None,
    gpu_hour_price: Annotated[
        str | None, _label("PRICE", "The price of one GPU for an hour. With --gpus, adds the cost per million tokens.")
    ] = None,
    workers: Annotated[
        int | None,
        _engine("Send from this many local processes. The default is 1, or 0 with --expect-workers.", metavar="N"),
    ] = None,
    expect_workers: Annotated[
        int, _engine("Wait for this many `infercheck worker` commands to join.", metavar="N", show_default=False)
    ] = 0,
    bind: Annotated[str, _engine("Listen on this address for remote workers.", metavar="HOST:PORT")] = DEFAULT_BIND,
    worker_secret: options.WorkerSecret = None,
    web: Annotated[bool, _engine("Serve Locust's live page on 127.0.0.1.", "--web")] = False,
    web_port: Annotated[int, _engine("Serve the live page on this port.", metavar="PORT")] = DEFAULT_WEB_PORT,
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
    baseline: options.Baseline = None,
    json: options.Json = False,
    out: options.Out = None,
    save_replies: options.SaveReplies = False,
    verbose: options.Verbose = False,
) -> None:
    """Measure a server under load, counting only real answers.

    With only a URL, it runs a short test: 4 users send 20 requests of 128 prompt and 32 output tokens.

    Every run is saved, with the scenario that it used.
    Without --out, it gets a folder of its own in infercheck-results/.

    \b
    Examples:
      infercheck load localhost:8000
      infercheck load localhost:8000 --users 4 --duration 30s
      infercheck load localhost:8000 --users 2,8 --prompt-tokens 64,256 --output-tokens 8,32
      infercheck load localhost:8000 --replay litellm.jsonl --speed 2
      infercheck load chat.yaml
      infercheck load chat.yaml --url localhost:8000 --users 1,4,16 --duration 30s
      infercheck load chat.yaml --gate 'ttft.p95 < 500ms' --baseline last-week/
      infercheck load chat.yaml --name fp8 --gpus 2 --gpu-hour-price 3 --out fp8/
      infercheck load chat.yaml --rate 2000 --workers 4
    """
    from infercheck.commands.output import exit_with, print_result_of

    with folder_for_run(out) as folder:
        run = partial(
            api.load,
            scenario,
            url=url,
            model=model,
            protocol=protocol,
            input=input_file,
            replay=replay,
            speed=speed,
            column=column,
            extra=extra,
            users=users,
            rate=rate,
            requests=requests,
            requests_per_user=requests_per_user,
            duration=duration,
            prompt_tokens=prompt_tokens,
            output_tokens=output_tokens,
            seed=seed,
            name=name,
            tag=tag,
            gpus=gpus,
            gpu_hour_price=gpu_hour_price,
            gate=gate,
            set=settings,
            workers=workers,
            expect_workers=expect_workers,
            bind=bind,
            worker_secret=worker_secret,
            web=web,
            web_port=web_port,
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
            out=folder,
            save_replies=save_replies,
        )
        exit_with(print_result_of(lambda progress: run(progress=progress), folder, chosen_format(json)))
