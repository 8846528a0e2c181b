"""Runs one worker's share of one stage, and collects its records."""

import math
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import count, pairwise
from typing import Any

import gevent
from gevent.event import Event
from gevent.pool import Group
from locust.runners import Runner

from infercheck.load.engine.content import StageContent
from infercheck.load.engine.key_watch import KeyWatch
from infercheck.load.engine.messages import WorkerHealth
from infercheck.load.engine.token_timing import batch_policies
from infercheck.load.engine.worker_setup import WorkerSetup
from infercheck.load.plan import StagePlan
from infercheck.load.records.format import Record
from infercheck.load.workload.source import Call
from infercheck.protocols.core.exchange import Ending
from infercheck.protocols.core.replica_names import replica_name
from infercheck.protocols.core.reply import Reply
from infercheck.results.outcomes import Outcome
from infercheck.transport.renewed_key import KEY_REFUSALS
from infercheck.transport.timed.batching import StreamBatches, first_answer_at
from infercheck.transport.timed.request import TimedRequest

_DRAIN_WITHOUT_KEY_S = 3.0
_FEWEST_FOR_UNEARNED_CANARY = 4
"""A stage with this many requests at once gets a canary however short it is."""


class StageExecutor:
    def __init__(self, plan: StagePlan, worker_setup: WorkerSetup, runner: Runner, worker: int, workers: int) -> None:
        self.plan, self.workload, self.runner = plan, worker_setup.workload, runner
        self.worker, self.workers = worker, workers
        self.catch_up = worker_setup.poller.catch_up
        self.closed = Event()
        """Set once no further request may start."""
        self.conversations = _conversations(plan, worker, workers)
        self.arrivals = Group()
        self.canaries = Group()
        """Those of an open loop. They are kept apart from `arrivals`, so that none causes a request to be dropped."""
        self.content = StageContent(plan, worker_setup, worker, self.now)
        self.records: list[Record] = []
        self.in_flight = 0
        self.health = WorkerHealth(kernel_stamps=worker_setup.kernel_stamps)
        self.error: Exception | None = None
        self._worker_setup = worker_setup
        self._batch_policies = batch_policies(plan, worker_setup, worker)
        self._keys = KeyWatch(worker_setup, self._keep, plan.outage_timeout_s)
        self._budget = _budget(plan, worker, workers)
        self._cut_s = math.inf
        self._was_stopped = self._has_sent_closing_canaries = False
        self._began, self._cpu_before = time.monotonic(), time.process_time()
        self._began_at = time.time()
        worker_setup.poller.delays.clear()
        worker_setup.poller.pauses.clear()
        if not self._budget:
            self.closed.set()

    def now(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_over(self) -> bool:
        return self.plan.duration_s is not None and self.now() >= self.plan.duration_s

    @property
    def silent_s(self) -> float:
        last_arrival = self._worker_setup.poller.last_arrival
        return 0.0 if last_arrival is None else time.monotonic() - last_arrival

    def share_of(self, total: int) -> int:
        return len(range(self.worker, total, self.workers))

    def take_request(self) -> bool:
        """Claims one request from this worker's share. Each turn counts, so a stage sends exactly `requests`."""
        if self.closed.is_set() or (self.plan.users and self.is_over):
            return False
        self._budget -= 1
        if not self._budget:
            self.closed.set()
        return True

    def stop(self, drain_s: float, early: bool = True) -> None:
        self._was_stopped |= early
        self.closed.set()
        self._cut_s = min(self._cut_s, self.now() + drain_s)

    def guarded(self, work: Callable[..., object], *arguments: Any) -> None:
        """Runs `work`, and stops the stage if it raises. Locust would carry on, leaving requests uncounted."""
        try:
            work(*arguments)
        except Exception as error:
            self.error = self.error or error
            self.stop(0)

    def finish(self) -> None:
        """Waits for the end of sending, then for the drain."""
        self.closed.wait(self.plan.duration_s if self.plan.users else None)
        self.stop(self.plan.drain_s, early=False)
        # No batch may span the end of the window, or its tokens could count on the wrong side.
        for policy in self._batch_policies:
            policy.read_all_batches()
        for group in (self.runner.user_greenlets, self.arrivals, self.canaries):
            while group and self.now() < self._cut_s:
                group.join(timeout=min(0.05, self._cut_s - self.now()))
            group.kill()
        self._keys.settle()
        self.health.lost_key = self._keys.lost
        self.health.cpu_share = (time.process_time() - self._cpu_before) / self.now()
        self.health.loop_delays_ms = self._worker_setup.poller.delays
        self.health.pauses = [
            (round(start - self._began, 6), round(end - self._began, 6))
            for start, end in self._worker_setup.poller.pauses
        ]

    def send(self, call: Call, scheduled_s: float | None = None, due_s: float | None = None) -> tuple[Record, Reply]:
        """Sends and records one request. `due_s` is when a closed-loop user was due to send it."""
        endpoint = self._worker_setup.endpoints[call.part]
        key = endpoint.current_key
        timed, reply = self._exchange(call, scheduled_s)
        if reply.status in KEY_REFUSALS and self._has_new_key(call, timed, reply, key):
            # The wait for the key is no delay of the server's or the generator's, so the clock starts again.
            key, scheduled_s, due_s = endpoint.current_key, None, None
            self.health.resent_with_new_key += 1
            timed, reply = self._exchange(call, None)
        checked = self.content.check(call, reply, timed.elapsed_s)
        record = self._record(call, timed, reply, scheduled_s, key)
        self.content.describe(record, call, reply, checked, timed.sent)
        if due_s is not None:
            record.turnaround_ms = _milliseconds(max(record.sent_s - (timed.connect_s or 0) - due_s, 0))
        if self._keys.lost or (reply.status in KEY_REFUSALS and self._keys.should_stop(call.part)):
            self.stop(_DRAIN_WITHOUT_KEY_S)
        return record, reply

    def _has_new_key(self, call: Call, timed: TimedRequest, refusal: Reply, refused: str | None) -> bool:
        changing = self._worker_setup.endpoints[call.part].changing_key
        try:
            return bool(changing and refused and changing.replace_refused(refused))
        except gevent.GreenletExit:
            self._record(call, timed, refusal, None, refused)
            raise

    def _exchange(self, call: Call, scheduled_s: float | None) -> tuple[TimedRequest, Reply]:
        timed = TimedRequest(call.protocol, call.request, self._worker_setup.deadlines, call.cancel_after_s)
        if self._batch_policies and call.request.stream:
            timed.batches = StreamBatches(self._batch_policies[call.part], call.protocol.max_tokens_in(call.request))
        self.in_flight += 1
        try:
            return timed, self._worker_setup.clients[call.part].send(timed)
        except gevent.GreenletExit:
            reply = timed.finish(Ending.DISCONNECTED)
            reply.outcome, reply.message = Outcome.UNFINISHED, "still running when the drain ran out"
            self._record(call, timed, reply, scheduled_s, self._worker_setup.endpoints[call.part].current_key)
            raise
        finally:
            self.in_flight -= 1

    def has_canary(self, part: int) -> bool:
        """Canaries go on while ordinary requests are still to be sent or still running."""
        if not self.in_flight and (self.closed.is_set() or self.is_over):
            return False
        users = self.plan.users
        with_last_user = self.worker == ((users or 1) - 1) % self.workers
        at_once = users or (self.in_flight + 1) * self.workers
        return self.content.has_canary(part, unearned=with_last_user and at_once >= _FEWEST_FOR_UNEARNED_CANARY)

    def send_canaries(self, part: int, to_confirm: bool = False) -> float:
        """Sends those that are due, one after another, and returns the seconds that this took."""
        spent_s = 0.0
        while self.content.is_confirming(part) if to_confirm else self.has_canary(part):
            began_s = self.now()
            self.content.send_canary(part)
            spent_s += self.now() - began_s
        return spent_s

    def send_closing_canaries(self) -> None:
        """A model whose traffic was too light to earn a canary gets one while the last requests run."""
        if self.worker == 0 and not (self._was_stopped or self._has_sent_closing_canaries):
            self._has_sent_closing_canaries = True
            for part in self.content.unchecked_parts:
                self.content.send_canary(part)
                self.send_canaries(part, to_confirm=True)

    def drop(self, call: Call, scheduled_s: float) -> None:
        record = self._blank_record(call, Outcome.DROPPED, scheduled_s, scheduled_s)
        record.message = f"not sent: {self.plan.max_in_flight} requests were in flight"
        self._keep(record)

    def _record(
        self, call: Call, timed: TimedRequest, reply: Reply, scheduled_s: float | None, key: str | None
    ) -> Record:
        sent_s, times = timed.sent - self._began, reply.output_times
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
        self.health.resent += timed.resent
        self._keys.add(record, key)
        return record

    def _count_late_reads(self, record: Record, sent: float, times: list[float]) -> None:
        self.health.outputs += len(times)
        if 0 in record.gaps_us:
            # Events that share a time were sent together, unless we were away when they came.
            together = (sent + at for before, at in pairwise(times) if at == before)
            self.health.merged_outputs += sum(map(self._worker_setup.poller.was_away, together))

    def _blank_record(self, call: Call, outcome: Outcome, scheduled_s: float, sent_s: float) -> Record:
        return Record(
            stage=self.plan.index,
            number=call.number,
            outcome=outcome,
            scheduled_s=round(scheduled_s, 6),
            sent_s=round(sent_s, 6),
            sent_at=datetime.fromtimestamp(self._began_at + sent_s, UTC),
            e2e_ms=0.0,
            part=call.part,
            turn=call.turn,
            worker=self.worker,
            asked_prompt_tokens=call.asked_prompt_tokens,
            asked_output_tokens=call.asked_output_tokens,
            items=call.items,
            row=call.row,
        )

    def _keep(self, record: Record) -> None:
        self.records.append(record)
        if not self._worker_setup.may_have_live_page:
            return
        # For Locust's live page only: it rounds, so no figure of ours comes from it.
        self.runner.environment.events.request.fire(  # type: ignore[no-untyped-call]
            request_type=self._worker_setup.protocols[record.part].name,
            name=self.plan.name,
            response_time=record.e2e_ms,
            response_length=record.output_tokens or 0,
            exception=None if record.outcome in (Outcome.OK, Outcome.CANCELLED) else record.outcome.value,
        )


def _conversations(plan: StagePlan, worker: int, workers: int) -> Iterator[int]:
    """Numbers this worker's conversations in proportion to its users, so that all workers end together."""
    users = plan.users or workers
    return (first + user for first in count(0, users) for user in range(worker, users, workers))


def _budget(plan: StagePlan, worker: int, workers: int) -> float:
    if plan.requests is None:
        return math.inf
    users = plan.users or workers
    return sum(len(range(user, plan.requests, users)) for user in range(worker, users, workers))


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 3)
