"""Checks the requests that have ended in one worker's share of a stage, and makes their records."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from locust.runners import Runner

from infercheck.load.engine.content import StageContent
from infercheck.load.engine.key_watch import KeyWatch
from infercheck.load.engine.messages import WorkerHealth
from infercheck.load.engine.worker_setup import WorkerSetup
from infercheck.load.plan import StagePlan
from infercheck.load.records.format import Record
from infercheck.load.workload.call import Call
from infercheck.protocols.core.replica_names import replica_name
from infercheck.results.outcomes import Outcome
from infercheck.transport.timed.batching import first_answer_at
from infercheck.transport.timed.request import TimedRequest


@dataclass(slots=True)
class Sent:
    call: Call
    timed: TimedRequest
    scheduled_s: float | None
    key: str | None
    due_s: float | None = None
    """When a closed-loop user was due to send it."""
    canary_delay_s: float = 0.0


class Recorder:
    def __init__(
        self,
        plan: StagePlan,
        worker_setup: WorkerSetup,
        runner: Runner,
        worker: int,
        content: StageContent,
        health: WorkerHealth,
    ) -> None:
        self.began, self._began_at = time.monotonic(), time.time()
        self.keys = KeyWatch(worker_setup, self._keep, plan.outage_timeout_s)
        self.waiting: list[Sent] = []
        self._plan, self._worker_setup, self._runner, self._worker = plan, worker_setup, runner, worker
        self._content, self._health = content, health
        self._records: list[Record] = []

    def take_records(self) -> list[Record]:
        records, self._records = self._records, []
        return records

    def record_waiting(self) -> None:
        group, self.waiting = self.waiting, []
        checks = []
        for sent in group:
            checks.append(self._content.check(sent.call, sent.timed.reply, sent.timed.elapsed_s))
            self._worker_setup.poller.catch_up()
        for sent, checked in zip(group, checks, strict=True):
            self._content.describe(self.record(sent), sent.call, sent.timed.reply, checked, sent.timed.sent)
            self._worker_setup.poller.catch_up()

    def drop(self, call: Call, scheduled_s: float) -> None:
        record = self._blank_record(call, Outcome.DROPPED, scheduled_s, scheduled_s)
        record.message = f"not sent: {self._plan.max_in_flight} requests were in flight"
        self._keep(record)

    def record(self, sent: Sent) -> Record:
        call, timed, reply, scheduled_s = sent.call, sent.timed, sent.timed.reply, sent.scheduled_s
        sent_s, times = timed.sent - self.began, reply.output_times
        record = self._blank_record(call, reply.outcome, sent_s if scheduled_s is None else scheduled_s, sent_s)
        record.e2e_ms, record.connect_ms = round(timed.elapsed_s * 1000, 3), _milliseconds(timed.connect_s)
        record.status, record.message, record.request_id = reply.status, reply.message, reply.request_id
        record.replica = replica_name(timed.response_headers, self._worker_setup.replica_header)
        self._worker_setup.counters[call.part].fill(record, call, reply)
        if times and call.request.stream:
            record.ttft_ms, record.ttfo_ms = _milliseconds(times[0]), _milliseconds(reply.first_answer_at)
            record.gaps_us = [int((at - before) * 1e6 + 0.5) if at > before else 0 for before, at in pairwise(times)]
            record.gap_weight = timed.batches.weight if timed.batches else 1
            if record.gap_weight:
                self._count_late_reads(record, timed.sent, times)
            elif reply.reasoning:
                record.ttfo_ms = _milliseconds(first_answer_at(reply))
        if sent.due_s is not None:
            record.turnaround_ms = _milliseconds(max(sent_s - (timed.connect_s or 0) - sent.due_s, 0))
        if call.pause_s is not None and self._plan.users:
            record.tool_pause_ms = call.pause_s * 1000
        record.canary_delay_ms = round(sent.canary_delay_s * 1000, 3)
        self._health.resent += timed.resent
        self.keys.add(record, sent.key)
        return record

    def _count_late_reads(self, record: Record, sent: float, times: list[float]) -> None:
        self._health.outputs += len(times)
        if 0 in record.gaps_us:
            # Events that share a time were sent together, unless we were away when they came.
            together = (sent + at for before, at in pairwise(times) if at == before)
            self._health.merged_outputs += sum(map(self._worker_setup.poller.was_away, together))

    def _blank_record(self, call: Call, outcome: Outcome, scheduled_s: float, sent_s: float) -> Record:
        return Record(
            stage=self._plan.index,
            number=call.number,
            outcome=outcome,
            scheduled_s=round(scheduled_s, 6),
            sent_s=round(sent_s, 6),
            sent_at=datetime.fromtimestamp(self._began_at + sent_s, UTC),
            e2e_ms=0.0,
            part=call.part,
            turn=call.turn,
            worker=self._worker,
            asked_prompt_tokens=call.asked_prompt_tokens,
            asked_output_tokens=call.asked_output_tokens,
            items=call.items,
            row=call.row,
        )

    def _keep(self, record: Record) -> None:
        self._records.append(record)
        if not self._worker_setup.may_have_live_page:
            return
        # For Locust's live page only: it rounds, so no figure of ours comes from it.
        self._runner.environment.events.request.fire(  # type: ignore[no-untyped-call]
            request_type=self._worker_setup.protocols[record.part].name,
            name=self._plan.name,
            response_time=record.e2e_ms,
            response_length=record.output_tokens or 0,
            exception=None if record.outcome in (Outcome.OK, Outcome.CANCELLED) else record.outcome.value,
        )


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 3)
