"""Sends canaries alone: before the stages to choose them, and after the stages to find damage that lasts."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice

from msgspec.structs import replace

from infercheck.load.content.canary import CanarySet, find_miss, is_answer, mark_of, path_fields
from infercheck.load.content.selection import select_canaries, with_path
from infercheck.load.runner.targets import ResolvedTargets
from infercheck.load.scenario import Scenario
from infercheck.load.scenario.cells import expand
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.load.stats.content import WINDOW, CanaryEvidence
from infercheck.load.stats.percentiles import nearest_rank
from infercheck.load.workload.prepared import Note, Preparation
from infercheck.results.base import Notice
from infercheck.results.events import Listener, Status
from infercheck.results.notice_codes import NoticeCode

_TIMEOUT_S = 30.0
_SAMPLED_ROWS = 1000


def choose_canaries(
    scenario: Scenario, targets: ResolvedTargets, preparation: Preparation, emit: Listener
) -> list[CanarySet]:
    """Returns a set for each part of the mix."""
    if not scenario.canaries:
        return [CanarySet(missing_because="the scenario turns canaries off")] * len(scenario.parts)
    chosen: list[CanarySet] = []
    known: dict[str, CanarySet] = {}
    workloads = expand(scenario).workloads
    for index, (part, found) in enumerate(zip(scenario.parts, targets.resolved, strict=True)):
        workload, prepared, send = part.workload, preparation.parts[index], partial(targets.call, index)
        # The entries of a mix often differ only in their lengths, and then the same canaries serve them all.
        route = (found.server.endpoint.url, found.protocol.label, found.model.name)
        key = repr((route, workload.stream, workload.extra, workload.batch_size > 1, bool(workload.file)))
        if key not in known:
            emit(Status(f"Trying the canaries on {found.model.name}"))
            known[key] = select_canaries(found, workload, prepared.options, send)
        words = min(prepared.words_for(_long_prompt_tokens(each.parts[index].workload)) for each in workloads)
        if (path_key := repr((key, words, workload.tools, path_fields(workload)))) not in known:
            known[path_key] = with_path(known[key], found, workload, words, send)
        chosen.append(known[path_key])
    return chosen


def with_room_to_reason(scenario: Scenario, preparation: Preparation, canaries: Sequence[CanarySet]) -> Preparation:
    """A default limit on output tokens would end a model's reasoning before the answer that `expect` is about."""
    notes, workloads = [], [list(parts) for parts in preparation.workloads]
    for workload, parts in zip(expand(scenario).workloads, workloads, strict=True):
        for index, (part, chosen) in enumerate(zip(workload.parts, canaries, strict=True)):
            settings, model = part.workload, parts[index].model
            expects = settings.expect or any(entry.expected for entry in settings.entries)
            is_default = settings.output_tokens is None or scenario._has_default_output
            if chosen.habits.reasons and chosen.canaries and expects and is_default and not settings.forces_length:
                room = chosen.canaries[0].max_tokens
                model = dataclasses.replace(model, dialect=dataclasses.replace(model.dialect, least_max_tokens=room))
                parts[index] = replace(parts[index], model=model)
                message = (
                    f"{model.name} reasons before it answers, so its replies got {room:,} tokens to meet `expect`."
                )
                notes.append(Note(NoticeCode.REQUESTS_ADAPTED, message, "Set output_tokens to choose the limit."))
    return replace(preparation, workloads=workloads, notes=[*preparation.notes, *dict.fromkeys(notes)])


def _long_prompt_tokens(workload: WorkloadSettings) -> int:
    """Faults that depend on length strike the longer prompts."""
    sizes = [entry.prompt_size for entry in workload.entries[:: len(workload.entries) // _SAMPLED_ROWS + 1]]
    return int(nearest_rank(sizes, 90) or workload.prompt_length.at(0.9))


def lasting_damage(scenario: Scenario, targets: ResolvedTargets, canaries: Sequence[CanarySet]) -> list[Notice]:
    """A sweep may overload a server, but the server must answer correctly again afterwards. This costs one request."""
    return [
        Notice(
            code=NoticeCode.WRONG_ANSWERS,
            message=f"After the load, {targets.resolved[part].model.name} answers wrongly even with no other traffic, "
            "although it answered the same questions correctly before.",
            remedy="The run has left the server damaged, most likely in its KV cache or prefix cache, and its users "
            "get wrong answers now. Restart it, and try again with prefix caching off.",
        )
        for part, chosen in enumerate(canaries)
        if all(chosen.canaries != earlier.canaries for earlier in canaries[:part])
        and _is_damaged(scenario, targets, part, chosen)
    ]


def _is_damaged(scenario: Scenario, targets: ResolvedTargets, part: int, chosen: CanarySet) -> bool:
    found, workload, evidence = targets.resolved[part], scenario.parts[part].workload, CanaryEvidence()
    for canary in islice(cycle(chosen.canaries), WINDOW):
        reply = targets.call(part, canary.request(found.protocol, found.model, workload), _TIMEOUT_S)
        answered = is_answer(found.protocol.task, canary, reply)
        if not answered or (miss := find_miss(found.protocol.task, canary, reply, chosen.canaries)) is None:
            return False
        evidence.add(mark_of(part, chosen, canary, reply, answered, miss))
        if evidence.broken:
            return True
    return False
