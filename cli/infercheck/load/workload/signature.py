"""What two runs must have in common for their results to be compared."""

import hashlib
from pathlib import Path
from typing import Any

from infercheck.inputs.traffic.reader import MOONCAKE_BLOCK_TOKENS, TIME_UNITS_S
from infercheck.load.scenario.cells import expand
from infercheck.load.scenario.credentials import without_credentials
from infercheck.load.scenario.model import Part, Scenario
from infercheck.load.scenario.stage import StageConfig, Trace
from infercheck.load.workload.prepared import Preparation, PreparedPart


def workload_signature(scenario: Scenario, preparation: Preparation) -> dict[str, Any]:
    """Leaves out the URL, seed, gates, names and warm-ups. Files are identified by their content."""
    signature = {
        "parts": [_part(part, prepared) for part, prepared in zip(scenario.parts, preparation.parts, strict=True)],
        "stages": [_stage(stage) for stage in scenario.stages if not stage.warmup],
        "slo_ms": scenario.slo.limits_ms,
        "reuse_connections": scenario.reuse_connections,
    }
    if scenario.grid or any(stage.workload for stage in scenario.stages if not stage.warmup):
        expansion = expand(scenario)
        measured = [cell for cell in expansion.cells if not scenario.stages[cell.source].warmup]
        signature["workloads"] = [content_signature(expansion.workloads[cell.workload]) for cell in measured]
    return signature


def content_signature(workload: Scenario) -> dict[str, Any]:
    """What the requests of one workload contain, whichever model and protocol they are sent to."""
    parts = [{"share": round(part.share, 6)} | _settings(part) for part in workload.parts]
    trace = workload.stages[0].trace
    return {"parts": parts} | ({"trace": _trace(trace)} if trace else {})


def _part(part: Part, prepared: PreparedPart) -> dict[str, Any]:
    return {"protocol": prepared.protocol, "model": prepared.model.name, "share": round(part.share, 6)} | _settings(
        part
    )


def _settings(part: Part) -> dict[str, Any]:
    workload = part.workload
    settings = workload.model_dump(mode="json", exclude_defaults=True, exclude={"file_format", "prompt_tokens"})
    if workload.file:
        settings["file"] = _digest(workload.file)
        # The same file makes other prompts when more of its columns are sent.
        added = sorted({column for entry in workload.entries for column in entry.added_columns})
        settings |= {"added_columns": added} if added else {}
        settings |= {"column": _short(workload.column)} if workload.column else {}
    else:
        settings["prompt_tokens"] = workload.prompt_length.model_dump(exclude_defaults=True)
        settings["output_tokens"] = workload.output_length.model_dump(exclude_defaults=True)
    for key, media in (("images", workload.images), ("audio", workload.audio)):
        if media and media.path:
            digests = "".join(map(_digest, media.files)).encode()
            settings[key]["path"] = "sha256:" + hashlib.sha256(digests).hexdigest()[:16]
    if part.target.template:
        settings["template"] = part.target.template.body
    if part.target.input_file:
        settings["input_file"] = _digest(part.target.input_file)
    for key in ("prompt_tokens", "output_tokens", "turns"):
        settings |= {key: _short(settings[key]["choices"])} if "choices" in settings.get(key, ()) else {}
    return dict(without_credentials(settings))


def _stage(stage: StageConfig) -> dict[str, Any]:
    settings = stage.model_dump(
        mode="json", exclude_defaults=True, exclude={"name", "gates", "drain", "workload", "outage_timeout"}
    )
    if settings.get("arrivals") == "poisson":
        del settings["arrivals"]
    if stage.trace:
        settings["trace"] = _trace(stage.trace)
    return {key: _short(value) for key, value in settings.items()}


def _trace(trace: Trace) -> dict[str, Any]:
    """Includes what was worked out from the rows, where that is not what the column names alone suggest."""
    settings = trace.model_dump(mode="json", exclude_defaults=True, exclude={"block_tokens"})
    if trace.tokens_per_block != MOONCAKE_BLOCK_TOKENS:
        settings["block_tokens"] = trace.tokens_per_block
    if trace.timeline.unit_s != trace.timeline.usual_unit_s:
        settings["time_unit"] = next(name for name, seconds in TIME_UNITS_S.items() if seconds == trace.timeline.unit_s)
    return settings | {"file": _digest(trace.file)}


def _short(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()[:16]
