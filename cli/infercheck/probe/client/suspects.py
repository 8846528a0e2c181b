"""Works out which request took a server down."""

import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from infercheck.probe.client.intermittent import RouteKey
from infercheck.probe.client.observation import Observation, Purpose
from infercheck.protocols.core.exchange import Ending


@dataclass(frozen=True)
class ServerDeath:
    where: RouteKey
    suspects: list[Observation]
    """The requests sent since the last real answer, with the likeliest cause first."""
    failed_request: Observation
    """The known-good request that failed, or the first that could not connect."""
    cause_is_known: bool
    """The first suspect is the cause, and not only the likeliest of several."""


class _Sent(NamedTuple):
    ended: float
    place: RouteKey
    observation: Observation


class Suspects:
    """The requests that have ended since the server last showed that it works."""

    def __init__(self) -> None:
        self._sent: list[_Sent] = []
        self._lock = threading.Lock()

    def add(self, place: RouteKey, observation: Observation) -> None:
        with self._lock:
            self._sent.append(_Sent(time.monotonic(), place, observation))

    def acquit(self, before: float) -> None:
        """Forgets the requests that had ended when a request that was answered began."""
        with self._lock:
            self._sent = [each for each in self._sent if each.ended >= before]

    def first_unreachable(self) -> tuple[RouteKey, Observation] | None:
        return next(((each.place, each.observation) for each in self._sent if each.observation.unreachable), None)

    def death(self, place: RouteKey, failed_request: Observation) -> ServerDeath:
        reached = [each for each in self._sent if not each.observation.unreachable]
        if not reached:
            return ServerDeath(place, [failed_request], failed_request, cause_is_known=False)
        first_bad = next((index for index, each in enumerate(reached) if each.observation.failed), len(reached) - 1)
        # The first to fail, then those before it from the nearest back, then those that overlapped it.
        ranked = [*reached[first_bad::-1], *reached[first_bad + 1 :]]
        ranked.sort(key=lambda each: _is_harmless(each.observation))
        likeliest = ranked[0].observation
        candidates = {each.observation.case for each in ranked if not _is_harmless(each.observation)}
        is_known = _died_during(likeliest) or candidates == {likeliest.case}
        return ServerDeath(ranked[0].place, [each.observation for each in ranked], failed_request, is_known)


def _died_during(observation: Observation) -> bool:
    """The server took this request and no other, and then lost the connection."""
    return observation.exchange.ending is Ending.DROPPED and not observation.overlapped


def _is_harmless(observation: Observation) -> bool:
    """An ordinary request that was answered whole."""
    return observation.attempt.purpose in (Purpose.VALID, Purpose.OWN) and observation.reply.ok
