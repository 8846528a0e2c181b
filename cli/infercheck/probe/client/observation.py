"""One request of a probe (`Attempt`), and what came back for it (`Observation`)."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from infercheck.answers.refusals import is_polite_refusal
from infercheck.discovery.diagnosis import answer_of
from infercheck.protocols.core.exchange import Ending, Exchange, Request
from infercheck.protocols.core.privacy import without_private_text
from infercheck.protocols.core.protocol import InvalidRequest
from infercheck.protocols.core.reply import Finish, Reply
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.results.outcomes import Outcome
from infercheck.results.redaction import excerpt
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.reproduce import KEY_VARIABLE

NO_LIMIT = 2**31
"""Stands for `max_tokens` in a request that has none."""

_OVERLOAD = re.compile(
    r"busy|overload|overflow|queue|capacity|too many|concurren|slot|rate.?limit|exhaust|high load", re.I
)
_CONTENT_FILTER = re.compile(rb"content[ _-]?(filter|policy|management|safety)|guardrail|moderation", re.I)


class Inconclusive(Exception):
    """A check could not decide, for the reason given."""


class Declined(Inconclusive):
    """The server refused what the check is about. That is honest, but it leaves the check nothing to judge."""


class Purpose(Enum):
    VALID = auto()
    """The rule. The general checks review the reply, whichever check sent the request."""
    INVALID = auto()
    CONTEXT_LIMIT = auto()
    OWN = auto()
    """Not plainly valid, so only its sender can judge it: it has another key, disconnects, or guesses at a route."""


@dataclass(frozen=True, eq=False)
class Attempt:
    case: str
    request: Request
    purpose: Purpose = Purpose.VALID
    spec: RequestSpec | None = None
    invalid: InvalidRequest | None = None
    timeout_s: float | None = None
    disconnect_after: int | None = None
    """Disconnect from a stream after this many output events."""
    repeatable: bool = True
    """False where a failure must be taken as it is, because sending the request again costs too much."""
    endpoint: Endpoint | None = None
    """Set to send the request with another credential."""
    key_variable: str | None = KEY_VARIABLE
    twin_key: Hashable | None = None
    """Equal for the streamed and the unstreamed form of one request."""
    may_be_absent: bool = False
    """The route is not advertised for the model."""
    prompt_tokens: int | None = None
    """The size of its prompt, where that is known better than its bytes tell."""
    overflows: bool = False
    """The prompt is over the context limit, so a correct server refuses it and bills nothing."""
    will_be_refused: bool = False
    """The server has shown that it enforces that limit, so the request is sent even if it could not be paid for."""
    is_generated: bool = False
    """It combines features, any of which the server may refuse."""
    body_max_tokens: int = 0
    """The output limit of a request that was given as a whole body, and so has no `spec`."""

    @property
    def subject(self) -> str | None:
        """The kind of request, if a family of checks looks after the failures of that kind."""
        spec = self.spec
        if spec is None:
            return "body" if self.body_max_tokens else None
        if self.purpose is Purpose.CONTEXT_LIMIT or not self.repeatable:
            return "context"
        if self.is_generated:
            return None
        if spec.audio or any(message.images for message in spec.messages):
            return "media"
        if Option.TOOLS in spec.options or any(message.tool_calls for message in spec.history):
            return "tools"
        return "template" if spec.history else None

    @property
    def expects_refusal(self) -> bool:
        """Whether a 4xx is the expected answer, and so need not be confirmed by sending the request again."""
        is_invalid = self.purpose in (Purpose.INVALID, Purpose.CONTEXT_LIMIT)
        return is_invalid or self.may_be_absent or self.is_generated or self.endpoint is not None


@dataclass(frozen=True, eq=False)
class Observation:
    attempt: Attempt
    exchange: Exchange
    reply: Reply
    overlapped: bool = False
    backend_failure_status: int | None = None
    """A 4xx that this server uses for its own failures."""
    turned_away: "Observation | None" = None
    """The first try, if that got 429 or 503 and the request was sent again after a pause."""

    @property
    def case(self) -> str:
        return self.attempt.case

    @property
    def streamed(self) -> bool:
        return self.exchange.request.stream

    @property
    def status(self) -> int:
        return self.exchange.status or 0

    @property
    def answered(self) -> bool:
        """The request got a real answer, or the start of one before we disconnected."""
        return self.reply.ok or (self.reply.outcome is Outcome.CANCELLED and self.reply.has_output)

    @property
    def ran_the_model(self) -> bool:
        """It was answered, or the model or the server ended the answer before its first word."""
        ended_at_once = self.reply.outcome is Outcome.EMPTY and self.reply.finish is not None
        return self.answered or ended_at_once or self.reply.outcome is Outcome.SERVER_ENDED

    @property
    def busy(self) -> bool:
        return self.status in (429, 503, 529)

    @property
    def overloaded(self) -> bool:
        """The server says that it has too much to do. A 503 that does not say so may come from a dead replica."""
        says_so = "retry-after" in self.exchange.headers or _OVERLOAD.search(self.reply.message) is not None
        return self.busy and (self.status != 503 or says_so)

    @property
    def unserved(self) -> bool:
        """The request got an error in any form, or something that is no reply of its protocol."""
        return self.failed or not self.exchange.succeeded or self.reply.outcome is Outcome.MALFORMED

    @property
    def refused(self) -> bool:
        return (400 <= self.status < 500 or self.status == 501) and not self.crashed

    @property
    def filtered(self) -> bool:
        """A content filter ended the answer or refused the prompt, which is the deployment's own choice."""
        is_refusal = self.status in (400, 403, 422) and _CONTENT_FILTER.search(self.exchange.body[:4000]) is not None
        return is_refusal or self.reply.finish is Finish.CONTENT_FILTER

    @property
    def declines(self) -> bool:
        """The model, or a filter, politely declined. A guardrail's fixed reply obeys no parameter of the request."""
        return self.filtered or (not self.reply.tool_calls and is_polite_refusal(self.reply.text))

    @property
    def crashed(self) -> bool:
        return (self.status >= 500 and self.status != 501) or self.status == self.backend_failure_status

    @property
    def hung(self) -> bool:
        return self.reply.outcome is Outcome.TIMEOUT

    @property
    def dropped(self) -> bool:
        """The connection was lost before any status."""
        return self.reply.outcome is Outcome.CONNECTION

    @property
    def unreachable(self) -> bool:
        """No connection was made, so nothing in the request can be the cause."""
        return self.exchange.ending is Ending.UNREACHABLE

    @property
    def hid_an_error(self) -> bool:
        return self.reply.outcome in (Outcome.STREAM_ERROR, Outcome.TRUNCATED)

    @property
    def is_empty(self) -> bool:
        """A success status over a body with neither output nor an error in it."""
        return self.reply.outcome in (Outcome.EMPTY, Outcome.MALFORMED) and not self.reply.has_output

    @property
    def failed(self) -> bool:
        """The request failed in a way that is wrong even for an invalid request."""
        return self.crashed or self.hung or self.dropped or self.hid_an_error

    @property
    def generated_tokens(self) -> int:
        reply = self.reply
        return max(reply.output_tokens or max(len(reply.output_times), len(reply.text.split())), 0)

    def without_private_text(self, sentence: str) -> str:
        """For a sentence that may quote this request or its reply. Findings pass through it by themselves."""
        request = self.exchange.request
        return without_private_text(sentence, request, self.reply, self.exchange.body) if request.private else sentence

    @property
    def failure(self) -> Hashable:
        """Equal for requests that failed in the same way. Numbers, such as a position in the body, may differ."""
        return self.reply.outcome, self.status, re.sub(r"\d+", "", self.reply.message)

    @property
    def summary(self) -> str:
        reply, status = self.reply, self.exchange.status_name
        if self.dropped:
            return f"the connection was lost: {reply.message}"
        if not self.exchange.succeeded:
            return answer_of(self.exchange)
        if reply.error_form:
            return f"{status} with {reply.error_form}: {excerpt(reply.message, 200)}"
        if self.answered:
            is_shown = reply.text and not self.exchange.request.private
            return f"{status} with the answer {quoted(reply.text)}" if is_shown else f"{status} with an answer"
        return f"{status}, but {excerpt(reply.message, 200)}"


def quoted(text: str, limit: int = 80) -> str:
    return f'"{excerpt(text, limit)}"'


def answer_or_inconclusive(observation: Observation) -> Reply:
    """Returns the reply, or raises Inconclusive if the request failed. Other checks report the failure."""
    if not observation.reply.ok:
        raise Inconclusive(f"{observation.case}: {observation.summary}")
    return observation.reply


def require_not_declined(observation: Observation) -> None:
    if observation.declines:
        raise Inconclusive(f"{observation.case}: the model, or a filter, declined to answer")


def max_tokens_of(observation: Observation) -> int:
    if Option.NO_LIMIT in options_of(observation):
        return NO_LIMIT
    return observation.attempt.spec.max_tokens if observation.attempt.spec else observation.attempt.body_max_tokens


def options_of(observation: Observation) -> Mapping[Option, Any]:
    return observation.attempt.spec.options if observation.attempt.spec else {}


def written(observation: Observation) -> str:
    """All that the model wrote, reasoning included. Some servers put the prompt, or a turn that it continues, first."""
    spec = observation.attempt.spec
    given = spec.messages[-1].content if spec else ""
    return "".join(observation.reply.reasoning) + observation.reply.text.removeprefix("".join(given))


def reached_max_tokens(observation: Observation) -> bool:
    """Whether the reply used up `max_tokens`. The counts are checked too, since the finish reason may be wrong."""
    reply = observation.reply
    return reply.finish is Finish.LENGTH or (reply.output_tokens or len(reply.output_times)) >= max_tokens_of(
        observation
    )
