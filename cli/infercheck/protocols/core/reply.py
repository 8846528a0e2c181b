"""What a response meant, in terms common to all protocols."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from infercheck.protocols.core.conversation import ToolCall
from infercheck.protocols.core.finishes import ENDED_BY_SERVER, finish_of
from infercheck.results.finish_reasons import Finish as Finish
from infercheck.results.outcomes import Outcome

Count = Annotated[int, Meta(gt=-(2**31), lt=2**31)]
"""A server's token count. JSON has integers of any size, which would overflow the records and sums."""


class Alternative(Struct, gc=False):
    """A token that the model could have chosen. Servers write an impossible token's log probability as null."""

    token: str = ""
    logprob: float | None = None


class TokenLogprobs(Alternative, gc=False):
    """One generated token, in OpenAI's form, which llama.cpp and Ollama share."""

    top_logprobs: list[Alternative] | None = None


class DeviationKind(StrEnum):
    """A departure from the protocol that still leaves a usable answer."""

    CONTENT_TYPE = "content-type"
    MISSING_FIELD = "missing-field"
    ILLEGAL_VALUE = "illegal-value"
    FRAMING = "framing"
    EVENT_ORDER = "event-order"
    NO_TERMINATOR = "no-terminator"
    INCONSISTENT_CHUNKS = "inconsistent-chunks"
    USAGE_PLACEMENT = "usage-placement"
    TOOL_DELTA = "tool-delta"


class Deviation(NamedTuple):
    kind: DeviationKind
    detail: str


class Event(NamedTuple):
    """One server-sent event, NDJSON line or gRPC message."""

    at: float
    name: str
    """The SSE `event:` field, or empty."""
    data: bytes


@dataclass(slots=True)
class DecisionAnswer:
    """The answer to one question of a decision request."""

    name: str | None
    kind: str
    probabilities: dict[str, float]
    """By option; for a score, in the order of the levels. A lone probability of yes comes with its complement."""
    choice: str | None = None
    score: float | None = None
    confidence: float | None = None


@dataclass(slots=True)
class Tensor:
    name: str
    datatype: str
    shape: list[int]
    values: list[Any]


@dataclass(slots=True)
class Speech:
    """What is known about the audio in a reply. The audio itself is not kept."""

    format: str
    seconds: float | None
    """None where the format does not tell."""
    first_audio_at: float
    """When the first byte after the file's header arrived."""
    is_silent: bool = False
    """Every sample is the same. This is known only for uncompressed audio."""


@dataclass(slots=True)
class Reply:
    outcome: Outcome = Outcome.OK
    status: int | None = None
    message: str = ""
    """For any outcome but OK: the server's own words where it had any, otherwise ours. Redacted and short."""
    error_form: str | None = None
    """How an error under a success status was delivered, such as "an `error:` field"."""
    malformed: str | None = None
    request_id: str | None = None
    is_private: bool = False
    """It answers a private request, so no output may quote it."""

    pieces: list[str] = field(default_factory=list)
    """The answer's text as it arrived; of the first choice only."""
    other_choices: dict[int, str] = field(default_factory=dict)
    """The text of each choice after the first, by its index."""
    reasoning: list[str] = field(default_factory=list)
    tool_calls: dict[int, ToolCall] = field(default_factory=dict)
    output_times: list[float] = field(default_factory=list)
    """When each event with text, reasoning or a tool call arrived."""
    first_answer_at: float | None = None
    """When the first output other than reasoning arrived."""
    finishes: dict[int, Finish] = field(default_factory=dict)
    """By choice."""
    ended: bool = False
    """The stream reached the protocol's own ending."""
    server_ended: str | None = None
    """The finish reason as the server wrote it, if the server ended the reply for a reason of its own."""
    logprobs: list[TokenLogprobs] = field(default_factory=list)
    """Of the first choice's tokens, in order."""

    prompt_tokens: int | None = None
    """Includes cached tokens."""
    output_tokens: int | None = None
    total_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    """As the usage declares them. Some servers count them in `output_tokens`, and some only in `total_tokens`."""
    sealed_reasoning: bool = False
    """The reply holds a signed or encrypted block of reasoning, which may come without its text."""

    vectors: list[list[float]] = field(default_factory=list)
    base64: bool = False
    scores: list[tuple[int, float]] = field(default_factory=list)
    """The document's index and its score, in the server's order."""
    answers: list[DecisionAnswer] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    predictions: Any = None
    """Output whose form only the model defines."""
    speech: Speech | None = None
    arrivals: list[tuple[float, int]] = field(default_factory=list)
    """For speech: when each piece of the body arrived, and the body's length by then."""

    memo: Any = None
    """What a protocol's reader carries from one event to the next."""
    document: Any = None
    """The parsed body of an unstreamed response."""
    events: list[Event] = field(default_factory=list)
    """Kept by the probe only."""
    deviations: list[Deviation] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.OK

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def finish(self) -> Finish | None:
        return self.finishes.get(0)

    @property
    def choices(self) -> int:
        """How many came, whether or not each has a finish reason."""
        return max(len(self.finishes), 1 + len(self.other_choices))

    @property
    def logprob_counts(self) -> list[int]:
        """For each token that came with a log probability, the number of alternatives."""
        return [len(token.top_logprobs or ()) for token in self.logprobs]

    @property
    def tokens_only_in_total(self) -> int:
        """What the total holds beyond the prompt and the output. Gemini and xAI count reasoning there."""
        if self.total_tokens is None or not self.prompt_tokens:
            return 0
        if self.output_tokens is None and self.output_times:
            return 0
        return max(0, self.total_tokens - self.prompt_tokens - (self.output_tokens or 0))

    @property
    def declares_reasoning(self) -> bool:
        """Whether the server says that the model reasoned, whether or not it sent that reasoning."""
        return (self.reasoning_tokens or 0) > 0 or self.tokens_only_in_total > 0 or self.sealed_reasoning

    @property
    def has_output(self) -> bool:
        listed = self.output_times or self.vectors or self.scores or self.answers or self.tensors or self.speech
        return bool(listed) or self.predictions not in (None, [], {})

    def add_output(self, at: float, text: str | None = None, reasoning: str | None = None, other: bool = False) -> None:
        """Record one event's output. `other` is output without text of its own, such as a tool call."""
        if text:
            self.pieces.append(text)
        if reasoning:
            self.reasoning.append(reasoning)
        if text or other or reasoning:
            self.output_times.append(at)
            if self.first_answer_at is None and (text or other):
                self.first_answer_at = at

    def add_logprobs(self, tokens: list[TokenLogprobs] | None) -> None:
        if tokens:
            self.logprobs += tokens

    def add_finish(self, reason: str, choice: int = 0) -> None:
        self.finishes[choice] = finish = finish_of(reason)
        if finish in ENDED_BY_SERVER:
            self.server_ended = reason

    def add_vectors(self, vectors: list[list[float]]) -> None:
        """Vectors without a number in them are no output."""
        if any(vectors):
            self.vectors += vectors

    def add_error(self, message: str, form: str) -> None:
        if self.error_form is None:
            self.message, self.error_form = message, form
