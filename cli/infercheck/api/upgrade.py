"""Brings a result that an earlier release saved up to date. Nothing else needs to know what such a result lacks."""

from itertools import groupby
from typing import Any

from infercheck.results.load import LoadResult, StageResult, StageWorkload
from infercheck.results.probe import ProbeResult
from infercheck.results.store import Reportable


def upgrade(result: Reportable) -> None:
    """It only fills in what is missing, so all that was saved stays."""
    if result.kind == "probe":
        _add_check_details(result)
    elif result.kind == "load" and not all(stage.workload for stage in result.stages):
        _add_workloads(result)


def _add_check_details(result: ProbeResult) -> None:
    findings = [each for target in result.targets for each in (*target.findings, *target.fixed) if not each.harm]
    if not findings:
        return
    from infercheck.probe.registry import CHECKS

    checks = {check.id: check for check in CHECKS}
    for finding in findings:
        if check := checks.get(finding.check):
            finding.fixer, finding.harm = finding.fixer or check.fixer, check.harm


def _add_workloads(result: LoadResult) -> None:
    """Gives each stage the workload id that it would get in a run today."""
    from infercheck.load.workload.identity import workload_id
    from infercheck.protocols.core.protocol import Task
    from infercheck.protocols.registry import PROTOCOLS

    parts = [dict(part) for part in result.workload.get("parts", ())]
    protocols = [part.pop("protocol", None) for part in parts]
    tasks = [next((each.task for each in PROTOCOLS if each.name == name), Task.GENERATE) for name in protocols]
    for part in parts:
        part.pop("model", None)
    # The steps of a sweep all come from one stage of the scenario.
    series = groupby(result.stages, key=lambda stage: (stage.sweep, id(stage) if stage.sweep is None else 0))
    for (_, steps), written in zip(series, result.workload.get("stages", ()), strict=False):
        content = {"parts": parts} | ({"trace": written["trace"]} if "trace" in written else {})
        for stage in steps:
            stage.workload = StageWorkload(id=workload_id(content, tasks), name=_name(stage, content))


def _name(stage: StageResult, content: dict[str, Any]) -> str:
    if "trace" in content:
        return "a trace"
    lengths = {"in": stage.asked_prompt_tokens_mean, "out": stage.asked_output_tokens_mean}
    return ", ".join(f"{length:.0f} {way}" for way, length in lengths.items() if length) or "fixed input"
