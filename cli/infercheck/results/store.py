"""Reads results back, and writes files so that a reader never sees half of one."""

import json
import math
import os
from pathlib import Path

from pydantic import ValidationError

from infercheck.errors import InputError
from infercheck.results.base import FORMAT
from infercheck.results.load import LoadResult
from infercheck.results.plan import PlanResult
from infercheck.results.probe import ProbeResult
from infercheck.results.ranking.model import Ranking

AnyResult = ProbeResult | LoadResult
"""The result of one run."""

Reportable = AnyResult | PlanResult | Ranking

RESULT_FILE = "result.json"
LARGEST_RESULT_MB = 256

_KINDS: dict[str, type[Reportable]] = {"probe": ProbeResult, "load": LoadResult, "plan": PlanResult, "ranking": Ranking}
_WHERE_TO_GET_ONE = f"Give the {RESULT_FILE} that --out saved, its folder, or the output of --json."


def load_result(path: Path) -> Reportable:
    file = path / RESULT_FILE if path.is_dir() else path
    document = _read_json(file)
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise InputError(f"{file} is not an infercheck result: it has no format number", _WHERE_TO_GET_ONE)
    if document["format"] > FORMAT:
        raise InputError(
            f"{file} is in result format {document['format']}, and this infercheck reads formats up to {FORMAT}",
            "Upgrade infercheck to read it.",
        )
    kind = _KINDS.get(str(document.get("kind")))
    if kind is None:
        raise InputError(f"{file} is neither a probe result nor a load result", _WHERE_TO_GET_ONE)
    try:
        result = kind.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in first["loc"])
        raise InputError(f"{file} is not a valid {document['kind']} result: {place}: {first['msg']}") from None
    if isinstance(result, LoadResult) and (flaw := _contradiction(result)):
        raise InputError(f"{file} is not a valid load result: {flaw}")
    if isinstance(result, Ranking) and not result.is_consistent:
        raise InputError(f"{file} is not a valid ranking: its figures do not fit its runs")
    return result


def _contradiction(result: LoadResult) -> str | None:
    """Finds an inconsistency in an edited file that reports and comparisons could not cope with."""
    if not _stages_exist(result):
        return "it refers to a stage that it does not hold"
    for figures in (each for stage in result.stages for each in (stage, *stage.parts)):
        share, counts = figures.error_rate, figures.requests
        if share is not None and not (0 <= share <= 1 and counts.total > counts.cancelled):
            return f"the error rate of {figures.name!r} does not fit its requests"
    return None


def _stages_exist(result: LoadResult) -> bool:
    changes = result.comparison.changes if result.comparison else []
    earlier = result.comparison.baseline_stages if result.comparison else []
    references = [(each.stage, result.stages) for group in (result.gates, result.capacity, changes) for each in group]
    references += [(change.baseline_stage, earlier) for change in changes]
    return all(index is None or 0 <= index < len(stages) for index, stages in references)


def _read_json(file: Path) -> object:
    try:
        with file.open("rb") as stream:
            content = stream.read(LARGEST_RESULT_MB * 2**20 + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}", _WHERE_TO_GET_ONE) from None
    if len(content) > LARGEST_RESULT_MB * 2**20:
        raise InputError(f"{file} is over {LARGEST_RESULT_MB} MB, too large to be a result", _WHERE_TO_GET_ONE)
    try:
        return json.loads(content, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is damaged, or is no result: not JSON ({error})", _WHERE_TO_GET_ONE) from None


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def write_atomically(path: Path, text: str) -> None:
    """Raises OSError, leaving the previous file as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_text(text, encoding="utf-8", newline="\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
