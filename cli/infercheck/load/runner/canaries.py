"""Sends canaries alone: before the stages to choose them, and after the stages to find damage that lasts."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice

from infercheck.load.content.canary import CanarySet, find_miss, is_answer, mark_of
from infercheck.load.content.selection import select_canaries
from infercheck.load.runner.targets import ResolvedTargets
from infercheck.load.scenario import Scenario
from infercheck.load.stats.content import WINDOW, CanaryEvidence
from infercheck.load.workload.preparation import Preparation
from infercheck.results.base import Notice
from infercheck.results.events import Listener, Status
from infercheck.results.notice_codes import NoticeCode

_TIMEOUT_S = 30.0


def choose_canaries(
    scenario: Scenario, targets: ResolvedTargets, preparation: Preparation, emit: Listener
) -> list[CanarySet]:
    """Returns a set for each part of the mix."""
    if not scenario.canaries:
        return [CanarySet(missing_because="the scenario turns canaries off")] * len(scenario.parts)
    chosen: list[CanarySet] = []
    known: dict[str, CanarySet] = {}
    for index, (part, found) in enumerate(zip(scenario.parts, targets.resolved, strict=True)):
        workload, options = part.workload, preparation.parts[index].options
        # The entries of a mix often differ only in their lengths, and then the same canaries serve them all.
        route = (found.server.endpoint.url, found.protocol.label, found.model.name)
        key = repr((route, workload.stream, workload.extra, workload.batch_size > 1))
        if key not in known:
            emit(Status(f"Trying the canaries on {found.model.name}"))
            known[key] = select_canaries(found, workload, options, partial(targets.call, index))
        chosen.append(known[key])
    return chosen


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
        if chosen not in canaries[:part] and _is_damaged(scenario, targets, part, chosen)
    ]


def _is_damaged(scenario: Scenario, targets: ResolvedTargets, part: int, chosen: CanarySet) -> bool:
    found, workload, evidence = targets.resolved[part], scenario.parts[part].workload, CanaryEvidence()
    for canary in islice(cycle(chosen.canaries), WINDOW):
        reply = targets.call(
            part, canary.request(found.protocol, found.model, workload.stream, workload.extra), _TIMEOUT_S
        )
        answered = is_answer(found.protocol.task, canary, reply)
        if not answered or (miss := find_miss(found.protocol.task, canary, reply, chosen.canaries)) is None:
            return False
        evidence.add(mark_of(part, chosen, canary, reply, answered, miss))
        if evidence.broken:
            return True
    return False
