"""Identifies the workloads in a result of release 0.1, whose stages do not name them."""

from itertools import groupby
from typing import Any

from infercheck.load.workload.identity import workload_id
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.registry import PROTOCOLS
from infercheck.results.load import LoadResult, StageResult, StageWorkload


def with_workloads(result: LoadResult) -> LoadResult:
    """A copy in which each stage has the workload id that it would get in a run today."""
    if all(stage.workload for stage in result.stages):
        return result
    result = result.model_copy(deep=True)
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
    return result


def _name(stage: StageResult, content: dict[str, Any]) -> str:
    if "trace" in content:
        return "a trace"
    lengths = {"in": stage.asked_prompt_tokens_mean, "out": stage.asked_output_tokens_mean}
    return ", ".join(f"{length:.0f} {way}" for way, length in lengths.items() if length) or "fixed input"
