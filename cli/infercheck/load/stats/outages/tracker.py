"""Adds the outages and stuck requests of each target to the figures of a stage."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence

from infercheck.load.records.format import Record, RecordedPart
from infercheck.load.stats.outages.activity import Activity, RequestLog, RequestTimes, Span
from infercheck.load.stats.outages.full import FullOutageFinder
from infercheck.load.stats.outages.partial import partial_outages
from infercheck.load.stats.outages.recovery import latency_recovery_s
from infercheck.load.stats.outages.stuck import stuck_requests
from infercheck.load.stats.table import RequestTable
from infercheck.results.load import StageResult
from infercheck.results.outages import Outage, OutageKind
from infercheck.results.outcomes import Outcome

_SHORTEST_LISTED_S = 0.5
_SHORTEST_LISTED_STALL_S = 1.0
"""Shorter outages count in `longest_outage`, but are too common on a busy machine to deserve a warning each."""
_MOST_LISTED = 100
_LEAD_S = 1.0
"""A request that failed this shortly before the last output was lost to the same outage."""


class OutageTracker:
    """Entries of a mix that ask the same model on the same server share their outages."""

    def __init__(self, parts: Sequence[RecordedPart]) -> None:
        self._parts = parts
        by_target: defaultdict[tuple[str, str], Activity] = defaultdict(Activity)
        self._activities = [by_target[part.url, part.model] for part in parts]

    def add(self, record: Record, end_s: float) -> None:
        self._activities[record.part].add(record, end_s)

    def add_figures(self, stage: StageResult, table: RequestTable, pauses: Sequence[Span]) -> None:
        """`pauses` are the times in which the load generator itself stood still."""
        targets = list(dict.fromkeys(self._activities))
        of_parts = stage.parts or [stage]
        for activity in targets:
            numbers = [number for number, each in enumerate(self._activities) if each is activity]
            longest_s, outages, stuck = self._analyse(
                activity, table.where(part in numbers for part in table.column("part")), pauses
            )
            for outage in outages if len(targets) > 1 else ():
                outage.parts = [self._parts[number].name for number in numbers]
            stage.outages += outages
            for request in stuck:
                stage.stuck[request.outcome] = stage.stuck.get(request.outcome, 0) + 1
            if longest_s or any(of_parts[number].requests.ok for number in numbers):
                for figures in (stage, *(of_parts[number] for number in numbers)):
                    figures.longest_outage_ms = max(figures.longest_outage_ms or 0, round(longest_s * 1000, 1))
        stage.outages.sort(key=lambda outage: outage.start_s)

    def _analyse(
        self, activity: Activity, table: RequestTable, pauses: Sequence[Span]
    ) -> tuple[float, list[Outage], list[RequestTimes]]:
        """The length of the target's longest outage, the outages worth listing, and its stuck requests."""
        silences = activity.silences()
        if not (silences or activity.failures):
            return 0, [], []
        log = RequestLog(table)
        cached_parts = {number for number, part in enumerate(self._parts) if part.shares_prefixes}
        spans = FullOutageFinder(log, activity.failures, cached_parts).find(silences)
        spans = [span for span in spans if not _is_our_pause(span, pauses)]
        requests = log.begun() if activity.failures else ()
        failures = [each for each in requests if each.outcome not in (Outcome.OK, Outcome.CANCELLED)]
        long_spans = [span for span in spans if span.length_s >= _SHORTEST_LISTED_S]
        lost_in, elsewhere = _lost_in_each(long_spans, failures)
        found = [
            (span, lost, False)
            for span, lost in zip(long_spans, lost_in, strict=True)
            if lost or span.length_s >= _SHORTEST_LISTED_STALL_S
        ]
        found += [
            (Span(burst[0].end_s, burst[-1].end_s), burst, True)
            for burst in partial_outages(log, [each for each in elsewhere if each.failed], activity.last_end_s)
        ]
        found = sorted(sorted(found, key=lambda each: -each[0].length_s)[:_MOST_LISTED])
        last_progress_s = max((span.end_s for span in activity.progress), default=-math.inf)
        outages = []
        for position, (span, lost, is_partial) in enumerate(found):
            next_s = found[position + 1][0].start_s if position + 1 < len(found) else math.inf
            outage = _describe(log, span, lost, is_partial, next_s)
            outage.ended = is_partial or last_progress_s >= span.end_s
            outages.append(outage)
        return max((span.length_s for span in spans), default=0), outages, stuck_requests(log, failures, spans)


def _is_our_pause(silence: Span, pauses: Sequence[Span]) -> bool:
    """What arrives while a worker stands still is read together, and so looks as if it had come only at the end."""
    overlaps_s = (min(silence.end_s, each.end_s) - max(silence.start_s, each.start_s) for each in pauses)
    return 2 * sum(overlap_s for overlap_s in overlaps_s if overlap_s > 0) > silence.length_s


def _lost_in_each(
    outages: list[Span], failures: list[RequestTimes]
) -> tuple[list[list[RequestTimes]], list[RequestTimes]]:
    """The failures of each outage, and those that belong to none."""
    starts = [outage.start_s - _LEAD_S for outage in outages]
    lost_in: list[list[RequestTimes]] = [[] for _ in outages]
    elsewhere: list[RequestTimes] = []
    for request in failures:
        latest = bisect_right(starts, request.end_s) - 1
        is_lost = latest >= 0 and request.last_progress_s <= outages[latest].end_s
        (lost_in[latest] if is_lost else elsewhere).append(request)
    return lost_in, elsewhere


def _describe(log: RequestLog, span: Span, lost: list[RequestTimes], is_partial: bool, next_s: float) -> Outage:
    outage = Outage(
        kind="partial" if is_partial else _kind(lost),
        start_s=round(span.start_s, 3),
        duration_s=round(span.length_s, 3),
        requests_lost=len(lost),
        streams_cut=sum(each.streamed for each in lost),
    )
    if failed := [each for each in lost if each.outcome is not Outcome.UNFINISHED]:
        ((status, outage.message), _), *_ = Counter(map(log.cause_of, failed)).most_common(1)
        outage.status = status if status and status >= 300 else None
    if (recovery_s := latency_recovery_s(log, span, next_s)) is not None:
        outage.latency_recovered = recovery_s < math.inf
        outage.latency_recovery_s = round(recovery_s, 3) if outage.latency_recovered else None
    return outage


def _kind(lost: list[RequestTimes]) -> OutageKind:
    """Cut streams do not decide the kind, since every kind of outage can begin by cutting them."""
    outcomes = Counter(each.outcome for each in lost if not each.streamed) or Counter(each.outcome for each in lost)
    waited = outcomes[Outcome.TIMEOUT] + outcomes[Outcome.UNFINISHED]
    if 2 * waited >= outcomes.total():
        return "stalled"
    return "silent" if 2 * (waited + outcomes[Outcome.CONNECTION]) > outcomes.total() else "errors"
