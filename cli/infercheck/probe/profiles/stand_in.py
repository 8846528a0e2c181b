"""Sends requests in the place of one client, and explains those that the server does not serve."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from infercheck.answers.reasoning import has_reasoning
from infercheck.probe.cases.accounting import fewest_tokens
from infercheck.probe.check import Diagnosis, Fault
from infercheck.probe.client.ask import largest_max_tokens
from infercheck.probe.client.observation import Attempt, Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.profiles.body_features import HEADERS, features_of, without
from infercheck.probe.profiles.faults import Broken, ClientFault, Trouble
from infercheck.probe.profiles.profile import Profile, Usage
from infercheck.probe.profiles.requests import Wording
from infercheck.probe.profiles.turns import turns_field
from infercheck.probe.shrinking import Tries, shrink_parts
from infercheck.protocols.core.exchange import Ending
from infercheck.protocols.core.fields import ABSENT, get_field
from infercheck.protocols.core.request_spec import Option
from infercheck.results.outcomes import Outcome
from infercheck.results.redaction import excerpt

Body = dict[str, Any]

FIRST_REQUEST, NEXT_REQUEST = "the first request", "the request after a tool call"

_ANSWER_TOKENS = 96
_BYTES_PER_TOKEN = 4.2
"""Of a coding agent's prompt, which is mostly prose."""
_MOST_TRIES = 24
_OUTPUT_LIMIT = Diagnosis(
    "A client's default output limit is refused",
    why="The client asks for that many tokens whatever the question, so its requests fail until the limit is lowered.",
    fix="Give the model a context that holds the prompt and this limit together, or lower the limit in the client: "
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS, the model's `limit.output` in opencode, or a library's `max_tokens`.",
)


@dataclass
class StandIn:
    route: ModelRoute
    profile: Profile
    faults: list[ClientFault] = field(default_factory=list)
    """Those that the client has outlived, or that we have worked round to see more."""
    left_out: set[str] = field(default_factory=set)
    """The fields that were refused, and that later requests go without."""
    is_real_size: bool = False
    """Such a request costs too much to be repeated, or shrunk."""
    prefill_s_per_token: float = 0.0

    @property
    def usage(self) -> Usage:
        return self.profile.protocols[self.route.protocol.name]

    @property
    def limit_field(self) -> str:
        return self.route.protocol.max_tokens_field or "max_tokens"

    @property
    def room(self) -> int:
        """Clients allow an answer of any length. This is how much of it we wait for."""
        baseline = self.route.baseline
        reasons = baseline is not None and has_reasoning(baseline.reply)
        return (
            largest_max_tokens(self.route) if reasons else self.route.model.dialect.with_thinking_room(_ANSWER_TOKENS)
        )

    def headers(self) -> dict[str, str]:
        origin = {"origin": self.profile.origin} if self.profile.origin else {}
        return Wording(self.usage).filled(self.usage.headers) | origin  # type: ignore[no-any-return]

    def body(self, wording: Wording, streamed: bool, turns: Sequence[Any] = (), template: Body | None = None) -> Body:
        mode = self.usage.streamed if streamed else self.usage.unstreamed or {}
        body = {"model": self.route.model.name, **wording.filled(template or self.usage.body), **mode}
        body[turns_field(self.route.protocol.name)] += turns
        # A library's user may set the temperature, and a steady answer keeps a gate steady.
        if self.profile.kind == "library" and self.route.accepted(Option.TEMPERATURE):
            body["temperature"] = 0
        if self.limit_field in self.left_out:
            body = self.limited(body, self.room)
        return without(body, self.left_out - {self.limit_field})

    def limited(self, body: Body, tokens: int) -> Body:
        """With our own limit on the output, in the form that the server takes."""
        dialect = self.route.model.dialect
        body = body | {self.limit_field: max(tokens, dialect.least_max_tokens)}
        return replace(dialect, extra={}).applied_to(body, self.limit_field)  # type: ignore[no-any-return]

    def attempt(self, case: str, body: Body, with_headers: bool = True) -> Attempt:
        headers, query = (self.headers(), self.usage.query) if with_headers else ({}, "")
        attempt = self.route.body_attempt(f"{self.profile.name}: {case}", body, headers, query)
        tokens = tokens_in(attempt)
        timeout_s = self.route.deadline_s(self.room) + self.prefill_s_per_token * tokens
        attempt = replace(attempt, timeout_s=timeout_s, disconnect_after=self.room, prompt_tokens=tokens)
        return replace(attempt, repeatable=not self.is_real_size)

    def send(self, case: str, body: Body, is_known_to_end: bool = False) -> Observation:
        """Raises Broken unless the server takes the request. Any limit of ours is added only where it has to be."""
        can_leave = bool(body.get("stream")) and self.route.can_disconnect_early()
        is_unbounded = bool(body.get("stream")) and not can_leave and is_known_to_end
        sent = body if can_leave or is_unbounded else self.limited(body, self.room)
        observation = self.route.call(self.attempt(case, sent))
        if observation.hung and (is_unbounded or observation.reply.has_output):
            self.route.note_reported(observation)
            raise Inconclusive(f"{observation.case}: the model did not end its answer in time")
        if is_served(observation):
            return observation
        fault = self._explained(observation, sent)
        avoidable = {self.limit_field, *(self.usage.retries_without if observation.refused else ())}
        if not (avoidable := (avoidable & set(fault.needs)) - self.left_out):
            raise Broken(fault)
        self.left_out |= avoidable
        if self.limit_field in avoidable:
            if sent is not body:
                raise Inconclusive(f"{observation.case}: {observation.summary}")
            self.faults.append(self.limit_fault(fault.observation))
            return self.send(case, self.limited(body, self.room))
        observation = self.send(case, without(body, avoidable), is_known_to_end)
        reason = f"{fault.reason}, so it retries without that"
        self.faults.append(replace(fault, hurt="degraded", severity="warning", reason=reason))
        return observation

    def send_briefly(self, case: str, body: Body) -> Observation:
        """For a request whose answer does not matter. Raises Broken unless the server takes it."""
        sent = self.limited(body, fewest_tokens(self.route))
        observation = self.route.call(replace(self.attempt(case, sent), purpose=Purpose.OWN))
        if not is_served(observation):
            raise Broken(self._explained(observation, sent))
        return observation

    def fault(self, trouble: Trouble, observation: Observation, expected: str, reason: str, **more: Any) -> ClientFault:
        return ClientFault(observation, expected, trouble=trouble, client=self.profile.name, reason=reason, **more)

    def limit_fault(self, refusal: Observation) -> ClientFault:
        limit = self.usage.body.get(self.limit_field, 0)
        reason = f"its default of {limit:,} output tokens is refused"
        expected, observed = "an answer, cut at the context limit if need be", f"{reason} ({refusal.summary})"
        fault = self.fault(Trouble.TOO_LARGE, refusal, expected, reason, observed=observed, cause="limit")
        return replace(fault, needs=(self.limit_field,), diagnosis=_OUTPUT_LIMIT)

    def failure(self, observation: Observation, needs: tuple[str, ...] = ()) -> ClientFault:
        """A request that was refused, or that failed."""
        self.route.note_reported(observation)
        what = " with ".join(each if " " in each.replace(": ", "") else f"`{each}`" for each in needs)
        answer = observation.exchange.status_name if not observation.exchange.succeeded else None
        reason = f"{answer or 'an error'} for {what}" if what else excerpt(observation.summary, 120)
        if NEXT_REQUEST in observation.case:
            reason = f"after a tool call, {reason}"

        def is_same_as(check: str, other: Fault) -> bool:
            is_valid = other.observation.attempt.purpose is Purpose.VALID
            if not self.route.works:
                return other.observation is self.route.baseline
            return is_valid and other.observation.failure == observation.failure

        trouble = Trouble.REFUSED if observation.refused else Trouble.FAILED
        fault = self.fault(trouble, observation, "an answer", reason, needs=needs, is_same_as=is_same_as)
        if way_round := next(filter(None, map(self.usage.ways_round.get, needs)), None):
            why = "The client sends this by default, so its users get the error until they change a setting."
            title = "The server does not take what a client sends by default"
            return replace(fault, diagnosis=Diagnosis(title, why, way_round, fixer="configuration"))
        return fault

    def _explained(self, failed: Observation, body: Body) -> ClientFault:
        """Shrinks the request to the parts that its failure needs."""
        self.route.note_reported(failed)
        limit = self.route.probed.limit
        if failed.refused and limit and not self.is_real_size and limit.tokens < 2 * tokens_in(failed.attempt):
            raise Inconclusive(f"a context of {limit.tokens:,} tokens may not hold even a short form of its request")
        # An error inside a stream may come at any token, so only a status can be reproduced without the answer.
        if failed.hung or failed.exchange.succeeded or self.is_real_size or not self.route.works:
            return self.failure(failed)
        # The limit goes first and `stream` last, since only a stream can be left once a large limit is taken.
        nested = (path for path in self.usage.retries_without if "." in path and get_field(body, path) is not ABSENT)
        features = sorted(
            (*nested, *features_of(body)), key=lambda each: (each == "stream") - (each == self.limit_field)
        )
        smallest = failed
        case = failed.case.partition(": ")[2].removesuffix(", streamed")

        def still_fails(kept: tuple[str, ...]) -> bool:
            nonlocal smallest
            smaller = without(body, set(features) - set(kept))
            if self.limit_field not in kept or not (smaller.get("stream") and self.route.can_disconnect_early()):
                tokens = min(smaller.get(self.limit_field, 0), self.room)
                smaller = self.limited(smaller, max(tokens, fewest_tokens(self.route)))
            attempt = replace(self.attempt(case, smaller, HEADERS in kept), disconnect_after=1)
            again = self.route.call(replace(attempt, purpose=Purpose.OWN, may_be_absent=True))
            smallest = again if again.failure == failed.failure else smallest
            return smallest is again

        shrunk = shrink_parts(features, still_fails, Tries(_MOST_TRIES))
        needs = shrunk.parts if shrunk.is_minimal else ()
        parents = {each.rpartition(".")[0] for each in needs}
        implied = ("tools", "system", *["stream"] * (self.limit_field in needs)) if len(needs) > 1 else ()
        return self.failure(smallest, tuple(each for each in needs if each not in implied and each not in parents))


def is_served(observation: Observation) -> bool:
    """Whether there is a reply for the client's reader to judge."""
    is_readable = observation.reply.outcome in (Outcome.EMPTY, Outcome.MALFORMED, Outcome.SERVER_ENDED)
    # Most clients end quietly with the body, whether or not the stream had its ending.
    is_readable |= observation.reply.outcome is Outcome.TRUNCATED and observation.exchange.ending is Ending.COMPLETE
    return observation.answered or (observation.exchange.succeeded and is_readable)


def tokens_in(attempt: Attempt) -> int:
    return round(len(attempt.request.content()) / _BYTES_PER_TOKEN)
