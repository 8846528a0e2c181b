"""One request of a probe, with what came back and what it meant."""

from dataclasses import dataclass
from enum import Enum, auto

from infercheck.discovery.diagnosis import answer_of
from infercheck.protocols.ask import Ask
from infercheck.protocols.base import Mistake
from infercheck.protocols.exchange import Ending, Exchange, Request
from infercheck.protocols.reply import Outcome, Reply
from infercheck.results.redaction import excerpt
from infercheck.transport.curl import KEY_VARIABLE
from infercheck.transport.endpoint import Endpoint


class Inconclusive(Exception):
    """A check could not decide, for the reason given."""


class Declined(Inconclusive):
    """The server refused the option under test. That is honest, so the check passes."""


class Purpose(Enum):
    VALID = auto()
    MISTAKE = auto()
    BOUNDARY = auto()
    OWN = auto()
    """Judged only by the check that sent it."""


@dataclass(frozen=True, eq=False)
class Attempt:
    case: str
    request: Request
    purpose: Purpose = Purpose.VALID
    ask: Ask | None = None
    mistake: Mistake | None = None
    timeout_s: float | None = None
    leave_after: int | None = None
    """Close a stream once it has brought this many output events."""
    repeatable: bool = True
    """False where a failure must be taken as it is, because sending the request again costs too much."""
    endpoint: Endpoint | None = None
    """The target with another credential."""
    key_variable: str | None = KEY_VARIABLE


@dataclass(frozen=True, eq=False)
class Trial:
    attempt: Attempt
    exchange: Exchange
    reply: Reply
    overlapped: bool = False
    backend_failure_status: int | None = None
    """A 4xx that this server uses for its own failures."""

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
        """With a real answer, or the start of one that we left."""
        return self.reply.ok or (self.reply.outcome is Outcome.CANCELLED and self.reply.has_output)

    @property
    def ran_the_model(self) -> bool:
        """It was answered, or the model ended before its first word."""
        return self.answered or (self.reply.outcome is Outcome.EMPTY and self.reply.finish is not None)

    @property
    def busy(self) -> bool:
        return self.status in (429, 503, 529)

    @property
    def refused(self) -> bool:
        return (400 <= self.status < 500 or self.status == 501) and not self.crashed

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
    def holds_nothing(self) -> bool:
        """A success status over a body with neither output nor an error in it."""
        return self.reply.outcome in (Outcome.EMPTY, Outcome.MALFORMED) and not self.reply.has_output

    @property
    def failed(self) -> bool:
        """In a way that is wrong whether or not the request was valid."""
        return self.crashed or self.hung or self.dropped or self.hid_an_error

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
            return f"{status} with the answer {quoted(reply.text)}" if reply.text else f"{status} with an answer"
        return f"{status}, but {excerpt(reply.message, 200)}"


def quoted(text: str, limit: int = 80) -> str:
    return f'"{excerpt(text, limit)}"'


def answer_or_inconclusive(trial: Trial) -> Reply:
    """Failures are other checks' findings, and refusing an option is honest."""
    if not trial.reply.ok:
        raise Inconclusive(f"{trial.case}: {trial.summary}")
    return trial.reply
