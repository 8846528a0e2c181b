"""Checks the user's files against the models before the first stage, and says what will not be sent as written."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from infercheck.errors import InputError
from infercheck.inputs.traffic.contents import Contents
from infercheck.load.scenario.model import Scenario
from infercheck.load.stats.percentiles import Samples
from infercheck.load.workload.replay import Destination, Replay
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.own_requests import can_carry, is_native

Remark = tuple[str, str | None]
"""A message and its remedy."""


@dataclass
class CheckedTraces:
    remarks: list[Remark] = field(default_factory=list)
    whole: set[int] = field(default_factory=set)
    lengths_s: dict[int, float] = field(default_factory=dict)
    logged: dict[int, dict[str, dict[str, float | None]]] = field(default_factory=dict)


def check_traces(scenario: Scenario, destinations: Sequence[Destination]) -> CheckedTraces:
    checked = CheckedTraces()
    for index, stage in enumerate(scenario.stages):
        if stage.trace is None:
            continue
        counts: Counter[str] = Counter()
        sent, ttft, e2e = 0, array("d"), array("d")
        for offset_s, _, entry in Replay(scenario, destinations).rows(stage, counts):
            sent, checked.lengths_s[index] = sent + 1, offset_s
            ttft.extend([entry.ttft_ms] if entry.ttft_ms else ())
            e2e.extend([entry.e2e_ms] if entry.e2e_ms else ())
        tokens = min((each.limit.tokens for each in destinations if each.limit), default=0)
        fates = {
            "skip": f"were skipped as too long for the context of {tokens:,} tokens",
            "clamp": f"were shortened to fit the context of {tokens:,} tokens",
            "empty": "were skipped for having no tokens",
            "route": _other_route(destinations[0].protocol),
        }
        contents = stage.trace.timeline.contents
        told = contents.told(Counter({text: counts[fate] for fate, text in fates.items()}))
        remedy = (
            "Set too_long: clamp to shorten them instead."
            if counts["skip"] and stage.trace.too_long == "skip"
            else None
        )
        if not sent:
            raise InputError(f"{stage.trace.file} leaves nothing to send: {told}", remedy)
        if stage.requests and sent < stage.requests:
            raise InputError(f"{stage.trace.file} has {sent:,} rows to send, and the stage asks for {stage.requests:,}")
        if not counts["late"]:
            checked.whole.add(index)
        checked.remarks += [(f"{contents.file_name}: {told}.", remedy)] if told else []
        checked.remarks += _changes(contents, destinations)
        latencies = {"ttft_ms": ttft, "e2e_ms": e2e}
        checked.logged[index] = {
            name: Samples.of(values).distribution().model_dump() for name, values in latencies.items() if values
        }
    return checked


def file_remarks(contents: Contents, destination: Destination) -> Iterator[Remark]:
    """For a workload's file."""
    protocol = destination.protocol
    others = sum(count for kind, count in contents.routes.items() if not can_carry(protocol, *kind))
    if told := contents.told(Counter({_other_route(protocol): others})):
        yield f"{contents.file_name}: {told}.", None
    yield from _changes(contents, [destination])


def _other_route(protocol: Protocol) -> str:
    return f"are requests of a kind that {protocol.name} does not take"


def _changes(contents: Contents, destinations: Sequence[Destination]) -> Iterator[Remark]:
    name, protocol = contents.file_name, destinations[0].protocol
    carried = {kind: count for kind, count in contents.routes.items() if can_carry(protocol, *kind)}
    if rewritten := sum(
        count for (route, has_text), count in carried.items() if has_text and not is_native(protocol, route)
    ):
        message = f"{name}: {rewritten:,} requests were rewritten for {protocol.name}, and may have lost some settings."
        yield message, "To send them as they are, name their own protocol with --protocol."
    bare = sum(count for (_, has_text), count in carried.items() if not has_text)
    if bare and contents.unused_request:
        message = f"{name} was read only for its lengths, though it seems to hold the requests themselves."
        yield message, f"To send those, add --column request={contents.unused_request}"
    elif 0 < bare < sum(carried.values()):
        yield (
            f"{name}: {bare:,} requests were logged without their text, so synthetic text of their length is sent.",
            None,
        )
    if len(contents.models) > 1 and contents.models.keys() - {each.model for each in destinations}:
        message = f"{name} has requests to {len(contents.models)} models, and not all of them are models of this run."
        yield (
            f"{message} Those requests are sent all the same.",
            "In a replay, a list as target.model keeps them apart.",
        )
