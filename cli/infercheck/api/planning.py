"""`plan`."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from infercheck.api import arguments
from infercheck.api.arguments import Extra, Headers, Names, PathLike, Time
from infercheck.api.boundary import api_call
from infercheck.api.comparing import open_result, own_records
from infercheck.api.errors import Interrupted
from infercheck.api.exporting import records_beside
from infercheck.api.loading import MAX_WORKERS, Length
from infercheck.api.out_folder import OutFolder
from infercheck.api.own_files import RECORDS_FILE
from infercheck.errors import InputError
from infercheck.results.events import Listener

if TYPE_CHECKING:
    from collections.abc import Mapping

    from infercheck.load.planning.asking import Asked
    from infercheck.results.load import LoadResult
    from infercheck.results.plan import PlanResult

DEFAULT_MAX_USERS = 1024

Source: TypeAlias = "LoadResult | PlanResult | PathLike"


def plan(
    source: Source,
    *others: Source,
    rate: float | str | None = None,
    gate: Names = None,
    prompt_tokens: Length | None = None,
    output_tokens: Length | None = None,
    replay: PathLike | None = None,
    column: "Mapping[str, str] | Names" = None,
    replicas: int | str | None = None,
    gpus: float | str | None = None,
    gpu_hour_price: float | str | None = None,
    model: str | None = None,
    protocol: str | None = None,
    extra: Extra = None,
    max_users: int = DEFAULT_MAX_USERS,
    duration: Time | None = None,
    workers: int = 1,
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
    out: PathLike | None = None,
    progress: Listener | None = None,
) -> "PlanResult":
    """Says how many replicas carry `rate` within the gates. Each keyword is the flag of `infercheck plan`.

    Given a server's URL, it measures the server and then tests its own answer with a run. Given a saved plan, or one
    or more load results, it sends nothing.
    """
    started_at, began = datetime.now(UTC), time.monotonic()
    with api_call(progress) as emit, OutFolder(out, also_writes=(RECORDS_FILE,)) as folder:
        from infercheck.load.planning.asking import read_flags
        from infercheck.load.scenario.reading import is_url

        sources = (source, *others)
        asked = read_flags(
            {"rate": rate, "prompt_tokens": prompt_tokens, "output_tokens": output_tokens, "replicas": replicas}
            | {"gpus": gpus, "gpu_hour_price": gpu_hour_price},
            arguments.listed(gate),
            Path(replay) if replay else None,
            arguments.columns(column),
        )
        if not any(map(is_url, sources)):
            for flag, value in (
                ("--model", model),
                ("--protocol", protocol),
                ("--extra", extra),
                ("--duration", duration),
            ):
                if value:
                    raise InputError(f"{flag} would have no effect, since a plan from saved results sends nothing")
            result = _from_saved(sources, asked)
            folder.set_earlier_run_aside(keep=[name for each in sources for name in own_records(each, folder)])
        elif others:
            raise InputError("give one server's URL, or saved results, but not both")
        else:
            from infercheck.load.engine.messages import ProcessConfig
            from infercheck.load.engine.worker_pool import WorkerPool
            from infercheck.load.planning.live import plan_live

            settings = {"url": source, "model": model, "protocol": protocol, "extra": arguments.extra(extra) or None}
            timeouts = {"timeouts.request": arguments.seconds("timeout", timeout)}
            question = replace(asked.about_a_server(), duration_s=arguments.seconds("duration", duration))
            most_users, wait_s = _at_least_one("--max-users", max_users, 100_000), arguments.seconds("wait", wait)
            with (
                WorkerPool(_at_least_one("--workers", workers, MAX_WORKERS), 0) as pool,
                arguments.key_for_run(api_key, api_key_file, api_key_command) as key,
            ):
                connection = arguments.connection(key, header, ca_bundle, client_cert, client_key, insecure)
                config = ProcessConfig(role="alone", host="127.0.0.1", port=0, web_port=None, connection=connection)
                folder.set_earlier_run_aside()
                result = plan_live(
                    question, settings | timeouts, pool, config, most_users, wait_s, folder.records, emit
                )
        result.started_at, result.duration_s = started_at, round(time.monotonic() - began, 3)
        result = folder.save(result)
        if result.interrupted:
            raise Interrupted(result)
        return result


def _at_least_one(flag: str, given: int, most: int) -> int:
    if number := arguments.whole_number(flag, given, most):
        return number
    raise InputError(f"{flag} must be at least 1")


def _from_saved(sources: Sequence[Source], asked: "Asked") -> "PlanResult":
    from infercheck.load.planning.saved import plan_again, plan_from_runs

    runs = []
    for source in sources:
        is_path = isinstance(source, str | os.PathLike)
        if isinstance(source, str | os.PathLike) and not os.path.lexists(source):
            hint = "To measure a server, give its URL with a scheme or a port, as in https://my-host or my-host:8000."
            raise InputError(f"cannot read {source}: there is no such file", hint)
        saved = open_result(source)
        name = source if is_path else "the result"
        if saved.kind == "plan" and len(sources) == 1:
            return plan_again(saved, asked)
        if saved.kind == "plan":
            raise InputError(f"{name} is a plan, which cannot be joined with other results", "Give its requests.jsonl.")
        if saved.kind != "load":
            raise InputError(f"{name} is not the result of a load run or of a plan")
        runs.append((saved, records_beside(Path(source)) if isinstance(source, str | os.PathLike) else None))
    return plan_from_runs(runs, asked)
