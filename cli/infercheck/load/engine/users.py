"""The Locust users: one for each simulated client in a closed loop, and one dispatcher in an open loop."""

from abc import abstractmethod
from collections import deque

import gevent
from locust import User, task
from locust.exception import StopUser

from infercheck.load.engine.stage import StageExecutor
from infercheck.load.workload.source import Call
from infercheck.results.outcomes import Outcome
from infercheck.transport.timed.request import TimedRequest

_PAUSE_AFTER_REFUSAL_S = 0.25
"""Without a pause, a user would retry a refused connection thousands of times a second."""

_STAGGER_S = 0.001
_LONGEST_STAGGER_S = 1.0
_MOST_BUILT_AHEAD = 64
_TIME_TO_BUILD_S = 0.003
_MAX_LAG_S = 5.0


class _StageUser(User):
    abstract = True

    def __init__(self, stage: StageExecutor) -> None:
        super().__init__(stage.runner.environment)
        self.stage = stage

    @task
    def work(self) -> None:
        self.stage.guarded(self.make_load)
        self.stage.guarded(self.stage.send_closing_canaries)
        raise StopUser

    def pause_before(self, call: Call | None) -> float:
        return self.stage.plan.think_s if call is None or call.pause_s is None else call.pause_s

    @abstractmethod
    def make_load(self) -> None: ...


class ClosedLoopUser(_StageUser):
    """A user sends canaries between its own requests, so the server never has more requests than there are users."""

    def __init__(self, stage: StageExecutor, is_last: bool) -> None:
        super().__init__(stage)
        self._is_last = is_last

    def make_load(self) -> None:
        stage, follow_up, due_s = self.stage, None, None
        # The last user to start opens with a canary, because a short stage may end before anyone's second request.
        opening = stage.content.parts_with_canaries[:1] if self._is_last else []
        canary_delay_s = sum(map(stage.send_canaries, opening), 0.0)
        while stage.take_request():
            call = follow_up or stage.next_conversation()
            timed = stage.send(call, due_s=due_s, canary_delay_s=canary_delay_s)
            follow_up = call.follow_up(timed.reply) if call.follow_up else None
            refused = timed.status is None and timed.reply.outcome in (Outcome.CONNECTION, Outcome.CLIENT)
            pause_s = max(self.pause_before(follow_up), _PAUSE_AFTER_REFUSAL_S if refused else 0)
            due_s = stage.end_of(timed) + pause_s
            # A user must not sit on a long reply while it waits.
            del timed
            canaries_s = stage.send_canaries(call.part)
            canary_delay_s, due_s = canary_delay_s + canaries_s, due_s + canaries_s
            if pause_s:
                stage.closed.wait(pause_s)


class Dispatcher(_StageUser):
    """Starts each request at its planned time, whatever became of the earlier ones."""

    def make_load(self) -> None:
        stage = self.stage
        schedule = stage.workload.schedule(stage.plan, stage.worker, stage.workers)
        ahead: deque[tuple[float, Call]] = deque()
        while not stage.closed.is_set():
            has_time = not ahead or ahead[0][0] - stage.now() > _TIME_TO_BUILD_S
            if has_time and len(ahead) < _MOST_BUILT_AHEAD and (arrival := next(schedule, None)):
                ahead.append(arrival)
                stage.catch_up()
                gevent.sleep(0)
            elif not ahead:
                stage.closed.wait(max((stage.plan.duration_s or 0) - stage.now(), 0))
                break
            elif (early_s := ahead[0][0] - stage.now()) > 0:
                stage.closed.wait(early_s)
            elif -early_s > _MAX_LAG_S:
                stage.health.gave_up = True
                break
            elif stage.take_request():
                self._start(*ahead.popleft())
        stage.closed.set()

    def _start(self, scheduled_s: float, call: Call) -> None:
        stage = self.stage
        if stage.plan.max_in_flight is not None and len(stage.arrivals) >= stage.share_of(stage.plan.max_in_flight):
            stage.recorder.drop(call, scheduled_s)
        else:
            stage.arrivals.spawn(stage.guarded, self._converse, call, scheduled_s)
            gevent.sleep(0)

    def _converse(self, call: Call, scheduled_s: float) -> None:
        stage = self.stage
        timed = self._send(call, scheduled_s)
        while call.follow_up and (follow_up := call.follow_up(timed.reply)):
            stage.closed.wait(self.pause_before(follow_up))
            if stage.is_over or not stage.take_request():
                return
            timed = self._send(call := follow_up)

    def _send(self, call: Call, scheduled_s: float | None = None) -> TimedRequest:
        stage = self.stage
        timed = stage.send(call, scheduled_s)
        if stage.has_canary(call.part):
            stage.canaries.spawn(stage.guarded, stage.send_canaries, call.part)
        return timed


def start_users(stage: StageExecutor) -> None:
    """Users start one after another even without a ramp, or requests of equal length would stay in lockstep."""
    users, group = stage.plan.users, stage.runner.user_greenlets
    if users is None:
        Dispatcher(stage).start(group)
        return
    ramp_s = min(users * _STAGGER_S, _LONGEST_STAGGER_S) if stage.plan.ramp_s is None else stage.plan.ramp_s
    for user in range(stage.worker, users, stage.workers):
        early_s = ramp_s * user / users - stage.now()
        if stage.closed.is_set() or (early_s > 0 and stage.closed.wait(early_s)):
            return
        ClosedLoopUser(stage, is_last=user == users - 1).start(group)
        gevent.sleep(0)
