"""Finds one model and one protocol that answer. A load run does this before its first stage."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from infercheck.discovery.diagnosis import answer_of, key_refused, no_response
from infercheck.discovery.dialects import learn_from_refusal
from infercheck.discovery.identify import identify
from infercheck.discovery.limits import published_limit
from infercheck.discovery.plain_json import OwnRequest
from infercheck.discovery.sample_requests import protocols_to_try, small_request
from infercheck.discovery.server import ContextLimit, ListedModel, NoSuchModel, Server, Unready
from infercheck.discovery.waiting import wait_for
from infercheck.errors import CouldNotTell, InfercheckError, InputError
from infercheck.inputs.body_template import TemplateSettings
from infercheck.protocols.core.dialect import Dialect
from infercheck.protocols.core.exchange import NO_SUCH_ROUTE, Ending, Exchange, Request
from infercheck.protocols.core.judge import judge
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Model
from infercheck.protocols.registry import PROTOCOLS, protocols_named
from infercheck.results.outcomes import Outcome
from infercheck.transport.client import Transport
from infercheck.transport.endpoint import Endpoint

_MOST_MODELS_TRIED = 4
_ATTEMPTS = 3


@dataclass
class Resolved:
    server: Server
    protocol: Protocol
    model: Model
    limit: ContextLimit | None
    replies: list[Reply] = field(default_factory=list)
    """The replies to every inference request that was sent while resolving."""
    waited_s: float | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    """The user's fields that belong in a short request."""

    @property
    def is_listed(self) -> bool:
        return any(listed.model.name == self.model.name for listed in self.server.models)


def resolve(
    endpoint: Endpoint,
    transport: Transport,
    *,
    protocol: str | None = None,
    variant: str | None = None,
    model: str | None = None,
    sample: Any = None,
    template: TemplateSettings | None = None,
    extra: Mapping[str, Any] | None = None,
    wait_s: float | None = None,
) -> Resolved:
    """A route that fails is still chosen if nothing works, since a load run should count its failures."""
    protocols = protocols_named(protocol, variant) if protocol else list(PROTOCOLS)
    if not any(each.is_grpc == endpoint.is_grpc for each in protocols):
        scheme = "an http:// or https://" if endpoint.is_grpc else "a grpc:// or grpcs://"
        raise InputError(f"{protocol} needs {scheme} URL, not {endpoint.url}")
    own = OwnRequest.among(protocols, sample, template)
    preflight = _Preflight(transport, protocols, protocol is not None, sample, short_extra(extra or {}), bool(wait_s))

    def attempt(timeout_s: float) -> Resolved:
        hurried = replace(endpoint, timeout_s=min(endpoint.timeout_s, timeout_s))
        server = identify(hurried, transport, [model] if model else [], own)
        server.endpoint = replace(server.endpoint, timeout_s=endpoint.timeout_s)
        try:
            models = [server.find(model)] if model else server.candidates()
        except NoSuchModel:
            if model and (unlisted := preflight.try_unlisted(server, model, timeout_s)):
                return unlisted
            raise
        return preflight.choose(server, models, timeout_s)

    if not wait_s:
        return attempt(endpoint.timeout_s)
    resolved, waited_s = wait_for(attempt, wait_s)
    return replace(resolved, waited_s=waited_s)


def short_extra(extra: Mapping[str, Any]) -> dict[str, Any]:
    """The extra fields for a request of one token. Those about the output would contradict its `max_tokens`."""
    return {key: value for key, value in extra.items() if not key.startswith(("min_", "max_", "thinking"))}


@dataclass
class _Preflight:
    transport: Transport
    protocols: list[Protocol]
    named: bool
    sample: Any
    extra: dict[str, Any]
    patient: bool
    """With --wait, a route counts only once it gives a real answer."""
    replies: list[Reply] = field(default_factory=list)

    def choose(self, server: Server, models: list[ListedModel], timeout_s: float) -> Resolved:
        failures: list[tuple[ListedModel, Protocol, Exchange]] = []
        advertised = [listed for listed in models if any(map(listed.advertises, self.protocols))]
        tried = (advertised or models)[:_MOST_MODELS_TRIED]
        for listed in tried:
            listed.model = replace(listed.model, sample=self.sample)
            for protocol in protocols_to_try(server, listed, self.protocols):
                if not (self.named or listed.advertises(protocol)):
                    continue
                adapted, exchange, reply = self._try(server, protocol, listed, timeout_s)
                if reply.ok or (self.patient and self._ready_without_a_sample(server, listed, protocol, exchange)):
                    return self._resolved(server, adapted, protocol)
                if exchange.status is None:
                    raise no_response(server.endpoint, exchange)
                failures.append((adapted, protocol, exchange))
        if not (self.named or self.patient) and all(_is_refusal(exchange) for _, _, exchange in failures):
            for listed in tried:
                others = (each for each in self.protocols if not listed.advertises(each))
                if resolved := self._first_that_answers(server, listed, others, timeout_s):
                    return resolved
        return self._least_bad(server, failures)

    def try_unlisted(self, server: Server, name: str, timeout_s: float) -> Resolved | None:
        """A gateway may serve aliases that it does not list."""
        listed = server.unlisted(name)
        listed.model = replace(listed.model, sample=self.sample)
        protocols = (each for each in self.protocols if self.named or listed.advertises(each))
        return self._first_that_answers(server, listed, protocols, timeout_s)

    def _first_that_answers(
        self, server: Server, listed: ListedModel, protocols: Iterable[Protocol], timeout_s: float
    ) -> Resolved | None:
        """For routes that the server does not advertise, whose failures show nothing."""
        for protocol in protocols_to_try(server, listed, protocols):
            adapted, exchange, reply = self._try(server, protocol, listed, timeout_s)
            if reply.ok:
                return self._resolved(server, adapted, protocol)
            if exchange.status is None:
                break
        return None

    def _try(
        self, server: Server, protocol: Protocol, listed: ListedModel, timeout_s: float
    ) -> tuple[ListedModel, Exchange, Reply]:
        """Returns the model in the dialect that the route turns out to speak, and what the route answered."""
        sent: list[tuple[Exchange, Reply]] = []

        def send(dialect: Dialect, extra: Mapping[str, Any]) -> Exchange:
            spec = replace(small_request(protocol, max_tokens=1), extra=extra)
            request = protocol.build(replace(listed.model, dialect=dialect), spec)
            sent.append(self._call(server, protocol, request, timeout_s))
            return sent[-1][0]

        usual = listed.model.dialect
        # If the route works only without the user's fields, calibration says so. Another protocol would hide it.
        for extra in (self.extra, {}) if self.extra else ({},):
            first = send(usual, extra)
            dialect = (
                usual if first.succeeded else learn_from_refusal(protocol, usual, first, partial(send, extra=extra))
            )
            if dialect:
                return replace(listed, model=replace(listed.model, dialect=dialect)), *sent[-1]
            if first.status not in (400, 422) and self.transport.can_encode(first.request):
                break
        return listed, *sent[0]

    def _call(self, server: Server, protocol: Protocol, request: Request, timeout_s: float) -> tuple[Exchange, Reply]:
        for tries in range(_ATTEMPTS):
            exchange = self.transport.send(server.endpoint, request, timeout_s)
            reply = judge(protocol, exchange)
            if exchange.status not in NO_SUCH_ROUTE:
                self.replies.append(reply)
            # A server that fails now and then must not be measured through its second-best protocol.
            if reply.ok or reply.outcome is Outcome.TIMEOUT or (tries and _is_refusal(exchange)):
                break
        return exchange, reply

    @staticmethod
    def _ready_without_a_sample(server: Server, listed: ListedModel, protocol: Protocol, exchange: Exchange) -> bool:
        reached_model = exchange.status in (400, 422, 500)
        return reached_model and server.ready is True and not protocol.knows_valid_request(listed.model)

    def _resolved(self, server: Server, listed: ListedModel, protocol: Protocol) -> Resolved:
        server.record_answer(protocol)
        limit = published_limit(server, listed, self.transport)
        return Resolved(server, protocol, listed.model, limit, self.replies, extra=self.extra)

    def _least_bad(self, server: Server, failures: list[tuple[ListedModel, Protocol, Exchange]]) -> Resolved:
        for listed, protocol, exchange in failures:
            serves_badly = exchange.status in (200, 429, 500) and protocol.knows_valid_request(listed.model)
            if serves_badly and exchange.ending is not Ending.TIMEOUT and not self.patient:
                return self._resolved(server, listed, protocol)
        raise _nothing_answers(server, failures)


def _is_refusal(exchange: Exchange) -> bool:
    return exchange.status == 501 or 300 <= (exchange.status or 0) < 500


def _nothing_answers(server: Server, failures: list[tuple[ListedModel, Protocol, Exchange]]) -> InfercheckError:
    url = server.endpoint.url
    if not failures:
        return CouldNotTell(f"{url} advertises no protocol for the model", "Name one with --protocol.")
    listed, protocol, exchange = min(failures, key=lambda failure: failure[2].status in NO_SUCH_ROUTE)
    answer = f"{protocol.route(listed.model)}: {exchange.detail or answer_of(exchange)}"
    if exchange.status in (401, 403):
        return key_refused(server.endpoint, exchange)
    if exchange.status in (502, 503, 504):
        return Unready(f"{url} is not ready ({answer})", server.endpoint, exchange)
    if exchange.status not in NO_SUCH_ROUTE and not protocol.knows_valid_request(listed.model):
        message = f"{url} does not describe the inputs of {listed.model.name!r}, and a guess failed ({answer})"
        return CouldNotTell(message, "Give a valid request with --input FILE, or as the target's `input_file`.")
    return CouldNotTell(
        f"{url} answers no request for {listed.model.name!r} ({answer})", server.hint or "Run `infercheck probe` on it."
    )
