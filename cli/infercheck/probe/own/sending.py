"""Sends bodies that were made from the user's file, within limits of time and output that suit a probe."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from infercheck.inputs.traffic.entry import Entry
from infercheck.probe.client.observation import NO_LIMIT, Attempt
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.own.bodies import Body, BodyPath, Source, without
from infercheck.protocols.core import demands
from infercheck.protocols.core.fields import merged
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.protocols.own_requests import added_fields, with_limit

_TOKENS_READ_IN_A_TIMEOUT = 1000


def attempt_for(route: ModelRoute, source: Source, body: Body, dropped: Iterable[BodyPath] = ()) -> Attempt:
    dropped = tuple(dropped)
    attempt = route.body_attempt(source.name, without(body, dropped))
    origin = source.origin(route.protocol, route.model, body, dropped)
    tokens = Entry(body=attempt.request.body).prompt_size
    reading_s = tokens / _TOKENS_READ_IN_A_TIMEOUT * route.session.server.endpoint.timeout_s
    return replace(
        attempt,
        request=replace(attempt.request, private=origin),
        timeout_s=(attempt.timeout_s or 0) + reading_s,
        prompt_tokens=tokens,
    )


def limit_of(route: ModelRoute, body: Body) -> int:
    return route.protocol.max_tokens_in(route.protocol.wrap(route.model, body, False)) or NO_LIMIT


def at_most(route: ModelRoute, body: Body, tokens: int) -> Body:
    return body if limit_of(route, body) <= tokens else dict(with_limit(route.protocol, route.model, body, tokens))


def with_options(route: ModelRoute, body: Body, options: Mapping[Option, Any], stream: bool = False) -> Body:
    """Adds the fields in which the route's protocol writes these options."""
    wanted = {option: value for option, value in options.items() if option in route.protocol.options}
    plain, changed = RequestSpec(""), RequestSpec("", stream=stream, options=wanted)
    return merged(body, added_fields(*(route.protocol.body(route.model, spec) for spec in (plain, changed))))


def is_constrained(body: Body) -> bool:
    """A call or a JSON value can be judged only once it is whole."""
    return bool(body.get("tools")) or demands.json_schema(body) is not None
