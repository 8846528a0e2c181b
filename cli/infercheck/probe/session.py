"""The probe of one target: sends requests so that no failure is blamed on the wrong one."""

import threading
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from infercheck.discovery.identify import says_ready
from infercheck.discovery.server import Server
from infercheck.probe.settings import Settings, Target
from infercheck.probe.traffic import Stopped, Traffic
from infercheck.probe.trial import Attempt, Inconclusive, Trial
from infercheck.protocols.base import Protocol
from infercheck.protocols.exchange import Ending, Exchange, Request
from infercheck.transport.client import Transport

if TYPE_CHECKING:
    from infercheck.probe.surface import ProbedModel, Surface

Place = tuple[Protocol, str]
"""A protocol and a model's name."""

_READ_TIMEOUT_S = 5.0
_CANARY_PAUSES_S = (0.25, 1.0)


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
    known_good: dict[str, tuple[Protocol, Attempt]] = field(default_factory=dict)
    """By model."""
    failed_only_in_company: list[tuple[Place, Trial]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.traffic = Traffic(self.server, self.transport)
        self._recent: list[_Sent] = []
        self._last_proof_of_life = 0.0
        self._books = threading.Lock()

    def surfaces(self) -> list["Surface"]:
        return [surface for probed in self.models for surface in probed.surfaces]

    def call(self, protocol: Protocol, model: str, attempt: Attempt) -> Trial:
        trial = self._send(protocol, model, attempt)
        if trial.lost_contact or trial.busy:
            canary = self.confirm_alive(model)
            if trial.busy and (canary is None or canary.busy):
                raise Busy(trial)
        if trial.busy or (trial.failed and trial.overlapped):
            crowded, trial = trial, self._send(protocol, model, attempt, alone=True)
            if trial.status == 429 or (trial.busy and "retry-after" in trial.exchange.headers):
                raise Busy(trial)
            if not trial.failed and not crowded.busy:
                self.failed_only_in_company.append(((protocol, model), crowded))
        return trial

    def confirm_alive(self, model: str) -> Trial | None:
        """Send the model's known-good request alone. If it keeps failing, the probe of this target ends."""
        with self.traffic.slot(alone=True):
            if model not in self.known_good:
                unreachable = [each for each in self._recent if each.trial.exchange.ending is Ending.UNREACHABLE]
                if unreachable:
                    self._record_death(unreachable[0])
                return None
            canary = self.traffic.send_patiently(*self.known_good[model])
            for pause_s in _CANARY_PAUSES_S:
                if canary.failed and not canary.hung:
                    self.traffic.pause(pause_s)
                    canary = self.traffic.send(*self.known_good[model])
            shedding_load = canary.busy and self.says_ready() is not False
            if canary.failed and not shedding_load:
                self._record_death(_Sent(time.monotonic(), (self.known_good[model][0], model), canary))
            self._recent.clear()
            return canary

    def says_ready(self) -> bool | None:
        health = self.server.health
        return says_ready(self.read(health)) if health else None

    def read(self, request: Request, with_key: bool = True) -> Exchange:
        endpoint = self.server.endpoint if with_key else self.server.endpoint.with_key(None)
        return self.transport.send(endpoint, request, min(endpoint.timeout_s, _READ_TIMEOUT_S))

    def suspect(self, protocol: Protocol, model: str, trials: list[Trial]) -> None:
        """Remember requests, to name them if the server turns out to have died."""
        self._recent += [_Sent(time.monotonic(), (protocol, model), trial) for trial in trials]

    def _send(self, protocol: Protocol, model: str, attempt: Attempt, alone: bool = False) -> Trial:
        with self.traffic.slot(alone):
            started = time.monotonic()
            trial = self.traffic.send_patiently(protocol, attempt)
            with self._books:
                if trial.reply.ok:
                    self._last_proof_of_life = max(self._last_proof_of_life, started)
                self.suspect(protocol, model, [trial])
        return trial

    def _record_death(self, witness: _Sent) -> None:
        sent = [each for each in self._recent if each.ended >= self._last_proof_of_life]
        reached = [each for each in sent if each.trial.exchange.ending is not Ending.UNREACHABLE] or sent or [witness]
        first_bad = next((index for index, each in enumerate(reached) if each.trial.failed), len(reached) - 1)
        # The first to fail, then those before it from the nearest back, then those that overlapped it.
        ranked = [*reached[first_bad::-1], *reached[first_bad + 1 :]]
        self.death = self.death or Death(ranked[0].place, [each.trial for each in ranked], witness.trial)
        self.traffic.stopped.set()
        raise Stopped
