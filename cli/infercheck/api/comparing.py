"""`read_result` and `compare`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from infercheck.api.arguments import PathLike
from infercheck.api.boundary import api_call
from infercheck.api.out_folder import EARLIER_RUNS, EARLIER_SUFFIX, OutFolder
from infercheck.api.own_files import RECORDS_FILE
from infercheck.errors import InputError

if TYPE_CHECKING:
    from infercheck.results.ranking.model import Ranking
    from infercheck.results.store import AnyResult, Reportable

ResultOrPath: TypeAlias = "AnyResult | PathLike"
ResultT = TypeVar("ResultT", bound="AnyResult")

_LARGEST_EFFECT = 10
_MOST_RUNS = 1000


def read_result(path: PathLike, *, out: PathLike | None = None) -> "Reportable":
    """Opens a result.json or its folder, or rebuilds a result from the requests.jsonl of a killed load run.

    With `out`, the result and its reports are saved there again.
    """
    with api_call():
        result = open_result(path)
        with OutFolder(out) as folder:
            folder.set_earlier_run_aside(keep=own_records(path, folder))
            return folder.save(result)


def compare(
    baseline: ResultOrPath,
    result: ResultOrPath,
    *others: ResultOrPath,
    rank: bool = False,
    trend: bool = False,
    min_effect: float | str | None = None,
    out: PathLike | None = None,
) -> "Reportable":
    """Returns a copy of `result` with its differences from `baseline`, and the verdict that follows from them.

    With three or more results, or with `rank` or `trend`, it returns a `Ranking` of them all instead.
    `min_effect` is the smallest difference that counts, as 0.05 or "5%". The default is 10%, or 5% between ranks.
    """
    with api_call(), OutFolder(out) as folder:
        from infercheck.results.compare import MIN_EFFECT, against_baseline

        effect = None if min_effect is None else _share(str(min_effect))
        sources = (baseline, result, *others)
        if others or rank or trend:
            return folder.save(_ranking(sources, effect, rank, trend))
        earlier, later = _read(baseline), _read(result)
        compared = against_baseline(
            earlier, _with_drift(earlier, later), MIN_EFFECT if effect is None else effect, _paths(sources)
        )
        folder.set_earlier_run_aside(keep=own_records(result, folder))
        return folder.save(compared)


def _ranking(sources: Sequence[ResultOrPath], min_effect: float | None, rank: bool, trend: bool) -> "Ranking":
    from infercheck.reports.ranking import conclusion
    from infercheck.results.ranking.build import build_ranking
    from infercheck.results.run_names import run_names

    if len(sources) > _MOST_RUNS:
        raise InputError(f"{len(sources):,} results are too many to compare at once; the limit is {_MOST_RUNS:,}")
    results = list(map(_read, sources))
    names = run_names(results, _paths(sources))
    ranking = build_ranking(dict(zip(names, results, strict=True)), min_effect, rank, trend)
    ranking.summary, *ranking.remarks = conclusion(ranking)
    return ranking


def _paths(sources: Sequence[ResultOrPath]) -> list[Path | None]:
    return [Path(source) if isinstance(source, str | os.PathLike) else None for source in sources]


def _with_drift(baseline: "AnyResult", result: "AnyResult") -> "AnyResult":
    if baseline.kind != "probe" or result.kind != "probe":
        return result
    from infercheck.probe.baseline_drift import add_drift_from_baseline

    result = result.model_copy(deep=True)
    add_drift_from_baseline(baseline, result)
    return result


def read_baseline(source: "ResultOrPath | None", kind: type[ResultT]) -> ResultT | None:
    if source is None:
        return None
    earlier = _read(source)
    if not isinstance(earlier, kind):
        name = source if isinstance(source, str | os.PathLike) else "the baseline"
        if earlier.kind == "probe":
            raise InputError(f"{name} is a probe's result, which a load run cannot be compared with")
        raise InputError(f"{name} is the result of a load run, not of a probe")
    return earlier


def _read(source: ResultOrPath) -> "AnyResult":
    result = open_result(source)
    if result.kind == "ranking":
        name = source if isinstance(source, str | os.PathLike) else "one of the results"
        raise InputError(f"{name} is itself a comparison of several runs", "Give the runs' own results.")
    if result.kind == "plan":
        name = source if isinstance(source, str | os.PathLike) else "one of the results"
        raise InputError(f"{name} is a plan, which cannot be compared", "Its stages are in its requests.jsonl.")
    return result


def open_result(source: "Reportable | PathLike") -> "Reportable":
    from infercheck.api.upgrade import upgrade
    from infercheck.results.store import RESULT_FILE, load_result

    if not isinstance(source, str | os.PathLike):
        return source
    file = Path(source)
    if file.is_dir():
        names = (name + suffix for name in (RESULT_FILE, RECORDS_FILE) for suffix in ("", EARLIER_SUFFIX))
        file /= next((name for name in names if (file / name).exists()), RESULT_FILE)
    if not file.exists() and (earlier_runs := file.parent / EARLIER_RUNS).is_dir():
        raise InputError(f"there is no file {file}", f"The files of earlier runs were moved to {earlier_runs}.")
    result: Reportable
    if file.name.lower().removesuffix(EARLIER_SUFFIX).endswith(".jsonl"):
        from infercheck.load.rebuild import rebuild

        result = rebuild(file)
    else:
        result = load_result(file)
    upgrade(result)
    return result


def own_records(source: "Reportable | PathLike", folder: OutFolder) -> list[str]:
    """A result that is saved back into its own folder keeps its records there."""
    if folder.path and isinstance(source, str | os.PathLike):
        location = Path(source).resolve()
        if folder.path.resolve() == (location if location.is_dir() else location.parent):
            return [RECORDS_FILE]
    return []


def _share(text: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        share = float(number) / (100 if "%" in text else 1)
    except ValueError:
        raise InputError(f"--min-effect {text!r} is not a share such as 10% or 0.1") from None
    if share >= 1 and "%" not in text:
        raise InputError(f"--min-effect without % is a fraction of 1; did you mean {number}%?")
    if not 0 <= share <= _LARGEST_EFFECT:
        raise InputError("--min-effect must be from 0% to 1000%")
    return share
