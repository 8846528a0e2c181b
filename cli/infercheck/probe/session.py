"""The probe of one target: sends requests so that no failure is blamed on the wrong one."""

import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from infercheck.discovery.health import says_ready
from infercheck.discovery.server import Server
from infercheck.probe.settings import Settings, Target
from infercheck.probe.traffic import Stopped, Traffic
from infercheck.probe.trial import Attempt, Inconclusive, Trial
from infercheck.protocols.base import Protocol
from infercheck.protocols.exchange import Exchange, Request
from infercheck.transport.client import Transport

if TYPE_CHECKING:
    from infercheck.probe.surface import ProbedModel, Surface

Place = tuple[Protocol, str]
"""A protocol and a model's name."""

_READ_TIMEOUT_S = 5.0
_CANARY_PAUSES_S = (0.1, 0.25, 1.0)
_REPEATS = 2
_REPEATS_ON_A_FLAKY_SERVER = 6
_MOST_BUSY_CANARIES = 3


class Busy(Inconclusive):
    def __init__(self, trial: Trial) -> None:
        super().__init__(f"the server is busy or unavailable ({trial.summary})")
        self.status = trial.status


class _Sent(NamedTuple):
    ended: float
    place: Place
    trial: Trial


@dataclass(frozen=True)
class Death:
    where: Place
    suspects: list[Trial]
    """The requests since the last real answer, the likeliest first."""
    witness: Trial
    """The known-good request that failed, or the first that could not connect."""


@dataclass
class Session:
    server: Server
    transport: Transport
    target: Target
    settings: Settings
    models: list["ProbedModel"] = field(default_factory=list)
    death: Death | None = None
    interrupted: bool = False
    """Not even a read is sent, and no request in flight is waited for."""
    known_good: dict[str, tuple[Protocol, Attempt]] = field(default_factory=dict)
    """By model."""
    failed_now_and_then: list[tuple[Place, Trial]] = field(default_factory=list)
    """Requests that failed through no fault of others in flight, and not when they were repeated."""

    def __post_init__(self) -> None:
        self.traffic = Traffic(self.server, self.transport)
        self._recent: list[_Sent] = []
        self._failed_in_company: list[tuple[Place, Trial]] = []
        self._busy_canaries = 0
        self._last_proof_of_life = 0.0
        self._recording = threading.Lock()

    def surfaces(self) -> list["Surface"]:
        return [surface for probed in self.models for surface in probed.surfaces]

    @property
    def failed_only_in_company(self) -> list[tuple[Place, Trial]]:
        """Empty if requests also fail at random when alone, since the company then proves nothing."""
        return [] if self.failed_now_and_then else self._failed_in_company

    @property
    def repeats_if_flaky(self) -> int:
        return _REPEATS_ON_A_FLAKY_SERVER if self.failed_now_and_then or self._failed_in_company else 0

    def call(self, protocol: Protocol, model: str, attempt: Attempt) -> Trial:
        """A failure comes back only if it is this request's own: the server is alive, and it fails again alone."""
        trial, repeats = self._send(protocol, model, attempt), 0
        while trial.failed or trial.busy:
            # A repeated 5xx needs no second proof of life, which on a CPU takes longer than the request.
            canary = None if repeats and trial.crashed and not trial.busy else self.confirm_alive(model)
            if trial.busy and self._is_overload(trial, canary):
                raise Busy(trial)
            if repeats >= self._repeats_due(model, trial):
                break
            failure, trial, repeats = trial, self._send(protocol, model, attempt, alone=True), repeats + 1
            if not (trial.failed or trial.busy or failure.busy):
                blames_company = failure.overlapped and not failure.unreachable
                transient = self._failed_in_company if blames_company else self.failed_now_and_then
                transient.append(((protocol, model), failure))
        return trial

    def confirm_alive(self, model: str) -> Trial | None:
        """Send the model's known-good request alone. If it keeps failing, the probe of this target ends."""
        with self.traffic.slot(alone=True):
            if model not in self.known_good:
                unreachable = [each for each in self._recent if each.trial.unreachable]
                if unreachable:
                    self._record_death(unreachable[0])
                return None
            canary = self._canary(model)
            shedding_load = canary.status == 429 or (canary.busy and self.says_ready() is not False)
            self._busy_canaries = self._busy_canaries + 1 if shedding_load else 0
            if self._busy_canaries >= _MOST_BUSY_CANARIES:
                self.traffic.give_up_as_busy(canary)
            if canary.failed and not shedding_load:
                self._record_death(_Sent(time.monotonic(), (self.known_good[model][0], model), canary))
            if not shedding_load:
                self._recent.clear()
            return canary

    def _canary(self, model: str) -> Trial:
        protocol, attempt = self.known_good[model]
        canary = first = self.traffic.send_patiently(protocol, attempt)
        # One more timeout, because it may only have queued behind a request that we gave up on.
        for pause_s in _CANARY_PAUSES_S[:1] if canary.hung else _CANARY_PAUSES_S:
            if canary.failed and not canary.busy:
                self.traffic.pause(pause_s)
                canary = self.traffic.send_patiently(protocol, attempt)
        if first.unreachable and not canary.failed:
            # The server restarted, which also explains the requests that it dropped.
            self.failed_now_and_then.append(((protocol, model), first))
        return canary

    def _is_overload(self, trial: Trial, canary: Trial | None) -> bool:
        """A bare 503 that only this request gets, from a server that never seemed busy, is an answer to it."""
        says_so = trial.status != 503 or "retry-after" in trial.exchange.headers
        return says_so or self.traffic.shed_load or canary is None or canary.busy

    def _repeats_due(self, model: str, failure: Trial) -> int:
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

    def suspect(self, protocol: Protocol, model: str, trials: list[Trial]) -> None:
        """Remember requests, to name them if the server turns out to have died."""
        self._recent += [_Sent(time.monotonic(), (protocol, model), trial) for trial in trials]

    def _send(self, protocol: Protocol, model: str, attempt: Attempt, alone: bool = False) -> Trial:
        with self.traffic.slot(alone):
            started = time.monotonic()
            trial = self.traffic.send_patiently(protocol, attempt)
            with self._recording:
                if trial.reply.ok:
                    self._last_proof_of_life = max(self._last_proof_of_life, started)
                self.suspect(protocol, model, [trial])
        return trial

    def _record_death(self, witness: _Sent) -> None:
        sent = [each for each in self._recent if each.ended >= self._last_proof_of_life]
        reached = [each for each in sent if not each.trial.unreachable] or sent or [witness]
        first_bad = next((index for index, each in enumerate(reached) if each.trial.failed), len(reached) - 1)
        # The first to fail, then those before it from the nearest back, then those that overlapped it.
        ranked = [*reached[first_bad::-1], *reached[first_bad + 1 :]]
        self.death = self.death or Death(ranked[0].place, [each.trial for each in ranked], witness.trial)
        self.traffic.stopped.set()
        raise Stopped
