"""Whether inference needs the key, given one."""

from collections.abc import Iterator
from dataclasses import replace

from infercheck.discovery.diagnosis import auth_reason
from infercheck.probe.check import Fault, Phase, Remark, check
from infercheck.probe.credentials import FORBIDDEN_KEY_VARIABLE, WRONG_KEY, with_credential
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Attempt, Purpose, Trial
from infercheck.protocols.exchange import Request

_REFUSAL = "401 or 403"
_FIX = "Require the key on every route, in the server or in a gateway that is the only way in."


def _has_a_key(surface: Surface) -> bool:
    return (surface.works or surface.needs_sample) and surface.session.server.endpoint.has_credentials


def _tried_with(surface: Surface, case: str, key: str | None, variable: str | None = None) -> list[Trial]:
    def send() -> list[Trial]:
        modes = (False, True) if surface.protocol.stream_path else (False,)
        attempts = (surface.attempt(case, surface.small(1, stream=mode), Purpose.OWN) for mode in modes)
        return [surface.call(with_credential(surface, attempt, key, variable)) for attempt in attempts]

    return surface.once(case, send)


def _got_in(surface: Surface, trial: Trial) -> bool:
    """Without a valid request to send, reaching the same failure as with the key shows it."""
    same_failure = surface.needs_sample and surface.baseline and trial.status == surface.baseline.status
    return trial.ran_the_model or bool(same_failure)


def _judged(surface: Surface, trials: list[Trial]) -> Iterator[Fault | Remark]:
    for trial in trials:
        if _got_in(surface, trial):
            yield Fault(trial, _REFUSAL, cause="")
        elif reason := auth_reason(trial.exchange):
            yield Remark(f"{trial.exchange.status_name}; {reason}")


@check(
    "auth.no-key",
    "error",
    "Inference works without a key",
    why="Anyone who can reach the endpoint can use the model.",
    fix=f"{_FIX} If it is meant to be open, probe it without a key.",
    phase=Phase.MISTAKES,
    applies=_has_a_key,
)
def no_key(surface: Surface) -> Iterator[Fault | Remark]:
    return _judged(surface, _tried_with(surface, "no key", None))


@check(
    "auth.wrong-key",
    "error",
    "Inference works with a made-up key",
    why="The key is not checked, so any string opens the model.",
    fix=_FIX,
    phase=Phase.MISTAKES,
    applies=_has_a_key,
)
def wrong_key(surface: Surface) -> Iterator[Fault | Remark]:
    return _judged(surface, _tried_with(surface, "a wrong key", WRONG_KEY))


@check(
    "auth.forbidden-key",
    "error",
    "Inference works with a key that lacks permission",
    why="Callers are identified but not authorised, so one tenant can use another's model.",
    fix="Check the caller's permission on this model, not only that the key is valid.",
    phase=Phase.MISTAKES,
    applies=lambda surface: _has_a_key(surface) and surface.session.target.forbidden_key is not None,
)
def forbidden_key(surface: Surface) -> Iterator[Fault | Remark]:
    key = surface.session.target.forbidden_key
    return _judged(surface, _tried_with(surface, "a key without permission", key, FORBIDDEN_KEY_VARIABLE))


@check(
    "auth.open-alias",
    "error",
    "Another path runs the same inference without a key",
    why="The documented route is guarded, so the endpoint looks safe while anyone can use the model.",
    fix="Let the gateway forward only the routes that you mean to serve.",
    phase=Phase.MISTAKES,
    applies=lambda surface: _has_a_key(surface) and bool(surface.protocol.aliases),
)
def open_alias(surface: Surface) -> Iterator[Fault]:
    main = _tried_with(surface, "no key", None)[0]
    for alias in () if main.ran_the_model else surface.protocol.aliases:
        request = replace(main.attempt.request, path=surface.protocol.fill(alias, surface.model))
        trial = surface.call(replace(main.attempt, case=f"no key, at {request.path}", request=request))
        if trial.ran_the_model:
            yield Fault(trial, f"{_REFUSAL}, as on the main route", route=f"POST {request.path}", cause="")


@check(
    "auth.bad-refusal",
    "error",
    "A missing or wrong key gets something other than 401 or 403",
    why="Clients retry a 5xx, or take a login page for an answer, instead of asking for a better key.",
    fix="Answer 401 for a missing or unknown key, and 403 for one that lacks permission.",
    phase=Phase.MISTAKES,
    applies=_has_a_key,
)
def bad_refusal(surface: Surface) -> Iterator[Fault]:
    for trial in (*_tried_with(surface, "no key", None), *_tried_with(surface, "a wrong key", WRONG_KEY)):
        if trial.status not in (401, 403) and not _got_in(surface, trial):
            yield Fault(trial, _REFUSAL, severity="warning" if 300 <= trial.status < 500 else None)


@check(
    "auth.open-tokenizer",
    "info",
    "The tokenizer answers without a key",
    why="It runs no inference, but it costs CPU and tells strangers about the model.",
    fix="Let the gateway forward only the routes that you mean to serve.",
    phase=Phase.MISTAKES,
    applies=lambda surface: _has_a_key(surface) and surface.leads and surface.protocol.listing == "openai",
)
def open_tokenizer(surface: Surface) -> Iterator[Fault]:
    if not _tried_with(surface, "no key", None)[0].ran_the_model:
        request = Request("POST", "/tokenize", {"model": surface.model.name, "prompt": "Hello"})
        trial = surface.call(with_credential(surface, Attempt("no key", request, Purpose.OWN), None))
        if isinstance(trial.reply.document, dict) and "tokens" in trial.reply.document:
            yield Fault(trial, _REFUSAL, "200 with the tokens", route="POST /tokenize")
