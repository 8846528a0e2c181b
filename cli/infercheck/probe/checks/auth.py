"""Whether inference needs the key, given one."""

from collections.abc import Iterator
from dataclasses import replace

from infercheck.discovery.diagnosis import auth_reason
from infercheck.probe.cases.credentials import FORBIDDEN_KEY_VARIABLE, WRONG_KEY, with_credential
from infercheck.probe.check import Fault, Note, Phase, check
from infercheck.probe.client.observation import Attempt, Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.protocols.core.exchange import Request

_REFUSAL = "401 or 403"
_FIX = "Require the key on every route, in the server or in a gateway that is the only way in."


def _has_a_key(route: ModelRoute) -> bool:
    return (route.works or route.needs_sample) and route.session.server.endpoint.has_credentials


def _tried_with(route: ModelRoute, case: str, key: str | None, variable: str | None = None) -> list[Observation]:
    def send() -> list[Observation]:
        modes = (False, True) if route.protocol.stream_path else (False,)
        attempts = (route.attempt(case, route.small(1, stream=mode), Purpose.OWN) for mode in modes)
        return [route.call(with_credential(route, attempt, key, variable)) for attempt in attempts]

    return route.once(case, send)


def _got_in(route: ModelRoute, observation: Observation) -> bool:
    """Whether the request passed authentication. Without a valid request, the same error as with a key shows it."""
    same_failure = route.needs_sample and route.baseline and observation.status == route.baseline.status
    return observation.ran_the_model or bool(same_failure)


def _judged(route: ModelRoute, observations: list[Observation]) -> Iterator[Fault | Note]:
    for observation in observations:
        if _got_in(route, observation):
            yield Fault(observation, _REFUSAL, cause="")
        elif reason := auth_reason(observation.exchange):
            yield Note(f"{observation.exchange.status_name}; {reason}")


@check(
    "auth.no-key",
    "error",
    "Inference works without a key",
    why="Anyone who can reach the endpoint can use the model.",
    fix=f"{_FIX} If it is meant to be open, probe it without a key.",
    phase=Phase.INVALID_REQUESTS,
    applies=_has_a_key,
    fixer="configuration",
    harm="outage",
    hints=[
        Hint("llama.cpp", "Start llama-server with --api-key or --api-key-file."),
        Hint(
            "vllm",
            "Start vLLM with --api-key. It guards only /v1, /v2, /inference and /cohere; block the rest at a gateway.",
        ),
    ],
)
def no_key(route: ModelRoute) -> Iterator[Fault | Note]:
    return _judged(route, _tried_with(route, "no key", None))


@check(
    "auth.wrong-key",
    "error",
    "Inference works with a made-up key",
    why="The key is not checked, so any string opens the model.",
    fix=_FIX,
    phase=Phase.INVALID_REQUESTS,
    applies=_has_a_key,
    fixer="configuration",
    harm="outage",
)
def wrong_key(route: ModelRoute) -> Iterator[Fault | Note]:
    return _judged(route, _tried_with(route, "a wrong key", WRONG_KEY))


@check(
    "auth.forbidden-key",
    "error",
    "Inference works with a key that lacks permission",
    why="The key is checked but its permissions are not, so one tenant can use another's model.",
    fix="Check the caller's permission on this model, not only that the key is valid.",
    phase=Phase.INVALID_REQUESTS,
    applies=lambda route: _has_a_key(route) and route.session.target.forbidden_key is not None,
    fixer="gateway",
    harm="outage",
)
def forbidden_key(route: ModelRoute) -> Iterator[Fault | Note]:
    key = route.session.target.forbidden_key
    return _judged(route, _tried_with(route, "a key without permission", key, FORBIDDEN_KEY_VARIABLE))


@check(
    "auth.open-alias",
    "error",
    "Another path runs the same inference without a key",
    why="The documented route is guarded, so the endpoint looks safe while anyone can use the model.",
    fix="Let the gateway forward only the routes that you mean to serve.",
    phase=Phase.INVALID_REQUESTS,
    applies=lambda route: _has_a_key(route) and bool(route.protocol.aliases),
    fixer="gateway",
    harm="outage",
    hints=[
        Hint(
            "vllm",
            "vLLM checks its key on /v1, but not on /invocations, /score or /rerank. Put a gateway in front that "
            "forwards only /v1, or waive the check if nothing else can reach the port.",
            by_design=True,
        )
    ],
)
def open_alias(route: ModelRoute) -> Iterator[Fault]:
    main = _tried_with(route, "no key", None)[0]
    for alias in () if main.ran_the_model else route.protocol.aliases:
        request = replace(main.attempt.request, path=route.protocol.fill(alias, route.model))
        observation = route.call(replace(main.attempt, case=f"no key, at {request.path}", request=request))
        if observation.ran_the_model:
            yield Fault(observation, f"{_REFUSAL}, as on the main route", route=f"POST {request.path}", cause="")


@check(
    "auth.bad-refusal",
    "error",
    "A missing or wrong key gets something other than 401 or 403",
    why="Clients retry a 5xx, or take a login page for an answer, instead of reporting a bad key.",
    fix="Answer 401 for a missing or unknown key, and 403 for one that lacks permission.",
    phase=Phase.INVALID_REQUESTS,
    applies=_has_a_key,
    fixer="gateway",
    harm="outage",
)
def bad_refusal(route: ModelRoute) -> Iterator[Fault]:
    for observation in (*_tried_with(route, "no key", None), *_tried_with(route, "a wrong key", WRONG_KEY)):
        if observation.status not in (401, 403) and not _got_in(route, observation):
            yield Fault(observation, _REFUSAL, severity="warning" if 300 <= observation.status < 500 else None)


@check(
    "auth.open-tokenizer",
    "info",
    "The tokenizer answers without a key",
    why="It runs no inference, but it costs CPU and tells strangers about the model.",
    fix="Let the gateway forward only the routes that you mean to serve.",
    phase=Phase.INVALID_REQUESTS,
    applies=lambda route: _has_a_key(route) and route.is_primary and route.protocol.listing == "openai",
    fixer="gateway",
    harm="outage",
    hints=[Hint("vllm", "vLLM's --api-key does not cover /tokenize; block it at a gateway.", by_design=True)],
)
def open_tokenizer(route: ModelRoute) -> Iterator[Fault]:
    if not _tried_with(route, "no key", None)[0].ran_the_model:
        request = Request("POST", "/tokenize", {"model": route.model.name, "prompt": "Hello"})
        observation = route.call(with_credential(route, Attempt("no key", request, Purpose.OWN), None))
        if isinstance(observation.reply.document, dict) and "tokens" in observation.reply.document:
            yield Fault(observation, _REFUSAL, "200 with the tokens", route="POST /tokenize")
