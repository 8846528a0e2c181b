"""What a protocol module provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any
from urllib.parse import quote

from infercheck.protocols.ask import Ask, Model, Option
from infercheck.protocols.error_bodies import is_error, message_of, parse
from infercheck.protocols.exchange import GRPC, Request
from infercheck.protocols.fields import merged
from infercheck.protocols.framing import Splitter
from infercheck.protocols.reply import Anomaly, Event, Reply


class Task(StrEnum):
    GENERATE = "generate"
    EMBED = "embed"
    RANK = "rank"
    DECIDE = "decide"
    INFER = "infer"


@dataclass(frozen=True, slots=True)
class Mistake:
    """Something a client can get wrong: fields to set on a valid body, by dotted path. ABSENT removes one."""

    case: str
    changes: Mapping[str, Any]
    disruptive: bool = False
    """It has crashed or hung real servers."""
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
    """May hold `{root}`, `{model}` and `{version}`."""
    stream_path: str | None = None
    """Where streaming has a route of its own."""
    aliases: tuple[str, ...] = ()
    """Other paths where some servers run the same inference."""
    splitter: type[Splitter] | None = None
    """None if the protocol cannot stream."""
    options: frozenset[Option] = frozenset()
    headers: Mapping[str, str] = {}
    key_header: str | None = None
    reports_usage = True
    reports_finish = True
    """False where a stream's only ending is the end of the body."""
    keeps_stop_string = False
    """True where the text is meant to end with the stop string that matched."""
    takes_batches = True
    """False where a request embeds only `ask.prompt`, and not `ask.texts` too."""
    refuses_in_messages = False
    """True where an error under a success status is the protocol's own way to refuse, which its clients read."""

    required: tuple[str, ...] = ()
    """Dotted paths of the fields without which the request means nothing."""
    cap_field: str | None = None
    names_model = True
    """False where the server has one model and the request does not name it."""
    client_mistakes: tuple[Mistake, ...] = ()
    """Beyond the missing and mistyped fields that the probe derives from the body."""

    @abstractmethod
    def body(self, model: Model, ask: Ask) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, document: Any, at: float, reply: Reply) -> None:
        """Take the output, usage and finish from an unstreamed response."""

    def read_chunk(self, document: Any, at: float, reply: Reply) -> None:
        """Take the same from one event of a stream, and set `reply.ended` at the protocol's ending."""
        self.read(document, at, reply)

    def review(self, request: Request, reply: Reply) -> Iterator[Anomaly]:
        """The probe's closer look at a successful reply's `document` or `events`."""
        return iter(())

    def mistakes(self, model: Model) -> tuple[Mistake, ...]:
        return self.client_mistakes

    def applies_to(self, model: Model) -> bool:
        """False if there is no point in trying, as with a versioned route for a model without versions."""
        return True

    def knows_valid_request(self, model: Model) -> bool:
        """False if `body` can only guess, so that a failure says nothing about the model."""
        return True

    def build(self, model: Model, ask: Ask) -> Request:
        return self.wrap(model, merged(self.body(model, ask), ask.extra), ask.stream and self.streams)

    def wrap(self, model: Model, body: Any, stream: bool) -> Request:
        """Address a finished JSON body, valid or not."""
        path = self.fill(self._template(stream), model)
        return Request(self.method, path, body, self.headers, stream, self.key_header)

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

    def plain_text(self, data: bytes) -> str | None:
        """A shortcut for load: the text of an unnamed event for which `read_event` would add that and nothing else."""
        return None

    def route(self, model: Model, stream: bool = False) -> str:
        """The route as reports name it, the same for every model."""
        return f"{self.method} {self._template(stream).replace('{root}', model.api_root)}"

    @staticmethod
    def fill(template: str, model: Model) -> str:
        name, version = quote(model.name, safe=""), quote(model.version or "1", safe="")
        return template.format(root=model.api_root, model=name, version=version)

    @property
    def streams(self) -> bool:
        return self.splitter is not None

    @property
    def is_grpc(self) -> bool:
        return self.method == GRPC

    @property
    def label(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name

    def _template(self, stream: bool) -> str:
        return self.stream_path if stream and self.stream_path else self.path
