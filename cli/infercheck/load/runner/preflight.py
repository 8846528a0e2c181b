"""Prepares a run: finds the targets, calibrates and starts the workers. Raises if the stages cannot be run."""

import pickle
import time
from dataclasses import dataclass
from typing import Any

import msgspec

from infercheck import __version__
from infercheck.errors import InfercheckError, InputError, NotReady
from infercheck.inputs.yaml_file import Loaded
from infercheck.load.content.canary import CanarySet
from infercheck.load.engine.endpoints import tls_of
from infercheck.load.engine.messages import Job, ProcessConfig
from infercheck.load.engine.worker_pool import WorkerPool, send_job, wait_for_workers
from infercheck.load.records.format import RecordedPart, RecordedWorkload, RunHeader
from infercheck.load.runner.canaries import choose_canaries, with_room_to_reason
from infercheck.load.runner.estimate import describe_run
from infercheck.load.runner.targets import ResolvedTargets
from infercheck.load.scenario import Scenario
from infercheck.load.scenario.cells import expand
from infercheck.load.scenario.credentials import without_credentials
from infercheck.load.scenario.own_traffic import drop_default_output, take_input_as_workload, unlink_timelines
from infercheck.load.workload.identity import identify
from infercheck.load.workload.preparation import prepare
from infercheck.load.workload.prepared import Preparation
from infercheck.load.workload.signature import workload_signature
from infercheck.protocols.core.protocol import Task
from infercheck.results.base import Notice
from infercheck.results.compare_load import require_same_workload
from infercheck.results.events import Announcement, Listener
from infercheck.results.load import DEFINITIONS, LoadResult
from infercheck.results.load_verdict import run_verdict
from infercheck.results.notice_codes import NoticeCode
from infercheck.transport.endpoint import Tls


@dataclass(frozen=True)
class Preflight:
    scenario: Scenario
    targets: ResolvedTargets
    header: RunHeader
    preparation: Preparation
    canaries: list[CanarySet]
    tls: Tls
    began: float


def preflight(
    loaded: Loaded[Scenario],
    pool: WorkerPool,
    config: ProcessConfig,
    emit: Listener,
    wait_s: float | None,
    baseline: LoadResult | None,
    announcement: str | None = None,
) -> Preflight:
    began, scenario = time.monotonic(), loaded.value
    if any(stage.max_in_flight and stage.max_in_flight < pool.size for stage in scenario.stages):
        message = f"max_in_flight is divided among the workers, so it must be at least {pool.size}"
        raise InputError(message, "Raise it, or use fewer workers.")
    targets = _settle_input(loaded, config, wait_s, emit) if scenario.target.input_file else None
    pool.configure(msgspec.structs.replace(config, scenario=pickle.dumps(scenario)))
    # A port that is taken should be found before any traffic. Otherwise the children start up meanwhile.
    if listens := pool.remote or config.web_port is not None:
        wait_for_workers(pool, config, emit)
    targets = targets or ResolvedTargets(scenario, config.connection, wait_s, emit)
    if all(found.protocol.task is not Task.GENERATE for found in targets.resolved):
        drop_default_output(loaded)
    preparation = prepare(scenario, targets.resolved, targets.call)
    signature = workload_signature(scenario, preparation)
    if baseline:
        require_same_workload(baseline.workload, signature)
    canaries = choose_canaries(scenario, targets, preparation, emit)
    preparation = with_room_to_reason(scenario, preparation, canaries)
    header = _header(loaded, targets, preparation, canaries, signature, pool.size)
    emit(Announcement(announcement or describe_run(scenario, preparation, targets)))
    if not listens:
        wait_for_workers(pool, config, emit)
    send_job(pool, _job(loaded, targets, preparation, canaries))
    unlink_timelines(scenario)
    return Preflight(scenario, targets, header, preparation, canaries, tls_of(config.connection), began)


def _settle_input(
    loaded: Loaded[Scenario], config: ProcessConfig, wait_s: float | None, emit: Listener
) -> ResolvedTargets:
    """Only the model shows whether one JSON value is a sample to post as it is, or prompts or a request for it."""
    scenario = loaded.value
    targets = ResolvedTargets(scenario, config.connection, wait_s, emit)
    if any(found.protocol.task is Task.INFER for found in targets.resolved):
        return targets
    take_input_as_workload(loaded)
    targets.resolve_again(scenario)
    return targets


def result_before_first_stage(loaded: Loaded[Scenario], error: InfercheckError | KeyboardInterrupt) -> LoadResult:
    """The result of a run that ended before its first stage. CI jobs expect reports whatever happened."""
    scenario = loaded.value
    unlink_timelines(scenario)
    result = LoadResult(
        verdict="invalid", scenario=loaded.written, name=scenario.name, tags=without_credentials(scenario.tags, "tags")
    )
    if isinstance(error, KeyboardInterrupt):
        result.interrupted = True
        result.problems = [
            Notice(code=NoticeCode.INTERRUPTED, message="The run was interrupted before its first stage.")
        ]
    else:
        code = NoticeCode.NOT_READY if isinstance(error, NotReady) else NoticeCode.NOT_BEGUN
        result.problems = [Notice(code=code, message=error.message, remedy=error.hint)]
    result.verdict = run_verdict(result)
    return result


def _header(
    loaded: Loaded[Scenario],
    targets: ResolvedTargets,
    preparation: Preparation,
    canaries: list[CanarySet],
    signature: dict[str, Any],
    workers: int,
) -> RunHeader:
    scenario = loaded.value
    parts = [
        RecordedPart(
            name=prepared.name,
            url=found.server.endpoint.url,
            protocol=prepared.protocol,
            model=prepared.model.name,
            server=found.server.kind,
            version=found.server.version,
            item_name=prepared.item_name,
            template_tokens=round(prepared.template_tokens, 1) if prepared.calibrated else None,
            shares_prefixes=prepared.shares_prefixes,
            forces_length=prepared.forces_length,
            canaries=len(chosen.canaries),
            no_canaries=chosen.missing_because,
            garbage_alone=chosen.garbage_alone,
            garbage_along_path=chosen.garbage_along_path,
            answers_canaries=bool(chosen.canaries) if chosen.canaries or chosen.answers_wrongly else None,
        )
        for found, prepared, chosen in zip(targets.resolved, preparation.parts, canaries, strict=True)
    ]
    identities = identify(expand(scenario).workloads, [found.protocol.task for found in targets.resolved])
    workloads = [
        RecordedWorkload(identity, [each.shares_prefixes for each in its], [each.forces_length for each in its])
        for identity, its in zip(identities, preparation.workloads, strict=True)
    ]
    return RunHeader(
        name=scenario.name,
        tags=without_credentials(scenario.tags, "tags"),
        gpus=scenario.gpus,
        gpu_hour_price=scenario.gpu_hour_price,
        workloads=workloads,
        definitions=DEFINITIONS,
        parts=parts,
        gates=tuple(scenario.gates),
        slo_ms=scenario.slo.limits_ms,
        scenario=loaded.written,
        workload=signature,
        seed=scenario.seed,
        workers=workers,
        waited_s=targets.waited_s,
        requires_canaries=scenario.canaries and "canaries" in scenario.model_fields_set,
        replica_header=scenario.replica_header,
        logged=preparation.logged,
    )


def _job(
    loaded: Loaded[Scenario], targets: ResolvedTargets, preparation: Preparation, canaries: list[CanarySet]
) -> Job:
    endpoints = [found.server.endpoint for found in targets.resolved]
    return Job(
        version=__version__,
        scenario=loaded.written,
        folder=str(loaded.folder),
        preparation=msgspec.msgpack.encode(preparation),
        urls=[endpoint.url for endpoint in endpoints],
        need_credentials=[endpoint.has_secret_headers for endpoint in endpoints],
        canaries=canaries,
    )
