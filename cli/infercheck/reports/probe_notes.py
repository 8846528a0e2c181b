"""The notes of a probe besides its findings. Notes with the same reason share one line."""

import re
from collections import defaultdict
from collections.abc import Iterable

from infercheck.reports.text import listing
from infercheck.results.probe import TargetResult

_REFUSAL = re.compile(r"(?P<case>[^;]+): (?P<how>refused with \w+)")


def unchecked(target: TargetResult) -> list[str]:
    """Lists what could not be checked, with whole models and protocols first."""
    return _models_and_protocols(target) + _by_note(_undecided(target), "on")


def unchecked_in_brief(target: TargetResult) -> list[str]:
    """Names the checks without their reasons. A family is named only if none of its checks came to a verdict."""
    runs = [run for route in target.surfaces for run in route.checks]
    decided = {run.check for run in runs if run.status != "inconclusive"}
    every_check, lines = {run.check for run in runs}, _models_and_protocols(target)
    kinds = {
        "refused by the server": [run.check for run in runs if run.refused],
        "inconclusive": [check for _, check, _ in _undecided(target)],
    }
    for reason, checks in kinds.items():
        if never := [check for check in checks if check not in decided]:
            lines.append(f"{reason}: {listing(_by_family(never, every_check), 6)}")
    if short_of_time := [run.check for run in runs if run.left_out]:
        lines.append(f"left out by --budget: {listing(_by_family(short_of_time, every_check), 6)}")
    return lines


def _models_and_protocols(target: TargetResult) -> list[str]:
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
    return lines


def _undecided(target: TargetResult) -> Iterable[tuple[str, str, str]]:
    return (
        (route.protocol, run.check, run.note or "inconclusive")
        for route in target.surfaces
        for run in route.checks
        if run.status == "inconclusive" and not (run.left_out or run.refused)
    )


def left_out(target: TargetResult) -> list[str]:
    """The checks that the time budget left out, by the protocols on which it did. A whole family is named once."""
    runs = [(route, run) for route in target.surfaces for run in route.checks]
    several_models = len({route.model for route, _ in runs}) > 1
    checks_by_place: dict[str, list[str]] = {}
    for check in dict.fromkeys(run.check for _, run in runs if run.left_out):
        own = [(route, run) for route, run in runs if run.check == check]
        names = (
            f"{route.protocol} of {route.model}" if several_models else route.protocol
            for route, run in own
            if run.left_out
        )
        place = "every protocol" if all(run.left_out for _, run in own) else listing(names, 6)
        checks_by_place.setdefault(place, []).append(check)
    every_check = {run.check for _, run in runs}
    return [f"On {place}: {listing(_by_family(checks, every_check))}" for place, checks in checks_by_place.items()]


def _by_family(checks: list[str], every_check: set[str]) -> Iterable[str]:
    for check in checks:
        family = check.partition(".")[0]
        is_whole = all(other in checks for other in every_check if other.startswith(f"{family}."))
        yield f"{family}.*" if is_whole else check


def observations(target: TargetResult, once_per_check: bool = False) -> list[str]:
    """How the server behaved where a check passed, such as whether it refuses or clamps."""
    notes, refused = [], defaultdict(list)
    for route in target.surfaces:
        for run in route.checks:
            if not (run.note and (run.status == "passed" or run.refused)):
                continue
            note = _without_repeats(run.note)
            if refusal := _REFUSAL.fullmatch(note):
                refused[f"{route.protocol} {refusal['how']}"].append(refusal["case"])
            elif run.status == "passed":
                notes.append((route.protocol, run.check, note))
    if once_per_check:
        first_notes = {check: note for _, check, note in reversed(notes)}
        notes = [(protocol, check, note) for protocol, check, note in notes if note == first_notes[check]]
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
