"""Sends the requests of one target, and repeats failures so that each is blamed on the right request."""

import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from infercheck.discovery.health import says_ready
from infercheck.discovery.server import Server
from infercheck.probe.client.observation import Attempt, Inconclusive, Observation
from infercheck.probe.client.sender import Sender, Stopped
from infercheck.probe.settings import ProbeTarget, Settings
from infercheck.protocols.core.exchange import Exchange, Request
from infercheck.protocols.core.protocol import Protocol
from infercheck.results.redaction import redacting_logger
from infercheck.transport.client import Transport

RouteKey = tuple[Protocol, str]
"""A protocol and a model's name."""

_READ_TIMEOUT_S = 5.0
_LIVENESS_PAUSES_S = (0.1, 0.25, 1.0)
_REPEATS = 2
_REPEATS_ON_A_FLAKY_SERVER = 6
_MOST_BUSY_LIVENESS_CHECKS = 3


_log = redacting_logger(__name__)


class Busy(Inconclusive):
    def __init__(self, observation: Observation) -> None:
        super().__init__(f"the server is busy or unavailable ({observation.summary})")
        self.status = observation.status


class _Sent(NamedTuple):
    ended: float
    place: RouteKey
    observation: Observation


@dataclass(frozen=True)
class ServerDeath:
    where: RouteKey
    suspects: list[Observation]
    """The requests sent since the last real answer, with the likeliest cause first."""
    failed_request: Observation
    """The known-good request that failed, or the first that could not connect."""


@dataclass
class Session:
    server: Server
    transport: Transport
    target: ProbeTarget
    settings: Settings
    death: ServerDeath | None = None
    interrupted: bool = False
    """After an interrupt nothing more is sent, and requests in flight are not waited for."""
    known_good: dict[str, tuple[Protocol, Attempt]] = field(default_factory=dict)
    """For each model, a small request that it has answered."""
    intermittent_failures: list[tuple[RouteKey, Observation]] = field(default_factory=list)
    """Requests that failed alone, and succeeded when repeated."""

    def __post_init__(self) -> None:
        self.sender = Sender(self.server, self.transport)
        self._recent: list[_Sent] = []
        self._failed_under_concurrency: list[tuple[RouteKey, Observation]] = []
        self._busy_liveness_checks = 0
        self._last_proof_of_life = 0.0
        self._recording = threading.Lock()

    @property
    def failed_only_under_concurrency(self) -> list[tuple[RouteKey, Observation]]:
        """Requests that failed only beside others. Empty if requests also fail at random when alone."""
        return [] if self.intermittent_failures else self._failed_under_concurrency

    @property
    def repeats_if_flaky(self) -> int:
        return _REPEATS_ON_A_FLAKY_SERVER if self.intermittent_failures or self._failed_under_concurrency else 0

    def call(self, protocol: Protocol, model: str, attempt: Attempt) -> Observation:
        """Sends a request. A failure is returned only if the server is alive and the request fails again alone."""
        observation, repeats = self._send(protocol, model, attempt), 0
        while observation.failed or observation.busy:
            # A repeated 5xx needs no second proof of life, which on a CPU takes longer than the request.
            liveness = None if repeats and observation.crashed and not observation.busy else self.confirm_alive(model)
            if observation.busy and self._is_overload(observation, liveness):
                raise Busy(observation)
            if repeats >= self._repeats_due(model, observation):
                break
            _log.debug("repeating alone, after a failure: %s", attempt.case)
            failure, observation, repeats = observation, self._send(protocol, model, attempt, alone=True), repeats + 1
            if not (observation.failed or observation.busy or failure.busy):
                blames_concurrency = failure.overlapped and not failure.unreachable
                transient = self._failed_under_concurrency if blames_concurrency else self.intermittent_failures
                transient.append(((protocol, model), failure))
        return observation

    def confirm_alive(self, model: str) -> Observation | None:
        """Send the model's known-good request alone. If it keeps failing, the probe of this target ends."""
        with self.sender.slot(alone=True):
            if model not in self.known_good:
                unreachable = [each for each in self._recent if each.observation.unreachable]
                if unreachable:
                    self._record_death(unreachable[0])
                return None
            liveness = self._check_liveness(model)
            shedding_load = liveness.status == 429 or (liveness.busy and self.says_ready() is not False)
            self._busy_liveness_checks = self._busy_liveness_checks + 1 if shedding_load else 0
            if self._busy_liveness_checks >= _MOST_BUSY_LIVENESS_CHECKS:
                self.sender.give_up_as_busy(liveness)
            if liveness.failed and not shedding_load:
                self._record_death(_Sent(time.monotonic(), (self.known_good[model][0], model), liveness))
            if not shedding_load:
                self._recent.clear()
            return liveness

    def _check_liveness(self, model: str) -> Observation:
        protocol, attempt = self.known_good[model]
        liveness = first = self.sender.send_with_backoff(protocol, attempt)
        # One more timeout, because it may only have queued behind a request that we gave up on.
        for pause_s in _LIVENESS_PAUSES_S[:1] if liveness.hung else _LIVENESS_PAUSES_S:
            if liveness.failed and not liveness.busy:
                self.sender.pause(pause_s)
                liveness = self.sender.send_with_backoff(protocol, attempt)
        if first.unreachable and not liveness.failed:
            # The server restarted, which also explains the requests that it dropped.
            self.intermittent_failures.append(((protocol, model), first))
        return liveness

    def _is_overload(self, observation: Observation, liveness: Observation | None) -> bool:
        """Whether a 429 or 503 means overload. A bare 503 that only this request gets is the server's answer to it."""
        says_so = observation.status != 503 or "retry-after" in observation.exchange.headers
        return says_so or self.sender.shed_load or liveness is None or liveness.busy

    def _repeats_due(self, model: str, failure: Observation) -> int:
        if failure.overlapped:
            return 1
        # An error under a 200 is a fault whatever caused it, and a model's first request may wait for it to load.
        if not failure.attempt.repeatable or failure.hid_an_error or (failure.hung and model not in self.known_good):
            return 0
        return 1 if failure.hung else max(self.repeats_if_flaky, _REPEATS)

    def says_ready(self) -> bool | None:
        health = self.server.health
        return says_ready(self.read(health)) if health else None

    def read(self, request: Request, with_key: bool = True) -> Exchange:
        if self.interrupted:
            raise Stopped
        endpoint = self.server.endpoint if with_key else self.server.endpoint.with_key(None)
        return self.transport.send(endpoint, request, min(endpoint.timeout_s, _READ_TIMEOUT_S))

    def suspect(self, protocol: Protocol, model: str, observations: list[Observation]) -> None:
        """Remember requests, to name them if the server turns out to have died."""
        self._recent += [_Sent(time.monotonic(), (protocol, model), observation) for observation in observations]

    def _send(self, protocol: Protocol, model: str, attempt: Attempt, alone: bool = False) -> Observation:
        with self.sender.slot(alone):
            started = time.monotonic()
            observation = self.sender.send_with_backoff(protocol, attempt)
            with self._recording:
                if observation.reply.ok:
                    self._last_proof_of_life = max(self._last_proof_of_life, started)
                self.suspect(protocol, model, [observation])
        return observation

    def _record_death(self, failed_request: _Sent) -> None:
        sent = [each for each in self._recent if each.ended >= self._last_proof_of_life]
        reached = [each for each in sent if not each.observation.unreachable] or sent or [failed_request]
        first_bad = next((index for index, each in enumerate(reached) if each.observation.failed), len(reached) - 1)
        # The first to fail, then those before it from the nearest back, then those that overlapped it.
        ranked = [*reached[first_bad::-1], *reached[first_bad + 1 :]]
        self.death = self.death or ServerDeath(
            ranked[0].place, [each.observation for each in ranked], failed_request.observation
        )
        self.sender.stopped.set()
        raise Stopped
