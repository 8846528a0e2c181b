"""Whether the server is up, says so truthfully, and stays up."""

from collections.abc import Iterator

from infercheck.discovery.diagnosis import answer_of
from infercheck.discovery.health import says_ready
from infercheck.probe.check import Fault, Phase, check, was_called
from infercheck.probe.client.observation import Attempt, Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute, all_routes
from infercheck.probe.hints import Hint
from infercheck.protocols.core.exchange import Ending
from infercheck.protocols.core.judge import judge

_MOST_SUSPECTS = 40


def _represents_model(route: ModelRoute) -> bool:
    ranked = sorted(route.probed.routes, key=lambda each: (not was_called(each), each.state == "not-offered"))
    return ranked[0] is route


@check(
    "health.not-ready",
    "error",
    "The server says that it is not ready",
    why="A load balancer or Kubernetes sends it no traffic, and clients that reach it anyway get errors.",
    fix="If it is still starting, probe with --wait 5m. Otherwise read its log for the model that failed to load.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_represents_model,
    fixer="configuration",
    harm="outage",
)
def not_ready(route: ModelRoute) -> Iterator[Fault]:
    session, health = route.session, route.session.server.health
    if health and session.server.ready is False and says_ready(exchange := session.read(health)) is False:
        attempt = Attempt("the health route", health, Purpose.OWN)
        observation = Observation(attempt, exchange, judge(route.protocol, exchange))
        label = f"{health.method} {health.path}"
        yield Fault(observation, "200, ready", answer_of(exchange), route=label, cause="", server_wide=True)


@check(
    "health.ready-but-failing",
    "error",
    "The health route says ready while inference fails",
    why="Nothing restarts the replica or takes it out of rotation, so it goes on losing requests.",
    fix="Point the readiness probe at a route that runs the model, and restart the server.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_represents_model,
    fixer="configuration",
    harm="outage",
    hints=[
        Hint(
            "vllm",
            "Restart vLLM. Its /health runs no inference, so point the probe at /health_generate (0.35), which does.",
        ),
        Hint(
            "sglang",
            "Restart SGLang and read its log. Its /health generates a token unless "
            "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION is off, so check that variable, and that /health reaches "
            "the same worker as inference does.",
        ),
    ],
)
def ready_but_failing(route: ModelRoute) -> Iterator[Fault]:
    session = route.session
    if session.death:
        failure = session.death.failed_request if _holds_the_suspect(route.probed.routes) else None
    else:
        is_down = route.state == "broken" and not any(each.works for each in route.probed.routes)
        failure = route.baseline if is_down else None
    if failure and failure.unserved and not failure.overloaded and session.server.health and session.says_ready():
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
    fix="Restart it and read its log. To confirm the cause, send the listed requests one by one to a spare replica.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: _represents_model(route) or _holds_the_suspect([route]),
    harm="outage",
)
def died(route: ModelRoute) -> Iterator[Fault]:
    death = route.session.death
    if death and _holds_the_suspect([route]):
        first, failed = death.suspects[0], death.failed_request
        suspects = [first] if death.cause_is_known else death.suspects[:_MOST_SUSPECTS]
        observed = f"after {first.case}, {failed.case} got: {failed.summary}"
        if not death.cause_is_known:
            observed = (
                "it is not known which request caused this, if any; the listed requests are the candidates, and the "
                f"command repeats the likeliest. After them, {failed.case} got: {failed.summary}"
            )
        # The command has to disconnect as early as the probe did.
        disconnected = first.exchange.ending is Ending.DISCONNECTED
        yield Fault(
            first,
            "that the server goes on answering",
            observed,
            cause="",
            cases=tuple(dict.fromkeys(observation.case for observation in suspects)),
            curl_flags=f"--max-time {first.exchange.elapsed_s + 0.01:.2f}" if disconnected else "",
            server_wide=route.state == "not-offered",
        )


@check(
    "health.intermittent",
    "error",
    "The same request sometimes works and sometimes fails",
    why="A share of all traffic is lost, while the health route and most single tests pass.",
    fix="Look for a bad replica or worker behind this address, and give the load balancer a health check that takes it "
    "out. Run the command twenty times or more to see it fail.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: was_called(route) or bool(_failures_to_report(route)),
    fixer="gateway",
    harm="outage",
)
def intermittent(route: ModelRoute) -> Iterator[Fault]:
    if failures := _failures_to_report(route):
        times = "once" if len(failures) == 1 else f"{len(failures)} times"
        observed = f"{failures[0].summary}; {times}, a request failed and then did not when it was repeated"
        yield Fault(
            failures[0],
            "the same outcome every time",
            observed,
            cause="",
            cases=(failures[0].case,),
            server_wide=route.state == "not-offered",
        )
    elif route.is_primary and (slow := route.session.intermittent[route.model.name].lone_timeout):
        raise Inconclusive(f"{slow.case} timed out once, and was answered when it was repeated")


def _failures_to_report(route: ModelRoute) -> list[Observation]:
    """All the model's failures, on one route only. That is the known-good request's, if it failed too."""
    session, name = route.session, route.model.name
    usual = session.known_good[name].place if name in session.known_good else None
    failures = sorted(session.intermittent[name].failures, key=lambda each: each[0] != usual)
    return [observation for _, observation in failures] if failures and failures[0][0][0] is route.protocol else []


@check(
    "health.missing-protocol",
    "error",
    "A required protocol does not work",
    why="Clients that depend on the route fail, although the server looks healthy.",
    fix="Restore the route or the flag that enables it, or check that the gateway forwards it.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: route.protocol.name in route.session.settings.required,
    fixer="configuration",
    harm="outage",
)
def missing_protocol(route: ModelRoute) -> Iterator[Fault]:
    route.session.sender.require_running()
    named = [each for each in all_routes(route.probed.target_models) if each.protocol.name == route.protocol.name]
    if route.baseline and route is named[0] and not any(each.works or each.needs_sample for each in named):
        yield Fault(route.baseline, f"an answer, since --require names {route.protocol.name}")
