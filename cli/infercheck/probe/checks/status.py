"""How the server answers an invalid request."""

import re
from collections.abc import Iterator

from infercheck.probe.cases.invalid_requests import UNKNOWN_MODEL, all_invalid_requests
from infercheck.probe.check import Fault, Phase, check
from infercheck.probe.client.observation import Inconclusive, Observation, quoted
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.protocols.core.error_bodies import message_of

_REFUSAL = "a 4xx that names the mistake"

_STACK_TRACE = re.compile(
    r"Traceback \(most recent call last\)|File \\?\"[^\"\n]{1,200}\.py\\?\", line \d+"
    r"|\bat [\w.$<>]{1,200} ?\([^()\n]{1,200}\.(?:java|js|ts):\d+|goroutine \d+ \[|panicked at "
    r"|object has no attribute|object is not (?:callable|subscriptable|iterable)"
    r"|missing \d+ required (?:positional|keyword-only) argument"
)


def _takes_mistakes(route: ModelRoute) -> bool:
    return route.works or route.needs_sample


def _mistakes(route: ModelRoute) -> list[Observation]:
    if observations := all_invalid_requests(route):
        return observations
    raise Inconclusive("the server was too busy to answer any invalid request")


def _mistake_name(observation: Observation) -> str:
    return observation.attempt.invalid.case if observation.attempt.invalid else observation.case


@check(
    "status.server-error",
    "error",
    "An invalid request gets a server error",
    why="Clients retry a 5xx and alerts count it, so a bad request looks like an outage, and its sender is not told "
    "what to fix.",
    fix="Validate the request before using it, and map parsing and validation errors to 400 or 422.",
    phase=Phase.INVALID_REQUESTS,
    applies=_takes_mistakes,
    hints=[
        Hint(
            "ollama",
            "Ollama answers 500 for a bad `format` or entry of `options`, and for an empty text to embed. It has "
            "no setting for it: validate those in the client or the gateway.",
        ),
        Hint(
            "llama.cpp",
            "llama-server answers 500 for any exception that it does not classify, and has no setting for it. "
            "Upgrade, or validate JSON bodies in the gateway.",
        ),
        Hint(
            "kserve",
            "Upgrade KServe: 0.21 answers NOT_FOUND for an unknown model. Validate tensors in the model's "
            "preprocess(), since any exception that KServe does not know becomes UNKNOWN or INTERNAL.",
            protocols=("kserve-v2-grpc",),
        ),
        Hint(
            "kserve",
            "Validate the input in the model's preprocess() and raise kserve.errors.InvalidInput, which becomes a "
            "400. Any other exception becomes a 500.",
            fixer="configuration",
        ),
        Hint("triton", "Triton has no setting that changes this. Upgrade, or validate bodies in the gateway."),
    ],
)
def server_error(route: ModelRoute) -> Iterator[Fault]:
    for observation in _mistakes(route):
        if observation.crashed:
            yield Fault(observation, _REFUSAL, cause=_mistake_name(observation))


@check(
    "status.no-answer",
    "error",
    "An invalid request hangs or loses the connection",
    why="The client waits for its timeout or sees a network error, and retries a request that can never succeed.",
    fix="Find the exception or the stuck task in the server's log, and refuse such a request with a 4xx.",
    phase=Phase.INVALID_REQUESTS,
    applies=_takes_mistakes,
)
def no_answer(route: ModelRoute) -> Iterator[Fault]:
    for observation in _mistakes(route):
        if observation.hung or observation.dropped:
            yield Fault(observation, _REFUSAL, cause=_mistake_name(observation))


@check(
    "status.unknown-model",
    "warning",
    "A request for an unknown model is answered",
    why="A typo or a stale name is served by some other model, and nobody notices.",
    fix="Answer 404 for a name that is not served, in the server or in the gateway in front of it.",
    phase=Phase.INVALID_REQUESTS,
    applies=lambda route: route.works and route.protocol.names_model,
    fixer="gateway",
    hints=[
        Hint("llama.cpp", "With one model, llama-server ignores the name. Check it in the gateway.", by_design=True),
        Hint("sglang", "SGLang ignores the name, and has no setting for it. Check it in a gateway.", fixer="makers"),
    ],
)
def unknown_model(route: ModelRoute) -> Iterator[Fault]:
    for observation in _mistakes(route):
        if observation.attempt.invalid is UNKNOWN_MODEL and observation.answered:
            yield Fault(observation, "404", cause="")


@check(
    "status.nonsense-accepted",
    "warning",
    "A request with missing or unusable input is answered",
    why="The client's bug goes unnoticed, and a meaningless reply is taken for an answer.",
    fix="Refuse a request that lacks its input, or whose input does not fit the model, with 400 or 422.",
    phase=Phase.INVALID_REQUESTS,
)
def nonsense_accepted(route: ModelRoute) -> Iterator[Fault]:
    for observation in _mistakes(route):
        if observation.attempt.invalid and observation.attempt.invalid.unanswerable and observation.reply.ok:
            yield Fault(observation, _REFUSAL, cause="")


@check(
    "status.traceback",
    "warning",
    "An error leaks a stack trace or a raw exception",
    why="It shows the server's internals to any caller, and tells the caller nothing about the request.",
    fix="Log the exception on the server, and answer with a message about the request.",
    phase=Phase.REVIEW,
    applies=_takes_mistakes,
)
def traceback(route: ModelRoute) -> Iterator[Fault]:
    for observation in route.observations:
        if observation.refused or observation.crashed or observation.reply.error_form:
            body = observation.exchange.body[:20_000]
            if leak := _STACK_TRACE.search(message_of(body)) or _STACK_TRACE.search(body.decode(errors="replace")):
                shown = leak.string[leak.start() if leak.start() > 60 else 0 :]
                observed = f"{observation.exchange.status_name}, whose body contains {quoted(shown, 120)}"
                yield Fault(observation, "a message about the request", observed, cause="")
