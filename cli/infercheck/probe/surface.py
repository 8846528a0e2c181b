"""One model behind one route: what checks send their requests through."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from infercheck.discovery.asks import small_ask
from infercheck.discovery.server import ContextLimit, ListedModel
from infercheck.probe.session import Session
from infercheck.probe.traffic import Stopped
from infercheck.probe.trial import Attempt, Inconclusive, Purpose, Trial
from infercheck.protocols.ask import Ask, Model, Option
from infercheck.protocols.base import Protocol, Task
from infercheck.results.probe import SurfaceState

T = TypeVar("T")

# Overlapping requests share the model, so each may be this many times slower than the first was alone.
_SLOWDOWN = 6
_OPTION_CASES = {
    Option.TEMPERATURE: "with temperature 0",
    Option.USAGE: "with include_usage",
    Option.FORCE_LENGTH: "with ignore_eos or a minimum length",
}


@dataclass(eq=False)
class ProbedModel:
    listed: ListedModel
    limit: ContextLimit | None = None
    hung_at: int = 0
    """The size of prompt at which a search for the limit got no answer."""
    long_prompt_tokens: int = 0
    surfaces: list["Surface"] = field(default_factory=list)


@dataclass(eq=False)
class Surface:
    session: Session
    probed: ProbedModel
    protocol: Protocol
    state: SurfaceState = "unknown"
    note: str | None = None
    baseline: Trial | None = None
    """The first small valid request, sent alone."""
    wrong_protocol: bool = False
    """The baseline failed ungracefully, but this is not a protocol that the model speaks."""
    busy_status: int | None = None
    """The status with which the baseline was turned away as overload."""
    needs_sample: bool = False
    ignores_cap: bool = False
    trials: list[Trial] = field(default_factory=list)
    _results: dict[Hashable, Any] = field(default_factory=dict)
    _locks: dict[Hashable, threading.Lock] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        return self.probed.listed.model

    @property
    def works(self) -> bool:
        return self.state == "working"

    @property
    def leads(self) -> bool:
        """The model's first working route for its task. Costly checks of the model itself run only there."""
        peers = (each for each in self.probed.surfaces if each.works and each.protocol.task is self.protocol.task)
        return next(peers, None) is self

    def sent(self, *purposes: Purpose) -> list[Trial]:
        return [trial for trial in self.trials if trial.attempt.purpose in purposes]

    def answers(self) -> list[Trial]:
        return [trial for trial in self.sent(Purpose.VALID) if trial.reply.ok]

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Checks share experiments: each is run by the first check that asks, and remembered."""
        if self.session.interrupted and key not in self._results:
            raise Stopped
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                try:
                    self._results[key] = work()
                except Inconclusive as reason:
                    self._results[key] = reason
        if isinstance(self._results[key], Inconclusive):
            raise self._results[key]
        return cast(T, self._results[key])

    def attempt(self, case: str, ask: Ask, purpose: Purpose = Purpose.VALID) -> Attempt:
        request = self.protocol.build(self.model, ask)
        case += ", streamed" if request.stream else ""
        runaway = 2 * ask.max_tokens * ask.options.get(Option.CHOICES, 1) + 8
        return Attempt(case, request, purpose, ask, timeout_s=self.deadline_s(ask.max_tokens), leave_after=runaway)

    def ask(self, case: str, ask: Ask, purpose: Purpose = Purpose.VALID) -> Trial:
        """Equal requests are sent once."""
        attempt = self.attempt(case, ask, purpose)
        return self.once((attempt.request.path, attempt.request.content()), lambda: self.call(attempt))

    def call(self, attempt: Attempt) -> Trial:
        trial = self.session.call(self.protocol, self.model.name, attempt)
        if trial.hung and self.ignores_cap:
            raise Inconclusive("the server ignores the token cap, so the answer did not end in time")
        self.trials.append(trial)
        return trial

    def small(self, max_tokens: int = 8, **changes: Any) -> Ask:
        return replace(small_ask(self.protocol, max_tokens), **changes)

    def accepted(self, *wanted: Option) -> dict[Option, Any]:
        """Of greedy decoding, stream usage and a forced length, those wanted that the server does not refuse."""
        values = {Option.TEMPERATURE: 0, Option.USAGE: True, Option.FORCE_LENGTH: True}
        chosen = {}
        for option in wanted:
            if option in self.protocol.options:
                ask = self.small(2, stream=option is Option.USAGE, options={option: values[option]})
                trial = self.ask(f"a valid request {_OPTION_CASES[option]}", ask)
                if not (trial.refused or trial.crashed):
                    chosen[option] = values[option]
        return chosen

    def streamed_baseline(self) -> Trial:
        return self.ask("a valid request", self.small(stream=True, options=self.accepted(Option.USAGE)))

    def working_stream(self) -> Trial | None:
        """The streamed baseline, if the route gives one."""
        if not (self.works and self.protocol.streams):
            return None
        trial = self.streamed_baseline()
        return trial if trial.reply.has_output or trial.reply.ok else None

    def can_leave_early(self) -> bool:
        """Whether output comes as it is made, so that closing a stream can stand in for a token cap."""
        trial = self.working_stream()
        times = trial.reply.output_times if trial else []
        return trial is not None and not (len(times) > 1 and times[0] == times[-1])

    def deadline_s(self, max_tokens: int) -> float:
        """A slow model is not a hang, so the timeout grows with the tokens asked for."""
        timeout_s = self.session.server.endpoint.timeout_s
        if self.baseline is None or not self.works or self.protocol.task is not Task.GENERATE:
            return timeout_s
        token_s = self.baseline.exchange.elapsed_s / max(self.baseline.reply.output_tokens or 8, 1)
        return timeout_s + min(_SLOWDOWN * token_s * max_tokens, 4 * timeout_s)
