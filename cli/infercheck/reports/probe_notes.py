"""The notes of a probe besides its findings. Notes with the same reason share one line."""

import re
from collections import defaultdict
from collections.abc import Iterable

from infercheck.reports.text import listing
from infercheck.results.probe import TargetResult

_REFUSAL = re.compile(r"(?P<case>[^;]+): (?P<how>refused with \w+)")


def unchecked(target: TargetResult) -> list[str]:
    """Lists what could not be checked, with whole models and protocols first."""
    lines = []
    if target.models_left_out:
        lines.append(f"Models left out (name one with --model): {listing(target.models_left_out, 6)}")
    unknown: dict[str, list[tuple[str, str]]] = {}
    for route in target.surfaces:
        if route.state == "unknown" and route.note:
            unknown.setdefault(route.note, []).append((route.protocol, route.model))
    for note, places in unknown.items():
        protocols, models = zip(*places, strict=True)
        lines.append(f"{listing(protocols, 2)} for {listing(models, 2)}: {note}")
    undecided = (
        (route.protocol, run.check, run.note or "inconclusive")
        for route in target.surfaces
        for run in route.checks
        if run.status == "inconclusive"
    )
    return lines + _by_note(undecided, "on")


def observations(target: TargetResult) -> list[str]:
    """How the server behaved where a check passed, such as whether it refuses or clamps."""
    notes, refused = [], defaultdict(list)
    for route in target.surfaces:
        for run in route.checks:
            if run.status != "passed" or not run.note:
                continue
            note = _without_repeats(run.note)
            if refusal := _REFUSAL.fullmatch(note):
                refused[f"{route.protocol} {refusal['how']}"].append(refusal["case"])
            else:
                notes.append((route.protocol, run.check, note))
    return _by_note(notes, "passed on") + [f"{who}: {listing(cases, separator='; ')}" for who, cases in refused.items()]


def _without_repeats(note: str) -> str:
    """Of "a case: refused; a case, streamed: refused", the first part says it all."""
    parts = note.split("; ")
    return "; ".join(
        part for part in parts if ", streamed:" not in part or part.replace(", streamed:", ":") not in parts
    )


def _by_note(remarks: Iterable[tuple[str, str, str]], link: str) -> list[str]:
    places: dict[str, list[tuple[str, str]]] = {}
    for protocol, check, note in remarks:
        places.setdefault(note, []).append((protocol, check))
    lines = []
    for note, pairs in places.items():
        protocols, checks = (list(dict.fromkeys(names)) for names in zip(*pairs, strict=True))
        where = protocols[0] if len(protocols) == 1 else f"{len(protocols)} protocols"
        lines.append(f"{listing(checks, 4)} {link} {where}: {note}")
    return lines
