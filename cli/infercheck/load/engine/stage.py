"""One worker's share of one stage: its budget of requests, its clock and its records."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import count, pairwise
from typing import Any

import gevent
from gevent.event import Event
from gevent.pool import Group
from locust.runners import Runner

from infercheck.load.engine.assignment import Assignment
from infercheck.load.engine.messages import Health
from infercheck.load.plan import StagePlan
from infercheck.load.records import Record
from infercheck.load.workload.source import Call
from infercheck.protocols.exchange import Ending
from infercheck.protocols.reply import Outcome, Reply
from infercheck.transport.timed.attempt import Attempt

_LARGEST_COUNT = 1 << 40


class Stage:
    def __init__(self, plan: StagePlan, assignment: Assignment, runner: Runner, worker: int, workers: int) -> None:
        self.plan, self.workload, self.runner = plan, assignment.workload, runner
        self.worker, self.workers = worker, workers
        self.catch_up = assignment.poller.catch_up
        self.closed = Event()
        """Set once no further request may start."""
        self.conversations = _conversations(plan, worker, workers)
        self.arrivals = Group()
        self.records: list[Record] = []
        self.in_flight = 0
        self.health = Health(kernel_stamps=assignment.kernel_stamps)
        self.error: Exception | None = None
        self._assignment = assignment
        self._budget = _budget(plan, worker, workers)
        self._cut_s = math.inf
        self._began, self._cpu_before = time.monotonic(), time.process_time()
        assignment.poller.delays.clear()
        if not self._budget:
            self.closed.set()

    def now(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_over(self) -> bool:
        return self.plan.duration_s is not None and self.now() >= self.plan.duration_s

    def share_of(self, total: int) -> int:
        return len(range(self.worker, total, self.workers))

    def take_request(self) -> bool:
        """Every turn takes one from the budget, which is how a stage sends exactly `requests`."""
        if self.closed.is_set() or (self.plan.users and self.is_over):
            return False
        self._budget -= 1
        if not self._budget:
            self.closed.set()
        return True

    def stop(self, drain_s: float) -> None:
        self.closed.set()
        self._cut_s = min(self._cut_s, self.now() + drain_s)

    def guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        """Locust would log an exception and carry on, leaving requests uncounted."""
        try:
            work(*arguments)
        except Exception as error:
            self.error = self.error or error
            self.stop(0)

    def finish(self) -> None:
        """Waits for the end of sending, then for the drain."""
        self.closed.wait(self.plan.duration_s if self.plan.users else None)
        self.stop(self.plan.drain_s)
        for group in (self.runner.user_greenlets, self.arrivals):
            while group and self.now() < self._cut_s:
                group.join(timeout=min(0.05, self._cut_s - self.now()))
            group.kill()
        self.health.cpu_share = (time.process_time() - self._cpu_before) / self.now()
        self.health.loop_delays_ms = self._assignment.poller.delays

    def send(self, call: Call, scheduled_s: float | None = None, due_s: float | None = None) -> tuple[Record, Reply]:
        """`due_s` is when a closed-loop user would have sent this, had we taken no time."""
        attempt = Attempt(call.protocol, call.request, self._assignment.deadlines, call.cancel_after_s)
        self.in_flight += 1
        try:
            reply = self._assignment.clients[call.part].send(attempt)
        except gevent.GreenletExit:
            reply = attempt.finish(Ending.LEFT)
            reply.outcome, reply.message = Outcome.UNFINISHED, "still running when the drain ran out"
            self._record(call, attempt, reply, scheduled_s)
            raise
        finally:
            self.in_flight -= 1
        record = self._record(call, attempt, reply, scheduled_s)
        if due_s is not None:
            record.turnaround_ms = _milliseconds(max(record.sent_s - (attempt.connect_s or 0) - due_s, 0))
        return record, reply

    def drop(self, call: Call, scheduled_s: float) -> None:
        record = self._blank_record(call, Outcome.DROPPED, scheduled_s, scheduled_s)
        record.message = f"not sent: {self.plan.max_in_flight} requests were in flight"
        self._keep(call, record)

    def _record(self, call: Call, attempt: Attempt, reply: Reply, scheduled_s: float | None) -> Record:
        sent_s, times = attempt.sent - self._began, reply.output_times
        record = self._blank_record(call, reply.outcome, sent_s if scheduled_s is None else scheduled_s, sent_s)
        record.e2e_ms, record.connect_ms = round(attempt.elapsed_s * 1000, 3), _milliseconds(attempt.connect_s)
        record.status, record.message = reply.status, reply.message
        record.prompt_tokens, record.cached_tokens = _sane(reply.prompt_tokens), _sane(reply.cached_tokens)
        record.output_tokens = _sane(reply.output_tokens)
        if times and call.request.stream:
            record.ttft_ms, record.ttfo_ms = _milliseconds(times[0]), _milliseconds(reply.first_answer_at)
            record.gaps_us = [int((at - before) * 1e6 + 0.5) if at > before else 0 for before, at in pairwise(times)]
            self.health.outputs += len(times)
            if 0 in record.gaps_us:
                # Events that share a time were sent together, unless we were away when they came.
                together = (attempt.sent + at for before, at in pairwise(times) if at == before)
                self.health.merged_outputs += sum(map(self._assignment.poller.was_away, together))
        self.health.resent += attempt.resent
        self._keep(call, record)
        return record

    def _blank_record(self, call: Call, outcome: Outcome, scheduled_s: float, sent_s: float) -> Record:
        return Record(
            stage=self.plan.index,
            number=call.number,
            outcome=outcome.value,
            scheduled_s=round(scheduled_s, 6),
            sent_s=round(sent_s, 6),
            e2e_ms=0.0,
            part=call.part,
            turn=call.turn,
            worker=self.worker,
            asked_prompt_tokens=call.asked_prompt_tokens,
            asked_output_tokens=call.asked_output_tokens,
            items=call.items,
        )

    def _keep(self, call: Call, record: Record) -> None:
        self.records.append(record)
        # For Locust's live page only: it rounds, so no figure of ours comes from it.
        self.runner.environment.events.request.fire(  # type: ignore[no-untyped-call]
            request_type=call.protocol.name,
            name=self.plan.name,
            response_time=record.e2e_ms,
            response_length=record.output_tokens or 0,
            exception=None if record.outcome in (Outcome.OK, Outcome.CANCELLED) else record.outcome,
        )


def _conversations(plan: StagePlan, worker: int, workers: int) -> Iterator[int]:
    """A worker's share of the numbers follows its share of the users, so that all workers end together."""
    users = plan.users or workers
    return (first + user for first in count(0, users) for user in range(worker, users, workers))


def _budget(plan: StagePlan, worker: int, workers: int) -> float:
    if plan.requests is None:
        return math.inf
    users = plan.users or workers
    return sum(len(range(user, plan.requests, users)) for user in range(worker, users, workers))


def _milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 3)


def _sane(tokens: int | None) -> int | None:
    """A server may claim any count."""
    return tokens if tokens is None or 0 <= tokens < _LARGEST_COUNT else None
