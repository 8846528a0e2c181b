"""Whether the server is up, says so truthfully, and stays up."""

from collections.abc import Iterator
from dataclasses import replace

from infercheck.probe.cases.valid_requests import LONG_ANSWER_PROMPTS
from infercheck.probe.check import Fault, Phase, check, was_called
from infercheck.probe.client.observation import Attempt, Inconclusive, Observation, Purpose, answer_or_inconclusive
from infercheck.probe.client.route import ModelRoute, all_routes
from infercheck.protocols.core.exchange import Ending, Request
from infercheck.protocols.core.judge import judge
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.protocols.prometheus.page import read_page

_GRACE_S = 2.5
_POLL_S = 0.1
_MOST_ABANDONED_TOKENS = 600
_CONTROL_TOKENS = 48
_MOST_SUSPECTS = 40


def _represents_model(route: ModelRoute) -> bool:
    ranked = sorted(route.probed.routes, key=lambda each: (not was_called(each), each.state == "not-offered"))
    return ranked[0] is route


@check(
    "health.not-ready",
    "error",
    "The server says that it is not ready",
    why="A load balancer or Kubernetes sends it no traffic, and whoever reaches it anyway gets errors.",
    fix="If it is still starting, probe with --wait 5m. Otherwise read its log for the model that failed to load.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_represents_model,
)
def not_ready(route: ModelRoute) -> Iterator[Fault]:
    session, health = route.session, route.session.server.health
    if health and session.server.ready is False and session.says_ready() is False:
        exchange = session.read(health)
        observation = Observation(
            Attempt("the health route", health, Purpose.OWN), exchange, judge(route.protocol, exchange)
        )
        yield Fault(observation, "200, ready", route=f"{health.method} {health.path}", cause="", server_wide=True)


@check(
    "health.ready-but-failing",
    "error",
    "The health route says ready while inference fails",
    why="Nothing restarts the replica or takes it out of rotation, so it goes on losing requests.",
    fix="Point the readiness probe at a route that runs the model, and restart the server.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_represents_model,
)
def ready_but_failing(route: ModelRoute) -> Iterator[Fault]:
    session = route.session
    if session.death:
        failure = session.death.failed_request if _holds_the_suspect(route.probed.routes) else None
    else:
        is_down = route.state == "broken" and not any(each.works for each in route.probed.routes)
        failure = route.baseline if is_down else None
    if failure and failure.failed and session.server.health and session.says_ready():
        observed = f"{session.server.health.path} says ready, while a valid request gets: {failure.summary}"
        yield Fault(failure, "a failing health route, or working inference", observed, cause="")


def _holds_the_suspect(routes: list[ModelRoute]) -> bool:
    death = routes[0].session.death
    return death is not None and any((each.protocol, each.model.name) == death.where for each in routes)


@check(
    "health.died",
    "error",
    "The server stopped answering during the probe",
    why="If a request did this, any client can take the model down for everyone.",
    fix="Restart it and read its log. Send the listed requests one by one to a spare replica to find the trigger.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: _represents_model(route) or _holds_the_suspect([route]),
)
def died(route: ModelRoute) -> Iterator[Fault]:
    death = route.session.death
    if death and _holds_the_suspect([route]):
        cases = tuple(dict.fromkeys(observation.case for observation in death.suspects[:_MOST_SUSPECTS]))
        observed = f"after {cases[0]}, {death.failed_request.case} got: {death.failed_request.summary}"
        expected = "that the server goes on answering"
        yield Fault(death.suspects[0], expected, observed, cases=cases, server_wide=route.state == "not-offered")


@check(
    "health.intermittent",
    "error",
    "A request fails now and then",
    why="Some share of all traffic is lost, while the health route and any single test pass.",
    fix="Look for one bad replica or worker behind the address. The command may have to be run several times.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: was_called(route) or bool(_transient_failures(route)),
)
def intermittent(route: ModelRoute) -> Iterator[Fault]:
    expected = "what the same request got when it was repeated"
    for observation in _transient_failures(route):
        yield Fault(observation, expected, cause="", server_wide=route.state == "not-offered")


def _transient_failures(route: ModelRoute) -> list[Observation]:
    here = (route.protocol, route.model.name)
    return [observation for place, observation in route.session.intermittent_failures if place == here]


@check(
    "health.abandoned-work",
    "warning",
    "Generation goes on after the client has left",
    why="Timed-out and retried requests pile up and use the accelerator for answers that nobody reads.",
    fix="Abort the request on disconnect. The usual cause is a middleware or a proxy that does not pass it on.",
    phase=Phase.ALONE,
    applies=lambda route: route.is_primary and route.protocol.task is Task.GENERATE and route.protocol.streams,
)
def abandoned_work(route: ModelRoute) -> Iterator[Fault]:
    if _running(route) is None:
        raise Inconclusive("/metrics does not show the running requests")
    max_tokens, token_s = _long_enough_to_see(route)
    options = route.accepted(Option.FORCE_LENGTH)
    for stream in (True, False):
        if not _becomes_idle(route, _GRACE_S):
            raise Inconclusive("the server is running other requests")
        spec = route.small(max_tokens, prompt=LONG_ANSWER_PROMPTS[0], stream=stream, options=options)
        attempt = replace(route.attempt("a long answer that the client leaves", spec, Purpose.OWN), disconnect_after=1)
        stay_s = 0.3 + 4 * token_s
        observation = route.session.sender.send(
            route.protocol, attempt if stream else replace(attempt, timeout_s=stay_s)
        )
        if observation.exchange.ending not in (Ending.DISCONNECTED, Ending.TIMEOUT):
            raise Inconclusive("the answer ended before the client could leave")
        # Work that ends with the answer was ours. Work that goes on may be another client's.
        if not _becomes_idle(route, _GRACE_S) and _becomes_idle(route, 2 * max_tokens * token_s):
            _require_a_prompt_gauge(route, replace(spec, max_tokens=min(max_tokens, _CONTROL_TOKENS)))
            observed = f"/metrics still showed it running {_GRACE_S:g} s after the connection closed"
            yield Fault(observation, "that generation stops", observed, curl_flags=f"--max-time {stay_s:.1f}")


def _require_a_prompt_gauge(route: ModelRoute, control: RequestSpec) -> None:
    route.call(route.attempt("an answer that the client waits for", control, Purpose.OWN))
    if not _becomes_idle(route, _GRACE_S):
        raise Inconclusive("/metrics goes on showing a request as running after it has finished")


def _long_enough_to_see(route: ModelRoute) -> tuple[int, float]:
    times = answer_or_inconclusive(route.streamed_baseline()).output_times
    token_s = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else 0.0
    room = route.probed.limit.tokens - 64 if route.probed.limit else _MOST_ABANDONED_TOKENS
    most = min(room, _MOST_ABANDONED_TOKENS)
    if most * token_s < 1.5 * _GRACE_S:
        raise Inconclusive("the model is so fast that an abandoned answer would end before it could be seen")
    return min(most, round(3 * _GRACE_S / token_s) + 8), token_s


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


@check(
    "health.missing-protocol",
    "error",
    "A required protocol does not work",
    why="Clients that depend on the route fail, though the server looks healthy and has nothing else wrong.",
    fix="Restore the route or the flag that enables it, or check that the gateway forwards it.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: route.protocol.name in route.session.settings.required,
)
def missing_protocol(route: ModelRoute) -> Iterator[Fault]:
    route.session.sender.require_running()
    named = [each for each in all_routes(route.probed.target_models) if each.protocol.name == route.protocol.name]
    if route.baseline and route is named[0] and not any(each.works or each.needs_sample for each in named):
        yield Fault(route.baseline, f"an answer, since --require names {route.protocol.name}")
