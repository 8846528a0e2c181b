"""Derives invalid requests from a protocol's request shape, and sends each one streamed and unstreamed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from infercheck.probe.client.observation import Attempt, Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.slots import MAX_IN_FLIGHT
from infercheck.protocols.core.dialect import sibling_of
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import ABSENT, field_paths, get_field, with_field
from infercheck.protocols.core.protocol import InvalidRequest, Task
from infercheck.threads import in_parallel

UNKNOWN_MODEL = InvalidRequest("an unknown model", {})

_MAX_TOKENS = 1
_MOST_HANGS = 2
_NEARBY_S = 0.1
_MOST_MISTYPED = 16
_NO_SUCH_MODEL = "infercheck-no-such-model"
# Well-formed, so a front end passes them on, and it is the engine behind it that may refuse.
_RARE_SAMPLING = InvalidRequest(
    "sampling parameters that some engines lack", {"min_p": 0.1, "seed": 1, "presence_penalty": 1}
)
_TAKE_RARE_SAMPLING = ("openai-chat", "openai-completions")


def safe_invalid_requests(route: ModelRoute) -> list[Observation]:
    def send_all() -> list[Observation]:
        twins = map(_paired, zip(*(_attempts(route, stream) for stream in _modes(route)), strict=False))
        hangs: list[Observation] = []

        def send(pair: tuple[Attempt | None, ...]) -> list[Observation]:
            with route.session.until_out_of_time():
                return _send_twins(route, pair, hangs)
            return []

        observations = [observation for pair in in_parallel(send, twins, _width(route)) for observation in pair]
        with route.session.until_out_of_time():
            route.session.confirm_alive(route.model.name)
        route.observations += observations
        return observations

    return route.once("mistakes", send_all)


def all_invalid_requests(route: ModelRoute) -> list[Observation]:
    """The safe invalid requests and, at the disruptive level, those that have crashed real servers."""

    def send_one_by_one() -> list[Observation]:
        observations: list[Observation] = []
        for invalid in route.protocol.invalid_requests(route.model):
            modes = [stream for stream in _modes(route) if _is_disruptive(invalid, stream)]
            if modes and not route.needs_sample:
                pair = _paired(_changed(route, invalid, stream) for stream in modes)
                # Twice, because some servers survive the first and fall over on the second.
                observations += _send_twins(route, pair * (2 // len(pair)), hangs=[])
        route.observations += observations
        return observations

    ordinary = safe_invalid_requests(route)
    is_disruptive = route.session.settings.reaches("disruptive")
    return ordinary + route.once("triggers", send_one_by_one) if is_disruptive else ordinary


def _is_disruptive(invalid: InvalidRequest, stream: bool) -> bool:
    return invalid.disruptive or (invalid.disruptive_if_streamed and stream)


def _width(route: ModelRoute) -> int:
    """One at a time, so that a request that kills the server can be named, unless the network makes that slow."""
    sent = (observation for each in route.probed.routes for observation in each.observations)
    return 1 if any(observation.exchange.elapsed_s < _NEARBY_S for observation in sent) else MAX_IN_FLIGHT


def _modes(route: ModelRoute) -> tuple[bool, ...]:
    """Whether to stream. If even a valid stream fails, an invalid one would show nothing new."""
    return (True, False) if route.working_stream() else (False,)


def _paired(twins: Iterable[Attempt | None]) -> tuple[Attempt | None, ...]:
    key = object()
    return tuple(attempt and replace(attempt, twin_key=key) for attempt in twins)


def _send_twins(route: ModelRoute, twins: tuple[Attempt | None, ...], hangs: list[Observation]) -> list[Observation]:
    """Sends the streamed twin first: if the request disables `max_tokens`, only a stream can be stopped early."""
    observations: list[Observation] = []
    for attempt in filter(None, twins):
        if len(hangs) >= _MOST_HANGS or _may_run_away(route, attempt, observations):
            break
        try:
            observation = route.session.call(route.protocol, route.model.name, attempt)
        except Inconclusive:
            break
        if observation.hung and route.ignores_max_tokens:
            break
        observations.append(observation)
        if attempt.invalid and _is_disruptive(attempt.invalid, attempt.request.stream):
            route.session.confirm_alive(route.model.name)
        if observation.hung:
            hangs.append(observation)
            break
    return observations[::-1]


def _may_run_away(route: ModelRoute, attempt: Attempt, earlier: list[Observation]) -> bool:
    field, body = route.protocol.max_tokens_field, attempt.request.body
    if field is None or not isinstance(body, dict):
        return False
    name = route.model.dialect.max_tokens_name
    max_tokens = get_field(body, sibling_of(field, name) if name else field)
    if type(max_tokens) is int and max_tokens > 0 and not route.ignores_max_tokens:
        return False
    if attempt.request.stream:
        return not route.can_disconnect_early()
    return not any(twin.refused or twin.crashed or twin.hid_an_error for twin in earlier)


def _attempts(route: ModelRoute, stream: bool) -> Iterator[Attempt | None]:
    """The same cases in the same order for both modes, with None where a case has no twin."""
    protocol = route.protocol
    valid = protocol.build(route.model, route.small(_MAX_TOKENS, stream=stream))
    if not protocol.is_grpc:
        for invalid, request in _bad_envelopes(valid, guessed=route.needs_sample):
            has_twin = protocol.stream_path or isinstance(request.body, dict)
            yield _attempt(route, invalid, request) if has_twin or not stream else None
    if protocol.names_model:
        stranger = replace(route.model, name=_NO_SUCH_MODEL)
        yield _attempt(route, UNKNOWN_MODEL, protocol.build(stranger, route.small(_MAX_TOKENS, stream=stream)))
    for invalid in _invalid_fields(route):
        yield None if _is_disruptive(invalid, stream) else _changed(route, invalid, stream)


def _bad_envelopes(valid: Request, guessed: bool) -> Iterator[tuple[InvalidRequest, Request]]:
    if valid.is_form:
        yield from _bad_forms(valid)
        return
    bodies: dict[str, Any] = {"malformed JSON": valid.content()[:-1], "an empty body": b""}
    if isinstance(valid.body, dict | list):
        bodies |= {"a JSON array as the body": []} if isinstance(valid.body, dict) else {"an object as the body": {}}
        for case, body in bodies.items():
            yield InvalidRequest(case, {}, unanswerable=True), replace(valid, body=body)
        if not guessed:
            as_text = replace(valid, headers={**valid.headers, "content-type": "text/plain"})
            yield InvalidRequest("JSON sent as text/plain", {}), as_text
        yield InvalidRequest("GET instead of POST", {}), replace(valid, method="GET", body=None)


def _bad_forms(valid: Request) -> Iterator[tuple[InvalidRequest, Request]]:
    def labelled(content_type: str, body: Any) -> Request:
        return replace(valid, body=body, headers={**valid.headers, "content-type": content_type})

    text_fields = {name: value for name, value in valid.body.items() if isinstance(value, str)}
    requests = {
        "JSON in place of a form": labelled("application/json", text_fields),
        "a form without its boundary": labelled("multipart/form-data", replace(valid, body=text_fields).content()),
        "an empty body": replace(valid, body=b""),
    }
    for case, request in requests.items():
        yield InvalidRequest(case, {}, unanswerable=True), request
    yield InvalidRequest("GET instead of POST", {}), replace(valid, method="GET", body=None)


def _invalid_fields(route: ModelRoute) -> Iterator[InvalidRequest]:
    protocol, spec = route.protocol, route.small(_MAX_TOKENS)
    body = protocol.valid_body(route.model, spec)
    for path in protocol.required:
        if get_field(body, path) is not ABSENT and not ("." in path and route.needs_sample):
            # A server may have a default for a nested field, but not for the input itself.
            yield InvalidRequest(f"`{path}` missing", {path: ABSENT}, unanswerable="." not in path)
            yield InvalidRequest(f"`{path}` null", {path: None}, unanswerable="." not in path)
    if route.needs_sample:
        return
    for path in list(field_paths(body))[:_MOST_MISTYPED]:
        if (value := get_field(body, path)) is ABSENT:
            continue
        wrong, kind = (7, "a number") if isinstance(value, str) else ("many", "a string")
        yield InvalidRequest(f"`{path}` is {kind}", {path: wrong})
        if value == spec.prompt and not protocol.is_grpc:
            yield InvalidRequest("half a surrogate pair in the text", {path: f"{value} \ud83d"})
        if value == spec.prompt and protocol.task is Task.GENERATE:
            yield InvalidRequest("an empty prompt", {path: ""})
    if protocol.name in _TAKE_RARE_SAMPLING:
        yield _RARE_SAMPLING
    yield from (invalid for invalid in protocol.invalid_requests(route.model) if not invalid.disruptive)


def _changed(route: ModelRoute, invalid: InvalidRequest, stream: bool) -> Attempt | None:
    body: Any = route.protocol.valid_body(route.model, route.small(_MAX_TOKENS, stream=stream))
    for path, value in invalid.changes.items():
        if value is ABSENT and get_field(body, path) is ABSENT:
            return None
        body = with_field(body, path, value)
    return _attempt(route, invalid, route.protocol.wrap(route.model, body, stream))


def _attempt(route: ModelRoute, invalid: InvalidRequest, request: Request) -> Attempt | None:
    if not route.session.transport.can_encode(request):
        return None
    case = invalid.case + (", streamed" if request.stream else "")
    return Attempt(case, request, Purpose.INVALID, invalid=invalid, timeout_s=route.deadline_s(8), disconnect_after=4)
