"""What a probe has to say besides its findings, with one line for all that share a reason."""

import re
from collections.abc import Iterable

from infercheck.reports.text import listing
from infercheck.results.probe import CheckRun, TargetResult

# These families try optional features. A server that refuses one has left nothing to check.
_OPTIONAL_FAMILIES = ("parameter.", "stream.", "usage.")
_REFUSAL = re.compile(r": (400|422|501)\b")


def unchecked(target: TargetResult) -> list[str]:
    """Whole models and protocols first, since they hide the most."""
    lines = []
    if target.models_left_out:
        lines.append(f"Models left out (name one with --model): {listing(target.models_left_out, 6)}")
    unknown: dict[str, list[tuple[str, str]]] = {}
    for surface in target.surfaces:
        if surface.state == "unknown" and surface.note:
            unknown.setdefault(surface.note, []).append((surface.protocol, surface.model))
    for note, places in unknown.items():
        protocols, models = zip(*places, strict=True)
        lines.append(f"{listing(protocols, 2)} for {listing(models, 2)}: {note}")
    return lines + _by_note(
        (surface.protocol, run.check, run.note or "inconclusive")
        for surface in target.surfaces
        for run in surface.checks
        if run.status == "inconclusive" and not _was_refused(run)
    )


def observations(target: TargetResult) -> list[str]:
    """How the server behaved where a check passed, such as whether it refuses or clamps."""
    return _by_note(
        (surface.protocol, run.check, _without_repeats(run.note))
        for surface in target.surfaces
        for run in surface.checks
        if run.status == "passed" and run.note
    )


def _was_refused(run: CheckRun) -> bool:
    return run.check.startswith(_OPTIONAL_FAMILIES) and bool(_REFUSAL.search(run.note or ""))


def _without_repeats(note: str) -> str:
    """Of "a case: refused; a case, streamed: refused", the first part says it all."""
    parts = note.split("; ")
    return "; ".join(
        part for part in parts if ", streamed:" not in part or part.replace(", streamed:", ":") not in parts
    )


def _by_note(remarks: Iterable[tuple[str, str, str]]) -> list[str]:
    places: dict[str, list[tuple[str, str]]] = {}
    for protocol, check, note in remarks:
        places.setdefault(note, []).append((protocol, check))
    lines = []
    for note, pairs in places.items():
        protocols, checks = (list(dict.fromkeys(names)) for names in zip(*pairs, strict=True))
        where = protocols[0] if len(protocols) == 1 else f"{len(protocols)} protocols"
        lines.append(f"{listing(checks, 4)} on {where}: {note}")
    return lines
