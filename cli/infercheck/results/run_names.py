"""What a comparison calls its runs."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from infercheck.results.load import LoadResult
from infercheck.results.probe import ProbeResult

_FILES_OF_A_FOLDER = ("result.json", "requests.jsonl")
_MOST_ENGINES = 3


def run_names(results: Sequence[ProbeResult | LoadResult], paths: Sequence[PurePath | None]) -> list[str]:
    """A different name for each: its own, or else the first of its path, model and URL that no other shares."""
    options = [_candidates(result, path) for result, path in zip(results, paths, strict=True)]
    uses = Counter(name for candidates in options for name in set(candidates))
    return [
        next((name for name in candidates if uses[name] == 1), f"{candidates[0]} #{number}")
        for number, candidates in enumerate(options, start=1)
    ]


def _candidates(result: ProbeResult | LoadResult, path: PurePath | None) -> list[str]:
    own = result.name if isinstance(result, LoadResult) else None
    if path and path.name in _FILES_OF_A_FOLDER:
        path = path.parent
    if path and path.name not in ("", ".."):
        others = [path.name, str(path)]
    else:
        models = [target.model for target in result.targets[:1]] if isinstance(result, LoadResult) else []
        others = [*models, *(target.url for target in result.targets[:1])] or ["run"]
    return [own, *(f"{own} ({other})" for other in others)] if own else others


def engine_name(kind: str | None, version: str | None) -> str:
    return " ".join(filter(None, (kind, version)))


def engines_of(result: ProbeResult | LoadResult) -> str | None:
    """The kinds of server in a run, with their versions where they state them."""
    if isinstance(result, LoadResult):
        names = [engine_name(target.server, target.version) for target in result.targets]
    else:
        names = [engine_name(target.server, target.server_version) for target in result.targets]
    return ", ".join(list(dict.fromkeys(filter(None, names)))[:_MOST_ENGINES]) or None
