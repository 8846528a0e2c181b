"""All that comes before the first stage. It raises if the stages cannot be run."""

import pickle
import time
from dataclasses import dataclass

import msgspec

from infercheck import __version__
from infercheck.errors import InfercheckError, InputError, NotReady
from infercheck.inputs.yaml_file import Loaded
from infercheck.load.engine.access import tls_of
from infercheck.load.engine.fleet import Fleet
from infercheck.load.engine.messages import Job, Setup
from infercheck.load.records import RecordedPart, RunHeader
from infercheck.load.runner import briefing
from infercheck.load.runner.targets import Targets
from infercheck.load.scenario import Scenario, fingerprint
from infercheck.load.workload.preparation import Preparation, prepare
from infercheck.results.base import Notice
from infercheck.results.compare_load import require_same_workload
from infercheck.results.load import LoadResult
from infercheck.transport.endpoint import Tls


@dataclass(frozen=True)
class Preflight:
    scenario: Scenario
    targets: Targets
    header: RunHeader
    warnings: list[Notice]
    tls: Tls
    began: float


def preflight(
    loaded: Loaded[Scenario],
    fleet: Fleet,
    setup: Setup,
    voice: briefing.Voice,
    wait_s: float | None,
    baseline: LoadResult | None,
) -> Preflight:
    began, scenario = time.monotonic(), loaded.value
    if any(stage.max_in_flight and stage.max_in_flight < fleet.size for stage in scenario.stages):
        message = f"max_in_flight is divided among the workers, so it must be at least {fleet.size}"
        raise InputError(message, "Raise it, or use fewer workers.")
    fleet.set_up(msgspec.structs.replace(setup, scenario=pickle.dumps(scenario)))
    # A port that is taken should be found before any traffic. Otherwise the children start up meanwhile.
    if listens := fleet.remote or setup.web_port is not None:
        briefing.gather(fleet, setup, voice)
    targets = Targets(scenario, setup.access, wait_s, voice.say)
    preparation = prepare(scenario, targets.resolved, targets.call)
    header = _header(loaded, targets, preparation, fleet.size)
    if baseline:
        require_same_workload(baseline.workload, header.workload)
    if not listens:
        briefing.gather(fleet, setup, voice)
    briefing.brief(fleet, _job(loaded, targets, preparation))
    return Preflight(scenario, targets, header, preparation.warnings, tls_of(setup.access), began)


def not_begun(loaded: Loaded[Scenario], error: InfercheckError | KeyboardInterrupt) -> LoadResult:
    """A CI job's later steps look for the reports, whatever happened."""
    if isinstance(error, KeyboardInterrupt):
        problem = Notice(code="interrupted", message="The run was interrupted before its first stage.")
        return LoadResult(verdict="invalid", interrupted=True, scenario=loaded.written, problems=[problem])
    at_fault = isinstance(error, NotReady)
    problem = Notice(code="not-ready" if at_fault else "not-begun", message=error.message, remedy=error.hint)
    return LoadResult(verdict="fail" if at_fault else "invalid", scenario=loaded.written, problems=[problem])


def _header(loaded: Loaded[Scenario], targets: Targets, preparation: Preparation, workers: int) -> RunHeader:
    scenario = loaded.value
    parts = [
        RecordedPart(
            name=prepared.name,
            url=found.server.endpoint.url,
            protocol=prepared.protocol,
            model=prepared.model.name,
            server=found.server.kind,
            item_name=prepared.item_name,
            shares_prefixes=prepared.shares_prefixes,
            forces_length=prepared.forces_length,
        )
        for found, prepared in zip(targets.resolved, preparation.parts, strict=True)
    ]
    return RunHeader(
        parts=parts,
        gates=tuple(scenario.gates),
        slo_ms=scenario.slo.limits_ms,
        scenario=loaded.written,
        workload=fingerprint(scenario, preparation),
        seed=scenario.seed,
        workers=workers,
        waited_s=targets.waited_s,
    )


def _job(loaded: Loaded[Scenario], targets: Targets, preparation: Preparation) -> Job:
    endpoints = [found.server.endpoint for found in targets.resolved]
    return Job(
        version=__version__,
        scenario=loaded.written,
        folder=str(loaded.folder),
        preparation=msgspec.msgpack.encode(preparation),
        urls=[endpoint.url for endpoint in endpoints],
        need_credentials=[endpoint.has_credentials for endpoint in endpoints],
    )
