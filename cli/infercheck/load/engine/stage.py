"""Runs one worker's share of one stage."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from http import HTTPStatus
from itertools import count
from typing import Any

import gevent
from gevent.event import Event
from gevent.pool import Group
from locust.runners import Runner

from infercheck.load.engine.content import StageContent
from infercheck.load.engine.messages import WorkerHealth
from infercheck.load.engine.recorder import Recorder, Sent
from infercheck.load.engine.token_timing import batch_policies
from infercheck.load.engine.worker_setup import WorkerSetup
from infercheck.load.plan import StagePlan
from infercheck.load.workload.source import Call
from infercheck.protocols.core.exchange import Ending
from infercheck.results.outcomes import Outcome
from infercheck.transport.renewed_key import KEY_REFUSALS
from infercheck.transport.timed.batching import StreamBatches
from infercheck.transport.timed.request import TimedRequest

_DRAIN_WITHOUT_KEY_S = 3.0
_FEWEST_FOR_UNEARNED_CANARY = 4
"""A stage with this many requests at once gets a canary however short it is."""
_REQUESTS_PER_GROUP_MEMBER = 64
_LARGEST_GROUP = 16
_LONGEST_BUILDING_S = 0.002


class StageExecutor:
    def __init__(self, plan: StagePlan, worker_setup: WorkerSetup, runner: Runner, worker: int, workers: int) -> None:
        self.plan, self.workload, self.runner = plan, worker_setup.workload, runner
        self.worker, self.workers = worker, workers
        self.catch_up = worker_setup.poller.catch_up
        self.closed = Event()
        """Set once no further request may start."""
        self.arrivals = Group()
        self.canaries = Group()
        """Those of an open loop. They are kept apart from `arrivals`, so that none causes a request to be dropped."""
        self.content = StageContent(plan, worker_setup, worker, self.now)
        self.in_flight = 0
        self.health = WorkerHealth(kernel_stamps=worker_setup.kernel_stamps)
        self.error: Exception | None = None
        self._worker_setup = worker_setup
        self._conversations = _conversations(plan, worker, workers)
        self._built: deque[Call] = deque()
        self._batch_policies = batch_policies(plan, worker_setup, worker)
        self._budget = _budget(plan, worker, workers)
        self._cut_s = math.inf
        self._was_stopped = self._has_sent_closing_canaries = False
        self.recorder = Recorder(plan, worker_setup, runner, worker, self.content, self.health)
        self._keys, self._began, self._cpu_before = self.recorder.keys, self.recorder.began, time.process_time()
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
        self.recorder.record_waiting()
        self._keys.settle()
        self.health.lost_key = self._keys.lost
        self.health.cpu_share = (time.process_time() - self._cpu_before) / self.now()
        self.health.loop_delays_ms = self._worker_setup.poller.delays
        self.health.pauses = [
            (round(start - self._began, 6), round(end - self._began, 6))
            for start, end in self._worker_setup.poller.pauses
        ]

    def next_conversation(self) -> Call:
        if not self._built:
            until = time.monotonic() + _LONGEST_BUILDING_S
            while not self._built or (len(self._built) < self._group_size and time.monotonic() < until):
                self._built.append(call := self.workload.call(self.plan, next(self._conversations)))
                call.content = call.request.content()
                self.catch_up()
        return self._built.popleft()

    def send(
        self, call: Call, scheduled_s: float | None = None, due_s: float | None = None, canary_delay_s: float = 0.0
    ) -> TimedRequest:
        """Returns once the request has ended, which may be a moment before its reply is checked and recorded."""
        sent = self._exchange(call, scheduled_s)
        if sent.timed.status in KEY_REFUSALS and self._has_new_key(sent):
            # The wait for the key is no delay of the server's or the generator's, so the clock starts again.
            self.health.resent_with_new_key += 1
            sent, due_s = self._exchange(call, None), None
        sent.due_s, sent.canary_delay_s, status = due_s, canary_delay_s, sent.timed.status
        self.recorder.waiting.append(sent)
        # Whether a conversation goes on depends on the checks.
        if len(self.recorder.waiting) >= self._group_size or call.follow_up or status != HTTPStatus.OK:
            self.recorder.record_waiting()
        if self._keys.lost or (status in KEY_REFUSALS and self._keys.should_stop(call.part)):
            self.stop(_DRAIN_WITHOUT_KEY_S)
        return sent.timed

    def end_of(self, timed: TimedRequest) -> float:
        return timed.sent - self._began + timed.elapsed_s

    @property
    def _group_size(self) -> int:
        """How many requests to build, or replies to record, in a row.

        Under load, code is out of the processor's cache by the next request, and then takes several times as long.
        """
        return min(self.in_flight // _REQUESTS_PER_GROUP_MEMBER, _LARGEST_GROUP)

    def _has_new_key(self, refused: Sent) -> bool:
        changing = self._worker_setup.endpoints[refused.call.part].changing_key
        try:
            return bool(changing and refused.key and changing.replace_refused(refused.key))
        except gevent.GreenletExit:
            refused.scheduled_s = None
            self.recorder.record(refused)
            raise

    def _exchange(self, call: Call, scheduled_s: float | None) -> Sent:
        key = self._worker_setup.endpoints[call.part].current_key
        timed = TimedRequest(
            call.protocol, call.request, self._worker_setup.deadlines, call.cancel_after_s, call.content
        )
        if self._batch_policies and call.request.stream:
            timed.batches = StreamBatches(self._batch_policies[call.part], call.protocol.max_tokens_in(call.request))
        sent = Sent(call, timed, scheduled_s, key)
        self.in_flight += 1
        try:
            self._worker_setup.clients[call.part].send(timed)
            return sent
        except gevent.GreenletExit:
            timed.end(Ending.DISCONNECTED)
            timed.reply.outcome, timed.reply.message = Outcome.UNFINISHED, "still running when the drain ran out"
            self.recorder.record(sent)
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


def _conversations(plan: StagePlan, worker: int, workers: int) -> Iterator[int]:
    """Numbers this worker's conversations in proportion to its users, so that all workers end together."""
    users = plan.users or workers
    return (first + user for first in count(0, users) for user in range(worker, users, workers))


def _budget(plan: StagePlan, worker: int, workers: int) -> float:
    if plan.requests is None:
        return math.inf
    users = plan.users or workers
    return sum(len(range(user, plan.requests, users)) for user in range(worker, users, workers))
