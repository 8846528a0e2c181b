"""The base class of every protocol."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from itertools import chain
from typing import Any
from urllib.parse import quote

from infercheck.protocols.core.conversation import Message, Role
from infercheck.protocols.core.dialect import MAX_TOKENS_NAMES, sibling_of
from infercheck.protocols.core.error_bodies import is_error, message_of, parse
from infercheck.protocols.core.exchange import GRPC, Request
from infercheck.protocols.core.fields import ABSENT, get_field, merged, with_field
from infercheck.protocols.core.framing import Splitter
from infercheck.protocols.core.reply import Deviation, Event, Reply
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec


class Task(StrEnum):
    GENERATE = "generate"
    EMBED = "embed"
    RANK = "rank"
    DECIDE = "decide"
    INFER = "infer"
    TRANSCRIBE = "transcribe"
    SPEAK = "speak"


AUDIO_TASKS = (Task.TRANSCRIBE, Task.SPEAK)


@dataclass(frozen=True, slots=True)
class InvalidRequest:
    """An invalid request, as fields to set on a valid body by dotted path. The value ABSENT removes a field."""

    case: str
    changes: Mapping[str, Any]
    disruptive: bool = False
    """It has crashed or hung real servers."""
    disruptive_if_streamed: bool = False
    unanswerable: bool = False
    """No answer could be right, so a 200 is a fault and not merely lenient."""


class Protocol(ABC):
    """One route of one wire protocol. A protocol with several dialects or tasks has an instance for each.

    Readers may assume the shape they expect: the judge turns a msgspec error or a ValueError into `malformed`.
    """

    name: str
    variant: str | None = None
    fallback_of: str | None = None
    """The variant that this one is another dialect or spelling of. Only the first of them that works is used."""
    task: Task
    listing: str
    """The kind of model list that advertises this protocol; see `discovery.listings`."""
    method = "POST"
    path: str
    """May hold `{root}`, `{model}`, `{version}` and `{path}`."""
    stream_path: str | None = None
    """Where streaming has a route of its own."""
    aliases: tuple[str, ...] = ()
    """Other paths where some servers run the same inference."""
    splitter: type[Splitter] | None = None
    """None if the protocol cannot stream."""
    options: frozenset[Option] = frozenset()
    """The optional parameters that `body` can send. A check that needs any other does not run."""
    headers: Mapping[str, str] = {}
    key_header: str | None = None
    reports_usage = True
    reports_finish = True
    """False where a stream's only ending is the end of the body."""
    keeps_stop_string = False
    """True where the text is meant to end with the stop string that matched."""
    takes_one_stop = False
    """True where `stop` may be one string in place of a list."""
    takes_messages = False
    """True where the server turns a conversation into the prompt with a chat template."""
    takes_content_parts = False
    placed_roles: tuple[Role, ...] = ()
    """The roles of instructions that may stand anywhere among the messages."""
    takes_images = False
    takes_batches = True
    """False where a request embeds only `spec.prompt`, and not `spec.texts` too."""
    token_ids_field: str | None = None
    """The field that takes lists of token ids in place of texts, as LangChain sends them."""
    refuses_in_messages = False
    """True where an error under a success status is the protocol's own way to refuse, which its clients read."""

    required: tuple[str, ...] = ()
    """Dotted paths of the fields without which the request means nothing."""
    max_tokens_field: str | None = None
    """The dotted path of the field that limits the output tokens."""
    names_model = True
    """False where the server has one model and the request does not name it."""
    idle_fields: Mapping[str, Mapping[str, Any]] = {}
    """Fields that clients send and that must not change the answer, in groups by the name of the feature."""
    count_path: str | None = None
    """The route that takes the same body and answers with its `input_tokens`."""
    known_invalid_requests: tuple[InvalidRequest, ...] = ()
    """Invalid requests to try besides the missing and mistyped fields, which the probe derives from the body."""

    @abstractmethod
    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        """Builds the JSON body of a valid request."""

    @abstractmethod
    def read(self, document: Any, at: float, reply: Reply) -> None:
        """Fills `reply` with the output, token counts and finish reason of an unstreamed response.

        `document` is the parsed JSON, and `at` is the time at which it arrived.
        """

    def read_chunk(self, document: Any, at: float, reply: Reply) -> None:
        """Does the same for one event of a stream, and sets `reply.ended` at the event that ends the stream."""
        self.read(document, at, reply)

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        """Yields the ways in which a successful reply's `document` or `events` depart from the format. Probe only."""
        return iter(())

    def own_turn(self, reply: Reply) -> Message:
        """The model's turn as a client sends it back: as it came, or joined from its pieces if it was streamed."""
        verbatim = None if reply.document is None else self.turn_in(reply.document)
        calls = tuple(reply.tool_calls.values())
        return Message("assistant", reply.text, "".join(reply.reasoning), calls, verbatim=verbatim)

    def turn_in(self, document: Any) -> Any:
        """The part of an unstreamed response that clients append to the conversation."""
        return None

    def invalid_requests(self, model: Model) -> tuple[InvalidRequest, ...]:
        return self.known_invalid_requests

    def applies_to(self, model: Model) -> bool:
        """False if there is no point in trying, as with a versioned route for a model without versions."""
        return True

    def knows_valid_request(self, model: Model) -> bool:
        """False if `body` can only guess, so that a failure says nothing about the model."""
        return True

    def for_model(self, model: Model) -> "Protocol":
        """The instance to use for the model, where the model's settings decide what the protocol can do."""
        return self

    def api_root(self, model: Model) -> str:
        return model.api_root

    def build(self, model: Model, spec: RequestSpec) -> Request:
        request = self.wrap(model, self.valid_body(model, spec), spec.stream and self.streams)
        return replace(request, headers={**request.headers, **spec.headers}) if spec.headers else request

    def valid_body(self, model: Model, spec: RequestSpec) -> Any:
        """The body in the model's dialect, with the extra fields."""
        if spec.max_tokens < model.dialect.least_max_tokens:
            spec = replace(spec, max_tokens=model.dialect.least_max_tokens)
        body = self.body(model, spec)
        if Option.NO_LIMIT in spec.options and Option.NO_LIMIT in self.options and self.max_tokens_field:
            body = with_field(body, self.max_tokens_field, ABSENT)
        body = model.dialect.applied_to(body, self.max_tokens_field)
        return merged(body, spec.extra) if spec.extra and isinstance(body, dict) else body

    def wrap(self, model: Model, body: Any, stream: bool) -> Request:
        """Turns a finished JSON body, valid or not, into a request for this route."""
        path, dialect = self.fill(self._template(model, stream), model), model.dialect
        headers = {**dialect.headers, **self.headers}
        return Request(self.method, path, body, headers, stream, self.key_header or dialect.key_header)

    def asks_for_stream(self, body: Any) -> bool:
        """Whether a body that someone else wrote will be answered with a stream."""
        return self.streams and get_field(body, "stream") is True

    def read_response(self, request: Request, body: bytes, headers: Mapping[str, str], at: float, reply: Reply) -> None:
        """Reads an unstreamed response. Override this where the request chooses the response's format."""
        self.read_body(body, headers, at, reply)

    def read_body(self, body: bytes, headers: Mapping[str, str], at: float, reply: Reply) -> None:
        reply.document = parse(body)
        if is_error(reply.document):
            reply.add_error(message_of(body), "an error body")
        else:
            self.read(reply.document, at, reply)

    def read_event(self, event: Event, reply: Reply) -> None:
        if event.name == "error":
            reply.add_error(message_of(event.data), "an `event: error`")
        elif event.data != b"[DONE]":
            document = parse(event.data)
            if is_error(document):
                reply.add_error(message_of(event.data), "an error in an event")
            else:
                self.read_chunk(document, event.at, reply)

    def read_plain_events(self, events: list[bytes], times: list[float], reply: Reply) -> int:
        """A fast path for load. Reads the leading events that hold only text or reasoning, and returns how many."""
        return 0

    def max_tokens_in(self, request: Request) -> int | None:
        """The limit on output tokens that a finished request carries."""
        field = self.max_tokens_field
        body = request.body
        # Load asks this several times for each request, and nearly always finds the limit at the top of the body.
        if (
            isinstance(body, dict)
            and "max_completion_tokens" not in body
            and isinstance(limit := body.get(field), int)
            and limit > 0
        ):
            return limit
        renamed = (sibling_of(field, name) for name in MAX_TOKENS_NAMES) if field else ()
        for path in chain(filter(None, ("max_completion_tokens", field)), renamed):
            if isinstance(limit := get_field(request.body, path), int) and limit > 0:
                return limit
        return None

    def route(self, model: Model, stream: bool = False) -> str:
        """The route as reports name it, the same for every model."""
        return f"{self.method} {self._template(model, stream).replace('{path}', model.path or '')}"

    @staticmethod
    def fill(template: str, model: Model) -> str:
        return _filled(template, model.api_root, model.name, model.version, model.path)

    @property
    def streams(self) -> bool:
        return self.splitter is not None

    @property
    def is_grpc(self) -> bool:
        return self.method == GRPC

    @property
    def label(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name

    def _template(self, model: Model, stream: bool) -> str:
        path = self.stream_path if stream and self.stream_path else self.path
        return path.replace("{root}", self.api_root(model))


@lru_cache
def _filled(template: str, root: str, name: str, version: str | None, path: str | None) -> str:
    name, version = quote(name, safe=""), quote(version or "1", safe="")
    return template.replace("{root}", root).format(model=name, version=version, path=path or "")


def grpc_request(
    path: str, message: Any, model: Model, stream: bool = False, metadata: Mapping[str, str] | None = None
) -> Request:
    """ModelMesh and Caikit route by `mm-model-id`, which other servers ignore. Metadata can hold only ASCII."""
    routing = {"mm-model-id": model.name} if model.name.isascii() and model.name.isprintable() else {}
    return Request(GRPC, path, message, routing | dict(metadata or {}), stream)
