"""What the server does when a client disconnects before the answer is whole."""

from collections.abc import Iterator
from dataclasses import replace

from infercheck.probe.cases.sized_prompts import new_opening
from infercheck.probe.cases.valid_requests import LONG_ANSWER_PROMPTS
from infercheck.probe.check import Fault, Phase, check
from infercheck.probe.client.observation import Attempt, Inconclusive, Observation, Purpose, answer_or_inconclusive
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.protocols.core.exchange import Ending, Request
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option, Question, RequestSpec
from infercheck.protocols.prometheus.page import read_page

_GRACE_S = 2.5
_SHORTEST_GRACE_S = 0.2
_POLL_S = 0.1
_MOST_ABANDONED_TOKENS = 600
_CONTROL_TOKENS = 48
_QUESTIONS = 32


def _can_be_abandoned(route: ModelRoute) -> bool:
    generates = route.is_primary and route.protocol.task is Task.GENERATE and route.protocol.streams
    return generates or (route.works and route.protocol.task is Task.DECIDE)


@check(
    "health.abandoned-work",
    "warning",
    "Work goes on after the client has disconnected",
    why="Requests that timed out or were retried pile up, and use the accelerator for answers that nobody reads.",
    fix="Abort the request when its client disconnects. The usual cause is a middleware or a proxy that does not pass "
    "the disconnect on.",
    phase=Phase.ALONE,
    applies=_can_be_abandoned,
    harm="outage",
    hints=[
        Hint(
            "vllm",
            "Remove any --middleware built on BaseHTTPMiddleware, which hides disconnects.",
            fixer="configuration",
        )
    ],
)
def abandoned_work(route: ModelRoute) -> Iterator[Fault]:
    if route.protocol.task is Task.GENERATE:
        _survives_a_disconnect(route)
    if _running(route) is None:
        raise Inconclusive("/metrics does not show the running requests")
    yield from _abandoned_answer(route) if route.protocol.task is Task.GENERATE else _abandoned_decision(route)


def _survives_a_disconnect(route: ModelRoute) -> None:
    """One disconnect has frozen real engines. If this one does, `health.died` names it, with or without metrics."""
    if route.working_stream():
        spec = _long_answer(route, _CONTROL_TOKENS, stream=True)
        attempt = route.attempt("a request whose client disconnects at the first token", spec, Purpose.OWN)
        if route.call(replace(attempt, disconnect_after=1)).exchange.ending is Ending.DISCONNECTED:
            # The server notices only when it next writes.
            route.session.sender.pause(_POLL_S + 3 * _seconds_per_token(route))
            route.session.confirm_alive(route.model.name)


def _abandoned_answer(route: ModelRoute) -> Iterator[Fault]:
    token_s = _seconds_per_token(route)
    room = route.probed.limit.tokens - 64 if route.probed.limit else _MOST_ABANDONED_TOKENS
    most = min(room, _MOST_ABANDONED_TOKENS)
    if most * token_s < 1.5 * _GRACE_S:
        raise Inconclusive("the model is so fast that an abandoned answer would end before it could be seen")
    max_tokens, stay_s = min(most, round(3 * _GRACE_S / token_s) + 8), 0.3 + 4 * token_s
    # The answer to the first disconnect may still be running.
    _becomes_idle(route, 2 * _CONTROL_TOKENS * token_s)
    for stream in (True, False):
        spec = _long_answer(route, max_tokens, stream)
        attempt = replace(
            route.attempt("a long answer whose client disconnects", spec, Purpose.OWN), disconnect_after=1
        )
        observation = _abandon(route, attempt if stream else replace(attempt, timeout_s=stay_s))
        if _goes_on(route, _GRACE_S, 2 * max_tokens * token_s):
            control = replace(spec, max_tokens=min(max_tokens, _CONTROL_TOKENS))
            route.call(route.attempt("an answer that the client waits for", control))
            _require_a_current_gauge(route, _GRACE_S)
            yield _fault(observation, _GRACE_S, stay_s)


def _abandoned_decision(route: ModelRoute) -> Iterator[Fault]:
    """A decision has no `max_tokens` to make it last, so it gets many questions, and is timed first."""
    whole = route.call(_many_questions(route, f"{_QUESTIONS} questions"))
    answer_or_inconclusive(whole)
    whole_s = whole.exchange.elapsed_s
    grace_s, stay_s = min(_GRACE_S, whole_s / 2), whole_s / 5
    if grace_s < _SHORTEST_GRACE_S:
        raise Inconclusive("the model is so fast that an abandoned decision would end before it could be seen")
    _require_a_current_gauge(route, grace_s / 2)
    attempt = _many_questions(route, f"{_QUESTIONS} questions whose client disconnects")
    observation = _abandon(route, replace(attempt, timeout_s=stay_s))
    if _goes_on(route, grace_s, 2 * whole_s):
        yield _fault(observation, grace_s, stay_s)


def _long_answer(route: ModelRoute, max_tokens: int, stream: bool) -> RequestSpec:
    options = route.accepted(Option.FORCE_LENGTH)
    # A response cache must not answer it.
    prompt = f"{new_opening()}. {LONG_ANSWER_PROMPTS[0]}"
    return route.small(max_tokens, prompt=prompt, stream=stream, options=options)


def _many_questions(route: ModelRoute, case: str) -> Attempt:
    questions = tuple(
        Question(f"q{n}", "predicate", f"Was the train over {n} minutes late?") for n in range(_QUESTIONS)
    )
    spec = route.small(prompt=f"{new_opening()}. {route.small().prompt}", questions=questions)
    return route.attempt(case, spec, Purpose.OWN)


def _abandon(route: ModelRoute, attempt: Attempt) -> Observation:
    if not _becomes_idle(route, _GRACE_S):
        raise Inconclusive("the server is running other requests")
    observation = route.session.sender.send(route.protocol, attempt)
    route.session.suspect(route.protocol, route.model.name, [observation])
    if observation.exchange.ending not in (Ending.DISCONNECTED, Ending.TIMEOUT):
        raise Inconclusive("the request ended before the client could disconnect")
    return observation


def _goes_on(route: ModelRoute, grace_s: float, longest_s: float) -> bool:
    """Work that ends when the answer would have ended was ours. Work that goes on longer may be another client's."""
    # llama.cpp looks for a disconnect only after a second without events, and a read of /metrics is an event.
    route.session.sender.pause(grace_s)
    if _running(route) == 0:
        return False
    if not _becomes_idle(route, longest_s):
        route.session.confirm_alive(route.model.name)
        raise Inconclusive("/metrics went on showing running requests, which may be those of other clients")
    return True


def _fault(observation: Observation, grace_s: float, stay_s: float) -> Fault:
    observed = f"/metrics still showed it running {grace_s:.1f} s after the connection closed"
    return Fault(observation, "that the work stops", observed, curl_flags=f"--max-time {stay_s:.2f}")


def _require_a_current_gauge(route: ModelRoute, within_s: float) -> None:
    if not _becomes_idle(route, within_s):
        raise Inconclusive("/metrics goes on showing a request as running after it has finished")


def _seconds_per_token(route: ModelRoute) -> float:
    times = answer_or_inconclusive(route.streamed_baseline()).output_times
    return (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else 0.0


def _becomes_idle(route: ModelRoute, within_s: float) -> bool:
    for _ in range(round(within_s / _POLL_S) + 1):
        if _running(route) == 0:
            return True
        route.session.sender.pause(_POLL_S)
    return False


def _running(route: ModelRoute) -> float | None:
    if route.protocol.is_grpc:
        return None
    try:
        series = read_page("", route.session.read(Request("GET", "/metrics"), with_key=False).body).get("running")
    except ValueError:
        return None
    return sum(series.values()) if series else None
