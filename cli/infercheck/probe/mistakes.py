"""Derives clients' mistakes from a protocol's request shape, and sends each streamed and unstreamed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from infercheck.probe.surface import Surface
from infercheck.probe.traffic import in_parallel
from infercheck.probe.trial import Attempt, Inconclusive, Purpose, Trial
from infercheck.protocols.base import Mistake
from infercheck.protocols.exchange import Request
from infercheck.protocols.fields import ABSENT, field_paths, get_field, with_field

UNKNOWN_MODEL = Mistake("an unknown model", {})

_CAP = 1
_MOST_HANGS = 2
_MOST_MISTYPED = 16
_NO_SUCH_MODEL = "infercheck-no-such-model"
# Well-formed, so a front end passes them on, and it is the engine behind it that may refuse.
_RARE_SAMPLING = Mistake("sampling parameters that some engines lack", {"min_p": 0.1, "seed": 1, "presence_penalty": 1})
_TAKE_RARE_SAMPLING = ("openai-chat", "openai-completions")


def ordinary_mistakes(surface: Surface) -> list[Trial]:
    def send_all() -> list[Trial]:
        twins = zip(*(_attempts(surface, stream) for stream in _modes(surface)), strict=False)
        hangs: list[Trial] = []
        sent = in_parallel(lambda pair: _send_twins(surface, pair, hangs), twins)
        surface.session.confirm_alive(surface.model.name)
        trials = [trial for pair in sent for trial in pair]
        surface.trials += trials
        return trials

    return surface.once("mistakes", send_all)


def all_mistakes(surface: Surface) -> list[Trial]:
    """At the disruptive level, also the triggers that have crashed real servers."""

    def send_one_by_one() -> list[Trial]:
        trials: list[Trial] = []
        for mistake in surface.protocol.mistakes(surface.model):
            if mistake.disruptive and not surface.needs_sample:
                pair = tuple(_changed(surface, mistake, stream) for stream in _modes(surface))
                # Twice, because some servers survive the first and fall over on the second.
                trials += _send_twins(surface, pair * (2 // len(pair)), hangs=[])
                surface.session.confirm_alive(surface.model.name)
        surface.trials += trials
        return trials

    ordinary = ordinary_mistakes(surface)
    is_disruptive = surface.session.settings.reaches("disruptive")
    return ordinary + surface.once("triggers", send_one_by_one) if is_disruptive else ordinary


def _modes(surface: Surface) -> tuple[bool, ...]:
    """Where even a valid stream fails, a mistaken one would show nothing new."""
    return (True, False) if surface.working_stream() else (False,)


def _send_twins(surface: Surface, twins: tuple[Attempt | None, ...], hangs: list[Trial]) -> list[Trial]:
    """The streamed twin goes first: if the mistake disabled the token cap, only a stream can be cut short."""
    trials: list[Trial] = []
    for attempt in filter(None, twins):
        if len(hangs) >= _MOST_HANGS or _may_run_away(surface, attempt, trials):
            break
        try:
            trial = surface.session.call(surface.protocol, surface.model.name, attempt)
        except Inconclusive:
            break
        if trial.hung and surface.ignores_cap:
            break
        trials.append(trial)
        if trial.hung:
            hangs.append(trial)
            break
    return trials[::-1]


def _may_run_away(surface: Surface, attempt: Attempt, earlier: list[Trial]) -> bool:
    field, body = surface.protocol.cap_field, attempt.request.body
    if field is None or not isinstance(body, dict):
        return False
    cap = get_field(body, field)
    if type(cap) is int and cap > 0 and not surface.ignores_cap:
        return False
    if attempt.request.stream:
        return not surface.can_leave_early()
    return not any(twin.refused or twin.crashed or twin.hid_an_error for twin in earlier)


def _attempts(surface: Surface, stream: bool) -> Iterator[Attempt | None]:
    """The same cases in the same order for both modes, with None where a case has no twin."""
    protocol = surface.protocol
    valid = protocol.build(surface.model, surface.small(_CAP, stream=stream))
    if not protocol.is_grpc:
        for mistake, request in _bad_envelopes(valid, guessed=surface.needs_sample):
            has_twin = protocol.stream_path or isinstance(request.body, dict)
            yield _attempt(surface, mistake, request) if has_twin or not stream else None
    if protocol.names_model:
        stranger = replace(surface.model, name=_NO_SUCH_MODEL)
        yield _attempt(surface, UNKNOWN_MODEL, protocol.build(stranger, surface.small(_CAP, stream=stream)))
    for mistake in _field_mistakes(surface):
        yield _changed(surface, mistake, stream)


def _bad_envelopes(valid: Request, guessed: bool) -> Iterator[tuple[Mistake, Request]]:
    bodies = {"malformed JSON": valid.content()[:-1], "an empty body": b"", "a JSON array as the body": []}
    if isinstance(valid.body, dict):
        for case, body in bodies.items():
            yield Mistake(case, {}, unanswerable=True), replace(valid, body=body)
        if not guessed:
            as_text = replace(valid, headers={**valid.headers, "content-type": "text/plain"})
            yield Mistake("JSON sent as text/plain", {}), as_text
        yield Mistake("GET instead of POST", {}), replace(valid, method="GET", body=None)


def _field_mistakes(surface: Surface) -> Iterator[Mistake]:
    protocol, ask = surface.protocol, surface.small(_CAP)
    body = protocol.body(surface.model, ask)
    for path in protocol.required:
        if get_field(body, path) is not ABSENT and not ("." in path and surface.needs_sample):
            # A server may have a default for a nested field, but not for the input itself.
            yield Mistake(f"`{path}` missing", {path: ABSENT}, unanswerable="." not in path)
            yield Mistake(f"`{path}` null", {path: None}, unanswerable="." not in path)
    if surface.needs_sample:
        return
    for path in list(field_paths(body))[:_MOST_MISTYPED]:
        value = get_field(body, path)
        wrong, kind = (7, "a number") if isinstance(value, str) else ("many", "a string")
        yield Mistake(f"`{path}` is {kind}", {path: wrong})
        if value == ask.prompt and not protocol.is_grpc:
            yield Mistake("half a surrogate pair in the text", {path: f"{value} \ud83d"})
    if protocol.name in _TAKE_RARE_SAMPLING:
        yield _RARE_SAMPLING
    yield from (mistake for mistake in protocol.mistakes(surface.model) if not mistake.disruptive)


def _changed(surface: Surface, mistake: Mistake, stream: bool) -> Attempt | None:
    body: Any = surface.protocol.body(surface.model, surface.small(_CAP, stream=stream))
    for path, value in mistake.changes.items():
        if value is ABSENT and get_field(body, path) is ABSENT:
            return None
        body = with_field(body, path, value)
    return _attempt(surface, mistake, surface.protocol.wrap(surface.model, body, stream))


def _attempt(surface: Surface, mistake: Mistake, request: Request) -> Attempt | None:
    if not surface.session.transport.can_encode(request):
        return None
    case = mistake.case + (", streamed" if request.stream else "")
    return Attempt(case, request, Purpose.MISTAKE, mistake=mistake, timeout_s=surface.deadline_s(8), leave_after=4)
