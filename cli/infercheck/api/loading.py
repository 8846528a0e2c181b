"""`load`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infercheck.api import arguments
from infercheck.api.arguments import DEFAULT_WORKER_PORT, Extra, Headers, Names, PathLike, Time
from infercheck.api.boundary import api_call
from infercheck.api.comparing import read_baseline
from infercheck.api.out_folder import OutFolder
from infercheck.api.own_files import RECORDS_FILE, SCENARIO_FILE
from infercheck.errors import CouldNotTell, InputError, NotReady
from infercheck.results.events import Announcement, Listener, Status

if TYPE_CHECKING:
    from infercheck.inputs.yaml_file import Loaded
    from infercheck.load.engine.messages import ProcessConfig
    from infercheck.load.engine.worker_pool import WorkerPool
    from infercheck.load.scenario import Scenario
    from infercheck.results.load import LoadResult

MAX_WORKERS = 256
DEFAULT_BIND = f"127.0.0.1:{DEFAULT_WORKER_PORT}"
DEFAULT_WEB_PORT = 8089

Length = int | str | Mapping[str, Any]


def load(
    scenario: PathLike | Mapping[str, Any] | None = None,
    *,
    url: str | None = None,
    model: str | None = None,
    protocol: str | None = None,
    input: PathLike | None = None,
    replay: PathLike | None = None,
    speed: float | str | None = None,
    column: Mapping[str, str] | Names = None,
    extra: Extra = None,
    users: int | Sequence[int] | str | None = None,
    rate: float | Sequence[float] | str | None = None,
    requests: int | str | None = None,
    requests_per_user: int | str | None = None,
    duration: Time | None = None,
    prompt_tokens: Length | Sequence[Length] | None = None,
    output_tokens: Length | Sequence[Length] | None = None,
    seed: int | str | None = None,
    name: str | None = None,
    tag: Mapping[str, Any] | Names = None,
    gpus: float | str | None = None,
    gpu_hour_price: float | str | None = None,
    gate: Names = None,
    set: Mapping[str, Any] | Names = None,
    workers: int | None = None,
    expect_workers: int = 0,
    bind: str = DEFAULT_BIND,
    worker_secret: str | None = None,
    web: bool = False,
    web_port: int = DEFAULT_WEB_PORT,
    api_key: str | None = None,
    api_key_file: PathLike | None = None,
    api_key_command: str | None = None,
    header: Headers = None,
    timeout: Time | None = None,
    wait: Time | None = None,
    ca_bundle: PathLike | None = None,
    client_cert: PathLike | None = None,
    client_key: PathLike | None = None,
    insecure: bool = False,
    baseline: "LoadResult | PathLike | None" = None,
    out: PathLike | None = None,
    save_replies: bool = False,
    progress: Listener | None = None,
) -> "LoadResult":
    """Measures a server under load. `scenario` is the server's URL, a scenario file, or a scenario as a dictionary.

    Each keyword is the flag of `infercheck load` with that name. A flag that can be repeated takes one value or a
    list, and `set` and `tag` also take a dictionary.
    Lists of lengths make a grid. `progress` is called with each `Event`.
    """
    with (
        api_call(progress) as emit,
        OutFolder(out, also_writes=(RECORDS_FILE, SCENARIO_FILE)) as folder,
        _start_workers(workers, expect_workers) as pool,
        arguments.key_for_run(api_key, api_key_file, api_key_command) as key,
    ):
        # The workers have been started first, so that they import Locust while this process imports and reads the rest.
        from infercheck.load.engine.messages import ProcessConfig
        from infercheck.load.scenario import read_scenario
        from infercheck.results.load import LoadResult

        earlier = read_baseline(baseline, LoadResult)
        folder.set_earlier_run_aside()
        overrides = {
            "url": url,
            "model": model,
            "protocol": protocol,
            "input_file": str(Path(input).absolute()) if input else None,
            "replay": str(Path(replay).absolute()) if replay else None,
            "speed": speed,
            "extra": arguments.extra(extra) or None,
            "users": users,
            "rate": rate,
            "requests": requests,
            "requests_per_user": requests_per_user,
            "duration": duration,
            "prompt_tokens": prompt_tokens,
            "output_tokens": output_tokens,
            "seed": seed,
            "timeouts.request": arguments.seconds("timeout", timeout),
            "name": name,
            "save_replies": save_replies or None,
            "tag": arguments.pairs(tag, "--tag", "quantization=fp8") or None,
            "gpus": gpus,
            "gpu_hour_price": gpu_hour_price,
            **arguments.pairs(set, "--set", "workload.stream=false"),
            "column": arguments.columns(column) or None,
            "gate": arguments.listed(gate),
        }
        host, port = arguments.address(bind) if expect_workers else ("127.0.0.1", 0)
        config = ProcessConfig(
            role="alone",
            host=host,
            port=port,
            web_port=arguments.whole_number("--web-port", web_port, 65535) if web else None,
            connection=arguments.connection(key, header, ca_bundle, client_cert, client_key, insecure),
        )
        if expect_workers:
            config.secret = arguments.worker_secret(worker_secret)
        if scenario is None and not url:
            raise InputError("give a server's URL or a scenario file", "Example: infercheck load localhost:8000")
        if replay or input:
            emit(Status(f"Reading {Path(replay or input or '').name}"))
        loaded = read_scenario(scenario, overrides)
        return _run(loaded, pool, config, arguments.seconds("wait", wait), earlier, folder, emit)


def _start_workers(workers: int | None, expect_workers: int) -> "WorkerPool":
    from infercheck.load.engine.worker_pool import WorkerPool

    remote = arguments.whole_number("--expect-workers", expect_workers, MAX_WORKERS)
    local = int(not remote) if workers is None else arguments.whole_number("--workers", workers, MAX_WORKERS)
    if not local + remote:
        raise InputError("--workers 0 leaves no process to send the requests", "Add --expect-workers.")
    return WorkerPool(local, remote)


def _run(
    loaded: "Loaded[Scenario]",
    pool: "WorkerPool",
    config: "ProcessConfig",
    wait_s: float | None,
    baseline: "LoadResult | None",
    folder: OutFolder,
    emit: Listener,
) -> "LoadResult":
    from infercheck.load.runner.interrupts import Interrupts
    from infercheck.load.runner.preflight import preflight, result_before_first_stage
    from infercheck.load.runner.run import Run
    from infercheck.load.scenario.saving import scenario_text
    from infercheck.results.compare import against_baseline

    try:
        ready = preflight(loaded, pool, config, emit, wait_s, baseline)
    except (CouldNotTell, NotReady, KeyboardInterrupt) as error:
        return folder.deliver(result_before_first_stage(loaded, error))
    used = scenario_text(loaded, config.connection.headers, ready.tls, bool(config.connection.api_key))
    if saved := folder.save_scenario(used):
        emit(Announcement(f"The scenario is saved as {saved}"))
    interrupts = Interrupts()

    def measure_and_save() -> "LoadResult":
        result = Run(ready, pool, interrupts, emit).measure(folder.records)
        pool.dismiss()
        return folder.deliver(against_baseline(baseline, result) if baseline and not result.interrupted else result)

    return interrupts.shield(measure_and_save)
