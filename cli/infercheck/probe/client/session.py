"""Sends the requests of one target, and repeats failures so that each is blamed on the right request."""

import itertools
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NoReturn

from infercheck.discovery.health import says_ready
from infercheck.discovery.server import KeyRefused, Server
from infercheck.probe.client.evidence import note_evidence
from infercheck.probe.client.intermittent import MOST_REPEATS, MOST_REPEATS_OF_A_HANG, IntermittentFailures, RouteKey
from infercheck.probe.client.liveness import KnownGood
from infercheck.probe.client.observation import Attempt, Inconclusive, Observation
from infercheck.probe.client.sender import Sender, Stopped
from infercheck.probe.client.suspects import ServerDeath, Suspects
from infercheck.probe.client.time_budget import TimeBudget
from infercheck.probe.settings import ProbeTarget, Settings
from infercheck.protocols.core.exchange import Exchange, Request
from infercheck.protocols.core.protocol import Protocol
from infercheck.results.redaction import redacting_logger
from infercheck.transport.client import Transport
from infercheck.transport.renewed_key import KEY_REFUSALS, expired_hint

_READ_TIMEOUT_S = 5.0
_REPEATS = 2
_MOST_BUSY_LIVENESS_CHECKS = 3

FEWEST_SAMPLES = 12
"""Known-good requests in a row that reach every replica of ten under round robin."""
_MOST_SAMPLES = 40
"""Known-good requests that meet one bad replica of ten, chosen at random, 98 times in 100."""
_FIRST_SAMPLING_S, _SAMPLING_S = 2.0, 10.0
"""After this long a slow model gets no more than the fewest samples: before the first checks, and in all."""
_SETTLING_S = 0.05

_log = redacting_logger(__name__)


class Busy(Inconclusive):
    def __init__(self, observation: Observation) -> None:
        super().__init__(f"the server is busy or unavailable ({observation.summary})")
        self.observation = observation


@dataclass
class Session:
    server: Server
    transport: Transport
    target: ProbeTarget
    settings: Settings
    budget: TimeBudget = field(default_factory=TimeBudget)
    death: ServerDeath | None = None
    interrupted: bool = False
    """After an interrupt nothing more is sent, and requests in flight are not waited for."""
    is_confirming: bool = False
    """A check is running again, alone, because it found a fault in a reply that had company."""
    known_good: dict[str, KnownGood] = field(default_factory=dict)
    """For each model, a small request that it has answered."""
    intermittent: dict[str, IntermittentFailures] = field(default_factory=lambda: defaultdict(IntermittentFailures))
    """For each model, the requests that failed alone, and succeeded when repeated."""
    resources: ExitStack = field(default_factory=ExitStack)
    """What checks have opened, to be closed when the probe of the target ends."""

    def __post_init__(self) -> None:
        self.sender = Sender(self.server, self.transport, self.settings.tokens)
        self._suspects = Suspects()
        self._failed_under_concurrency: list[tuple[RouteKey, Observation]] = []
        self._busy_liveness_checks = 0
        self._sampled: set[str] = set()
        self._sampled_after_503: set[str] = set()
        self._samples_owed: dict[str, tuple[int, float]] = {}
        """For each slow model, the samples that were put off, and the time that is left for them."""
        self._confirmed_errors: set[tuple[str, str, int, str]] = set()

    @property
    def is_out_of_time(self) -> bool:
        """The budget has ended the probe, and nothing else had before."""
        return self.budget.is_spent and not (self.death or self.sender.gave_up)

    @property
    def failed_only_under_concurrency(self) -> list[tuple[RouteKey, Observation]]:
        """Requests that failed only under concurrency. Empty if requests also fail at random when alone."""
        return [] if any(each.failures for each in self.intermittent.values()) else self._failed_under_concurrency

    @property
    def _samples_due(self) -> int:
        if "health.intermittent" not in self.settings.check_ids:
            return 0
        return _MOST_SAMPLES if self.settings.reaches("standard") else FEWEST_SAMPLES

    @contextmanager
    def until_out_of_time(self) -> Iterator[None]:
        """Leaves the block quietly when the budget ends, so that what was answered before can still be judged."""
        try:
            yield
        except Stopped:
            if not self.is_out_of_time:
                raise

    def call(self, protocol: Protocol, model: str, attempt: Attempt) -> Observation:
        """Sends a request. A failure is returned only if the server is alive and the failure is the request's own."""
        self.sender.require_running()
        with self.sender.slots.shared(model):
            observation = self._send((protocol, model), attempt)
        if observation.overlapped and (observation.turned_away or observation.hung):
            self.sender.slots.narrow(model)
        if self._may_be_chance(model, observation) and not self._is_confirmed(model, observation):
            # With no other request between them, the repeats go to different replicas under round robin.
            with self.sender.alone():
                observation = self._repeat((protocol, model), attempt, observation)
            if error := self._error_of(model, observation):
                self._confirmed_errors.add(error)
        if observation.turned_away and not observation.turned_away.overloaded:
            self._look_for_replica_behind_503(model)
        if self._refused_our_key(observation):
            with self.sender.alone():
                self._require_working_key(model)
        note_evidence([observation])
        return observation

    def confirm_alive(self, model: str) -> Observation | None:
        """Sends the model's known-good request alone. If it keeps failing, the probe of this target ends."""
        with self.sender.alone():
            return self._confirm_alive(model)

    def sample_replicas(self, model: str) -> None:
        """Sends the known-good request many times in a row, to find a bad replica before it meets another request."""
        with self.sender.alone():
            started = time.monotonic()
            if owed := self._sample_replicas(model, self._samples_due, FEWEST_SAMPLES, _FIRST_SAMPLING_S):
                self._samples_owed[model] = owed, _SAMPLING_S - (time.monotonic() - started)

    def finish_sampling_replicas(self) -> None:
        """Sends the samples that were put off so that a slow model's first findings would come soon."""
        for model, (owed, left_s) in self._samples_owed.items():
            with self.sender.alone():
                self._sample_replicas(model, owed, 0, left_s)

    def says_ready(self) -> bool | None:
        health = self.server.health
        return says_ready(self.read(health)) if health else None

    def read(self, request: Request, with_key: bool = True) -> Exchange:
        if self.interrupted:
            raise Stopped
        endpoint = self.server.endpoint if with_key else self.server.endpoint.with_key(None)
        return self.transport.send(endpoint, request, min(endpoint.timeout_s, _READ_TIMEOUT_S))

    def suspect(self, protocol: Protocol, model: str, observations: list[Observation]) -> None:
        """Remembers requests that were not sent with `call`, to name them if the server turns out to have died."""
        for observation in observations:
            self._suspects.add((protocol, model), observation)
        if any(map(self._refused_our_key, observations)):
            self._require_working_key(model)

    def _refused_our_key(self, observation: Observation) -> bool:
        is_ours = observation.attempt.endpoint is None and self.server.endpoint.has_credentials
        return is_ours and observation.status in KEY_REFUSALS

    def _require_working_key(self, model: str) -> None:
        """Ends the probe if a request that the key once opened is now refused too."""
        if self.known_good:
            self._confirm_alive(model if model in self.known_good else next(iter(self.known_good)))

    def _is_confirmed(self, model: str, observation: Observation) -> bool:
        """Whether another request got the same error for the same reason, and was repeated alone."""
        is_known = self._error_of(model, observation) in self._confirmed_errors
        return is_known and not self.intermittent[model].failures

    def _error_of(self, model: str, observation: Observation) -> tuple[str, str, int, str] | None:
        """Identifies an error that need be repeated only once. Numbers, such as a position in the body, may differ."""
        invalid, words = observation.attempt.invalid, re.sub(r"\d+", "", observation.reply.message)
        if observation.busy:
            return None
        if invalid and observation.crashed:
            return model, invalid.case, observation.status, words
        # To wait for a whole batch to end would cost too much for each request with a feature that is refused.
        is_refused = observation.refused and self.sender.slots.batches(model)
        return (model, "", observation.status, words) if is_refused else None

    def _may_be_chance(self, model: str, observation: Observation) -> bool:
        is_a_surprise = observation.refused and not (observation.attempt.expects_refusal or observation.filtered)
        return (
            observation.failed or observation.busy or is_a_surprise or self.intermittent[model].may_explain(observation)
        )

    def _repeat(self, place: RouteKey, attempt: Attempt, first: Observation) -> Observation:
        """Repeats a failed request until it gets something else, or chance is ruled out."""
        model, intermittent = place[1], self.intermittent[place[1]]
        if (first.failed or first.busy) and not (intermittent.has_bad_replica and intermittent.may_explain(first)):
            liveness = self._confirm_alive(model)
            self._sample_replicas_once(model)
            self._require_not_overloaded(model, first, liveness)
        observation, repeats = first, 0
        while self._may_be_chance(model, observation) and repeats < self._repeats_due(model, observation):
            _log.debug("repeating alone, after a failure: %s", attempt.case)
            repeats += 1
            failure, observation = observation, self._send(place, attempt, repeats)
            if observation.overloaded:
                raise Busy(observation)
            if _is_better(observation, failure) and not intermittent.may_explain(observation):
                self._record_transient(place, first if first.status == failure.status else failure)
        # A server that died of the second try shows it with anything but a quick error status.
        if repeats and (observation.dropped or observation.hung or (observation.failed and repeats > _REPEATS)):
            self._confirm_alive(model)
        if intermittent.has_bad_replica and intermittent.may_explain(observation) and observation.status > 501:
            raise Inconclusive(f"{attempt.case} reached only the bad replica ({observation.summary})")
        return observation

    def _repeats_due(self, model: str, failure: Observation) -> int:
        if self.intermittent[model].may_explain(failure):
            return MOST_REPEATS_OF_A_HANG if failure.hung else MOST_REPEATS
        if failure.overlapped:
            return 1
        # An error under a 200 is a fault whatever caused it. Detection decides how long to wait for a first answer.
        if not failure.attempt.repeatable or failure.hid_an_error or (failure.hung and model not in self.known_good):
            return 0
        return 1 if failure.hung or failure.refused else _REPEATS

    def _record_transient(self, place: RouteKey, failure: Observation) -> None:
        model = place[1]
        was_loading = model not in self.known_good and (failure.hung or failure.status == 504)
        if was_loading or (failure.busy and not self.intermittent[model].may_explain(failure)):
            return
        if failure.overlapped and not failure.unreachable:
            self._failed_under_concurrency.append((place, failure))
            self.sender.slots.narrow(model)
            self._sample_replicas_once(model)
        elif self.intermittent[model].excuses(failure):
            note_evidence([failure])
        else:
            self.intermittent[model].add(place, failure)

    def _require_not_overloaded(self, model: str, observation: Observation, liveness: Observation | None) -> None:
        """A 503 that only this request gets, with no sign of overload, is the server's answer to it."""
        if not observation.busy or self.intermittent[model].may_explain(observation):
            return
        says_so = observation.status != 503 or "retry-after" in observation.exchange.headers
        if says_so or self.sender.shed_load or liveness is None or liveness.busy:
            raise Busy(observation)

    def _sample_replicas_once(self, model: str) -> None:
        if model not in self._sampled:
            self._sample_replicas(model, FEWEST_SAMPLES, FEWEST_SAMPLES, 0)

    def _look_for_replica_behind_503(self, model: str) -> None:
        """Waiting out a 503 that claims no overload would hide a dead replica which the first samples missed."""
        if model in self.known_good and model not in self._sampled_after_503 and self._samples_due:
            self._sampled_after_503.add(model)
            with self.sender.alone():
                self._sample_replicas(model, self._samples_due, self._samples_due, 0)

    def _sample_replicas(self, model: str, most: int, fewest: int, within_s: float) -> int:
        """Returns the number of samples for which there was no time."""
        if model not in self.known_good:
            return 0
        self._sampled.add(model)
        started, intermittent = time.monotonic(), self.intermittent[model]
        was_slow_before = intermittent.lone_timeout
        for sent in itertools.count():
            if intermittent.lone_timeout is not was_slow_before:
                # If a replica hangs, a further round meets it again.
                was_slow_before, fewest = intermittent.lone_timeout, sent + max(self._samples_due, FEWEST_SAMPLES)
                most = max(most, fewest)
            if sent >= most:
                break
            if sent >= fewest and time.monotonic() - started > within_s:
                return most - sent
            # A server with one slot may free it only just after it has answered.
            if self.sender.shed_load:
                self.sender.pause(_SETTLING_S)
            liveness = self._confirm_alive(model, follows_an_answer=sent > 0)
            is_limited = liveness and (liveness.busy or (liveness.turned_away and liveness.turned_away.overloaded))
            if is_limited or intermittent.has_bad_replica:
                break
        return 0

    def _confirm_alive(self, model: str, follows_an_answer: bool = False) -> Observation | None:
        if model not in self.known_good:
            if unreachable := self._suspects.first_unreachable():
                self._record_death(*unreachable)
            return None
        known_good = self.known_good[model]
        liveness = known_good.check(follows_an_answer)
        if liveness.status in KEY_REFUSALS:
            reason = f"stopped accepting the key during the probe ({liveness.summary})"
            self.sender.give_up(reason, expired_hint(self.server.endpoint.changing_key), KeyRefused)
        shedding_load = liveness.status == 429 or (liveness.busy and self.says_ready() is not False)
        self._busy_liveness_checks = self._busy_liveness_checks + 1 if shedding_load else 0
        if self._busy_liveness_checks >= _MOST_BUSY_LIVENESS_CHECKS:
            self.sender.give_up_as_busy(liveness)
        if liveness.unserved and not shedding_load:
            self._record_death(known_good.place, liveness)
        if not shedding_load:
            self._suspects.acquit(time.monotonic())
        return liveness

    def _send(self, place: RouteKey, attempt: Attempt, repeats: int = 0) -> Observation:
        started, intermittent = time.monotonic(), self.intermittent[place[1]]
        attempt = intermittent.hurried(attempt, repeats)
        observation = self.sender.send_with_backoff(place[0], attempt, waits_out_503=not intermittent.includes_503)
        if observation.reply.ok:
            self._suspects.acquit(started)
            intermittent.slowest_answer_s = max(intermittent.slowest_answer_s, observation.exchange.elapsed_s)
        self._suspects.add(place, observation)
        return observation

    def _record_death(self, place: RouteKey, failed_request: Observation) -> NoReturn:
        self.death = self.death or self._suspects.death(place, failed_request)
        self.sender.stopped.set()
        raise Stopped


def _is_better(repeat: Observation, failure: Observation) -> bool:
    """Whether the repeat shows that the failure was not the request's own."""
    return not (repeat.failed or repeat.busy) and (failure.failed or failure.busy or not repeat.refused)
