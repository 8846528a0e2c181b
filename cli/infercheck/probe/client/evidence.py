"""Keeps the replies that a check, or a result that checks share, rests on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from infercheck.probe.client.observation import Observation

Evidence = dict[Observation, None]
"""An ordered set."""

_evidence: ContextVar[Evidence] = ContextVar("evidence")


@contextmanager
def collecting_evidence() -> Iterator[Evidence]:
    evidence: Evidence = {}
    token = _evidence.set(evidence)
    try:
        yield evidence
    finally:
        _evidence.reset(token)


def note_evidence(observations: Iterable[Observation]) -> None:
    _evidence.get({}).update(dict.fromkeys(observations))
