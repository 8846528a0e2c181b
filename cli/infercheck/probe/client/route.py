"""One model behind one route. Checks send their requests through it."""

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from infercheck.discovery.dialects import learn_from_refusal, refuses_max_tokens
from infercheck.discovery.sample_requests import small_request
from infercheck.discovery.server import ContextLimit, ListedModel
from infercheck.discovery.server_kinds import ignores_forced_length
from infercheck.probe.client.evidence import Evidence, collecting_evidence, note_evidence
from infercheck.probe.client.observation import NO_LIMIT, Attempt, Inconclusive, Observation, Purpose
from infercheck.probe.client.sender import Stopped
from infercheck.probe.client.session import Session
from infercheck.probe.client.token_costs import OverBudget, estimated_tokens
from infercheck.protocols.core.dialect import Dialect
from infercheck.protocols.core.exchange import Exchange
from infercheck.protocols.core.fields import merged
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.results.fingerprint import Fingerprint, OwnFingerprint
from infercheck.results.probe import RouteState
from infercheck.threads import all_in_parallel

T = TypeVar("T")
R = TypeVar("R")

# Overlapping requests share the model, so each may be this many times slower than the first was alone.
_SLOWDOWN = 6
_SKIPPED = "prompts near the context limit are left out by --skip context"
_SHORT_PROMPT, _LONG_PROMPT = 256, 4096
_SMALL_CONTEXT = 4096
_ADAPTED = (Purpose.VALID, Purpose.OWN)
_OPTION_CASES = {
    Option.TEMPERATURE: "with temperature 0",
    Option.USAGE: "with include_usage",
    Option.FORCE_LENGTH: "with ignore_eos or a minimum length",
}


@dataclass(eq=False)
class ProbedModel:
    listed: ListedModel
    target_models: list["ProbedModel"]
    """All the models that are probed on the same target, this one included."""
    limit: ContextLimit | None = None
    hung_at: int = 0
    """The size of prompt at which a search for the limit got no answer."""
    long_prompt_tokens: int = 0
    routes: list["ModelRoute"] = field(default_factory=list)
    fingerprints: list[Fingerprint] = field(default_factory=list)
    own_fingerprints: dict[str, OwnFingerprint] = field(default_factory=dict)
    """Of the user's own requests, by task."""
    was_compared: bool = False
    """The reference had a fingerprint to compare this model's with."""
    own_rows_not_compared: int = 0
    """The user's requests to which the reference has no answer."""
    too_noisy: str | None = None
    """Why that comparison has no verdict, if the answers vary too much."""


@dataclass(eq=False)
class ModelRoute:
    session: Session
    probed: ProbedModel
    protocol: Protocol
    state: RouteState = "unknown"
    note: str | None = None
    baseline: Observation | None = None
    """The first small valid request, sent alone."""
    wrong_protocol: bool = False
    """The baseline request failed badly, but the model is not meant to speak this protocol."""
    turned_away: Observation | None = None
    """The baseline request, if it kept getting 429 or 503."""
    was_tried_too_early: bool = False
    """The baseline request was sent before the model had answered anything."""
    needs_sample: bool = False
    ignores_max_tokens: bool = False
    learned: Dialect | None = None
    """The route's dialect, once it is known to differ from that of the model's other routes."""
    observations: list[Observation] = field(default_factory=list)
    found: set[str] = field(default_factory=set)
    """The ids of the checks that have found a fault here so far."""
    declined: set[str] = field(default_factory=set)
    """The checks whose feature the server has honestly refused."""
    _reported: set[Hashable] = field(default_factory=set)
    _results: dict[Hashable, Any] = field(default_factory=dict)
    _evidence: dict[Hashable, Evidence] = field(default_factory=dict)
    _locks: dict[Hashable, threading.Lock] = field(default_factory=dict)
    _learning: threading.Lock = field(default_factory=threading.Lock)
    _cannot_adapt: bool = False

    @property
    def model(self) -> Model:
        model = self.probed.listed.model
        return replace(model, dialect=self.learned) if self.learned else model

    @property
    def works(self) -> bool:
        return self.state == "working"

    @property
    def is_rate_limited(self) -> bool:
        """It could not be tried, because the server asked us to come back later."""
        return self.turned_away is not None and self.turned_away.overloaded

    @property
    def has_small_context(self) -> bool:
        """Then the server is probably small too, so generated requests are kept short and few."""
        return self.probed.limit is not None and self.probed.limit.for_prompt <= _SMALL_CONTEXT

    @property
    def is_primary(self) -> bool:
        """The model's first working route for its task. Costly checks of the model itself run only there."""
        peers = (each for each in self.probed.routes if each.works and each.protocol.task is self.protocol.task)
        return next(peers, None) is self

    def sent(self, *purposes: Purpose) -> list[Observation]:
        sent = [observation for observation in self.observations if observation.attempt.purpose in purposes]
        note_evidence(sent)
        return sent

    def note_reported(self, observation: Observation) -> None:
        """A check has reported this failure in its own words, so the general checks leave it and its like alone."""
        if observation.attempt.purpose in (Purpose.VALID, Purpose.CONTEXT_LIMIT) and not observation.answered:
            self._reported.add(_failure_of(observation))

    def unreported(self, *purposes: Purpose) -> list[Observation]:
        """What was sent, less the failures of valid requests that a check has reported."""
        return [
            each
            for each in self.sent(*purposes)
            if each.attempt.purpose is not Purpose.VALID or _failure_of(each) not in self._reported
        ]

    def answers(self) -> list[Observation]:
        return [each for each in self.observations if each.attempt.purpose is Purpose.VALID and each.reply.ok]

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Runs `work` for the first check that asks, and gives later checks the same outcome."""
        if self.session.interrupted and key not in self._results:
            raise Stopped
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                with collecting_evidence() as self._evidence[key]:
                    try:
                        self._results[key] = work()
                    except Inconclusive as reason:
                        self._results[key] = reason
        note_evidence(self._evidence[key])
        if isinstance(self._results[key], Inconclusive):
            raise self._results[key]
        return cast(T, self._results[key])

    def known(self, key: Hashable) -> Any:
        """What `once` has worked out under this key, or None."""
        return self._results.get(key)

    def shares(self, observation: Observation) -> bool:
        """Whether `send` gives this reply to every check that asks."""
        return any(each is observation for each in self._results.values())

    def forget(self, observation: Observation) -> None:
        """Makes `once` work out afresh all that rests on this reply."""
        for key in [key for key in self._results if observation in self._evidence[key]]:
            del self._results[key]

    @property
    def overlaps(self) -> bool:
        """Whether independent requests are sent side by side."""
        return self.session.sender.slots.batches(self.model.name) and not self.session.is_confirming

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Does independent pieces of work: side by side if the model batches, and otherwise in order."""
        if not self.overlaps:
            return [work(item) for item in items]
        return all_in_parallel(work, items, self.session.sender.slots.width(self.model.name))

    def prepare(self, work: Callable[[T], object], items: Iterable[T]) -> None:
        """If the model batches, sends side by side the requests that a check is about to ask for one by one."""
        if self.overlaps:
            with suppress(Inconclusive):
                self.each(work, items)

    def attempt(
        self, case: str, spec: RequestSpec, purpose: Purpose = Purpose.VALID, dialect: Dialect | None = None
    ) -> Attempt:
        dialect = dialect or self.model.dialect
        max_tokens = dialect.with_thinking_room(spec.max_tokens) if purpose in _ADAPTED else spec.max_tokens
        spec = replace(spec, max_tokens=max(max_tokens, dialect.least_max_tokens))
        request = self.protocol.build(replace(self.model, dialect=dialect), spec)
        case += ", streamed" if request.stream else ""
        runaway = 2 * spec.max_tokens * spec.options.get(Option.CHOICES, 1) + 8
        plain = replace(spec, stream=False, options={k: v for k, v in spec.options.items() if k is not Option.USAGE})
        return Attempt(
            case,
            request,
            purpose,
            spec,
            timeout_s=self.deadline_s(spec.max_tokens),
            disconnect_after=runaway,
            twin_key=repr(plain),
        )

    def send(
        self, case: str, spec: RequestSpec, purpose: Purpose = Purpose.VALID, timeout_factor: float = 1
    ) -> Observation:
        """Sends a request, or returns the earlier observation if an equal one has been sent."""
        attempt = self.attempt(case, spec, purpose)
        attempt = replace(attempt, timeout_s=attempt.timeout_s and timeout_factor * attempt.timeout_s)
        return self.once((attempt.request.path, attempt.request.content()), lambda: self.call(attempt))

    def body_attempt(self, case: str, body: Any, headers: Mapping[str, str] = {}, query: str = "") -> Attempt:
        """A valid request whose whole body is given, as a client or the user wrote it. Send it with `call`.

        It has no `spec`. The user's --extra fields are added, and their --header outranks `headers`.
        """
        dialect, own = self.model.dialect, self.session.server.endpoint.headers
        body = merged(dialect.extra, body) if dialect.extra and isinstance(body, dict) else body
        request = self.protocol.wrap(self.model, body, self.protocol.asks_for_stream(body))
        added = {name.lower(): value for name, value in headers.items() if name.lower() not in own}
        path = f"{request.path}?{query}" if query else request.path
        request = replace(request, path=path, headers={**request.headers, **added})
        limit = self.protocol.max_tokens_in(request)
        return Attempt(
            case + (", streamed" if request.stream else ""),
            request,
            timeout_s=self.deadline_s(limit or NO_LIMIT),
            body_max_tokens=limit or NO_LIMIT,
        )

    def call(self, attempt: Attempt) -> Observation:
        if self.session.settings.skips_context:
            # The estimate is generous, since it guards a bill.
            is_long = self._is_skipped_for_length(estimated_tokens(attempt) // 2, attempt.spec is None)
            if is_long or attempt.purpose is Purpose.CONTEXT_LIMIT:
                raise Inconclusive(_SKIPPED)
        observation = self.session.call(self.protocol, self.model.name, attempt)
        if self._may_adapt(observation):
            observation = self._adapted(observation)
        if observation.hung and self.ignores_max_tokens:
            raise Inconclusive("the server ignores max_tokens, so the answer did not end in time")
        self.observations.append(observation)
        return observation

    def _is_skipped_for_length(self, tokens: int, is_whole_body: bool = False) -> bool:
        """A prompt that a check sizes itself would grow until it was stopped. A whole body has the size it needs."""
        limit = self.probed.limit
        most = min(limit.for_prompt // 2 if limit else math.inf, math.inf if is_whole_body else _LONG_PROMPT)
        return self.session.settings.skips_context and tokens > max(most, _SHORT_PROMPT)

    def _may_adapt(self, observation: Observation) -> bool:
        """Once a request has worked, only one with a smaller `max_tokens` can teach more."""
        attempt, worked = observation.attempt, self.baseline and self.baseline.attempt.spec
        if not attempt.spec or attempt.purpose not in _ADAPTED or Option.MAX_COMPLETION_TOKENS in attempt.spec.options:
            return False
        is_smaller = not worked or attempt.spec.max_tokens < worked.max_tokens
        return is_smaller and refuses_max_tokens(self.protocol, observation.exchange)

    def _adapted(self, refused: Observation) -> Observation:
        """Repeats the request in the dialect that the server wants. Returns the refusal if there is none."""
        attempt, spec, sent = refused.attempt, refused.attempt.spec, [refused]
        assert spec

        def send(dialect: Dialect) -> Exchange:
            new = self.attempt(attempt.case, spec, attempt.purpose, dialect)
            request = replace(attempt.request, body=new.request.body)
            again = replace(attempt, request=request, spec=new.spec, disconnect_after=new.disconnect_after)
            sent.append(self.session.call(self.protocol, self.model.name, again))
            return sent[-1].exchange

        with self._learning:
            known, is_first = self.model.dialect, self.baseline is None
            if known.least_max_tokens > spec.max_tokens:
                send(known)
            elif self._cannot_adapt or not (
                learned := learn_from_refusal(self.protocol, known, refused.exchange, send, may_rename=is_first)
            ):
                self._cannot_adapt = True
                return refused
            else:
                self.learned = learned
        return sent[-1]

    def small(self, max_tokens: int = 8, **changes: Any) -> RequestSpec:
        return replace(small_request(self.protocol, max_tokens), **changes)

    def accepted(self, *wanted: Option) -> dict[Option, Any]:
        """Returns those of the wanted options (temperature 0, stream usage, forced length) that the server accepts."""
        values = {Option.TEMPERATURE: 0, Option.USAGE: True, Option.FORCE_LENGTH: True}
        chosen, is_ignored = {}, ignores_forced_length(self.session.server.kind, self.protocol.name)
        for option in wanted:
            if option in self.protocol.options and not (option is Option.FORCE_LENGTH and is_ignored):
                # With a prompt of its own, or a faulty response cache would pass this short answer to other checks.
                spec = self.small(
                    2, prompt="Count: one, two,", stream=option is Option.USAGE, options={option: values[option]}
                )
                observation = self.send(f"a valid request {_OPTION_CASES[option]}", spec)
                if not (observation.refused or observation.crashed):
                    chosen[option] = values[option]
                elif observation.status in (400, 422) and (
                    not spec.stream or self.send("a valid request", self.small(stream=True)).answered
                ):
                    with self._learning:
                        self.learned = self.model.dialect.refusing(option)
        return chosen

    def streamed_baseline(self) -> Observation:
        return self.send("a valid request", self.small(stream=True, options=self.accepted(Option.USAGE)))

    def working_stream(self) -> Observation | None:
        """The streamed baseline, if the route gives one."""
        if not (self.works and self.protocol.streams):
            return None
        observation = self.streamed_baseline()
        return observation if observation.reply.has_output or observation.reply.ok else None

    def can_disconnect_early(self) -> bool:
        """Whether tokens arrive as they are generated, so that disconnecting can stop an answer that has no
        `max_tokens`.
        """
        observation = self.working_stream()
        times = observation.reply.output_times if observation else []
        return observation is not None and not (len(times) > 1 and times[0] == times[-1])

    def spend_prompt_budget(self, tokens: int, overflows: bool = False) -> bool:
        """Takes the tokens from the model's --prompt-budget, if that many are left and the run can pay for them."""
        if self._is_skipped_for_length(tokens):
            return False
        affordable = self.probed.long_prompt_tokens + tokens <= self.session.settings.prompt_budget
        affordable = affordable and (overflows or self.session.sender.affords(tokens))
        self.probed.long_prompt_tokens += tokens * affordable
        return affordable

    def require_prompt_budget(self, tokens: int, overflows: bool = False) -> None:
        if not self.spend_prompt_budget(tokens, overflows):
            raise Inconclusive(_SKIPPED) if self._is_skipped_for_length(tokens) else OverBudget(tokens)

    def deadline_s(self, max_tokens: int) -> float:
        """The timeout for a request. It grows with `max_tokens`, so that a slow model is not taken for a hang."""
        timeout_s = self.session.server.endpoint.timeout_s
        if self.baseline is None or not self.works or self.protocol.task is not Task.GENERATE:
            return timeout_s
        token_s = self.baseline.exchange.elapsed_s / max(self.baseline.reply.output_tokens or 8, 1)
        return timeout_s + min(_SLOWDOWN * token_s * max_tokens, 4 * timeout_s)


def _failure_of(observation: Observation) -> Hashable:
    """Equal for one failure of requests of one kind. Two plain requests may get the same words for two reasons."""
    subject = observation.attempt.subject
    return (subject, observation.failure) if subject else observation


def all_routes(models: Iterable[ProbedModel]) -> list[ModelRoute]:
    return [route for probed in models for route in probed.routes]
