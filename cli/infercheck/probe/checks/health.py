"""Whether the server is up, says so truthfully, and stays up."""

from collections.abc import Iterator
from dataclasses import replace

from prometheus_client.parser import text_string_to_metric_families

from infercheck.probe.check import Fault, Phase, check, was_called
from infercheck.probe.samples import LONG_ANSWER_PROMPTS
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Attempt, Inconclusive, Purpose, Trial, answer_or_inconclusive
from infercheck.protocols.ask import Ask, Option
from infercheck.protocols.base import Task
from infercheck.protocols.exchange import Ending, Request
from infercheck.protocols.judge import judge

_RUNNING_GAUGES = (
    "vllm_num_requests_running",
    "sglang_num_running_reqs",
    "tgi_batch_current_size",
    "llamacpp_requests_processing",
)
_GRACE_S = 2.5
_POLL_S = 0.1
_MOST_ABANDONED_TOKENS = 600
_CONTROL_TOKENS = 48
_MOST_SUSPECTS = 40


def _speaks_for_model(surface: Surface) -> bool:
    ranked = sorted(surface.probed.surfaces, key=lambda each: (not was_called(each), each.state == "not-offered"))
    return ranked[0] is surface


@check(
    "health.not-ready",
    "error",
    "The server says that it is not ready",
    why="A load balancer or Kubernetes sends it no traffic, and whoever reaches it anyway gets errors.",
    fix="If it is still starting, probe with --wait 5m. Otherwise read its log for the model that failed to load.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_speaks_for_model,
)
def not_ready(surface: Surface) -> Iterator[Fault]:
    session, health = surface.session, surface.session.server.health
    if health and session.server.ready is False and session.says_ready() is False:
        exchange = session.read(health)
        trial = Trial(Attempt("the health route", health, Purpose.OWN), exchange, judge(surface.protocol, exchange))
        yield Fault(trial, "200, ready", route=f"{health.method} {health.path}", cause="", of_the_server=True)


@check(
    "health.ready-but-failing",
    "error",
    "The health route says ready while inference fails",
    why="Nothing restarts the replica or takes it out of rotation, so it goes on losing requests.",
    fix="Point the readiness probe at a route that runs the model, and restart the server.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=_speaks_for_model,
)
def ready_but_failing(surface: Surface) -> Iterator[Fault]:
    session = surface.session
    if session.death:
        failure = session.death.witness if _holds_the_suspect(surface.probed.surfaces) else None
    else:
        is_down = surface.state == "broken" and not any(each.works for each in surface.probed.surfaces)
        failure = surface.baseline if is_down else None
    if failure and failure.failed and session.server.health and session.says_ready():
        observed = f"{session.server.health.path} says ready, while a valid request gets: {failure.summary}"
        yield Fault(failure, "a failing health route, or working inference", observed, cause="")


def _holds_the_suspect(surfaces: list[Surface]) -> bool:
    death = surfaces[0].session.death
    return death is not None and any((each.protocol, each.model.name) == death.where for each in surfaces)


@check(
    "health.died",
    "error",
    "The server stopped answering during the probe",
    why="If a request did this, any client can take the model down for everyone.",
    fix="Restart it and read its log. Send the listed requests one by one to a spare replica to find the trigger.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda surface: _speaks_for_model(surface) or _holds_the_suspect([surface]),
)
def died(surface: Surface) -> Iterator[Fault]:
    death = surface.session.death
    if death and _holds_the_suspect([surface]):
        cases = tuple(dict.fromkeys(trial.case for trial in death.suspects[:_MOST_SUSPECTS]))
        observed = f"after {cases[0]}, {death.witness.case} got: {death.witness.summary}"
        expected = "that the server goes on answering"
        yield Fault(death.suspects[0], expected, observed, cases=cases, of_the_server=surface.state == "not-offered")


@check(
    "health.intermittent",
    "error",
    "A request fails now and then",
    why="Some share of all traffic is lost, while the health route and any single test pass.",
    fix="Look for one bad replica or worker behind the address. The command may have to be run several times.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda surface: was_called(surface) or bool(_transient_failures(surface)),
)
def intermittent(surface: Surface) -> Iterator[Fault]:
    expected = "what the same request got when it was repeated"
    for trial in _transient_failures(surface):
        yield Fault(trial, expected, cause="", of_the_server=surface.state == "not-offered")


def _transient_failures(surface: Surface) -> list[Trial]:
    here = (surface.protocol, surface.model.name)
    return [trial for place, trial in surface.session.failed_now_and_then if place == here]


@check(
    "health.abandoned-work",
    "warning",
    "Generation goes on after the client has left",
    why="Timed-out and retried requests pile up and use the accelerator for answers that nobody reads.",
    fix="Abort the request on disconnect. The usual cause is a middleware or a proxy that does not pass it on.",
    phase=Phase.ALONE,
    applies=lambda surface: surface.leads and surface.protocol.task is Task.GENERATE and surface.protocol.streams,
)
def abandoned_work(surface: Surface) -> Iterator[Fault]:
    if _running(surface) is None:
        raise Inconclusive("/metrics does not show the running requests")
    cap, token_s = _long_enough_to_see(surface)
    options = surface.accepted(Option.FORCE_LENGTH)
    for stream in (True, False):
        if not _becomes_idle(surface, _GRACE_S):
            raise Inconclusive("the server is running other requests")
        ask = surface.small(cap, prompt=LONG_ANSWER_PROMPTS[0], stream=stream, options=options)
        attempt = replace(surface.attempt("a long answer that the client leaves", ask, Purpose.OWN), leave_after=1)
        stay_s = 0.3 + 4 * token_s
        trial = surface.session.traffic.send(
            surface.protocol, attempt if stream else replace(attempt, timeout_s=stay_s)
        )
        if trial.exchange.ending not in (Ending.LEFT, Ending.TIMEOUT):
            raise Inconclusive("the answer ended before the client could leave")
        # Work that ends with the answer was ours. Work that goes on may be another client's.
        if not _becomes_idle(surface, _GRACE_S) and _becomes_idle(surface, 2 * cap * token_s):
            _require_a_prompt_gauge(surface, replace(ask, max_tokens=min(cap, _CONTROL_TOKENS)))
            observed = f"/metrics still showed it running {_GRACE_S:g} s after the connection closed"
            yield Fault(trial, "that generation stops", observed, curl_flags=f"--max-time {stay_s:.1f}")


def _require_a_prompt_gauge(surface: Surface, control: Ask) -> None:
    surface.call(surface.attempt("an answer that the client waits for", control, Purpose.OWN))
    if not _becomes_idle(surface, _GRACE_S):
        raise Inconclusive("/metrics goes on showing a request as running after it has finished")


def _long_enough_to_see(surface: Surface) -> tuple[int, float]:
    times = answer_or_inconclusive(surface.streamed_baseline()).output_times
    token_s = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else 0.0
    room = surface.probed.limit.tokens - 64 if surface.probed.limit else _MOST_ABANDONED_TOKENS
    most = min(room, _MOST_ABANDONED_TOKENS)
    if most * token_s < 1.5 * _GRACE_S:
        raise Inconclusive("the model is so fast that an abandoned answer would end before it could be seen")
    return min(most, round(3 * _GRACE_S / token_s) + 8), token_s


def _becomes_idle(surface: Surface, within_s: float) -> bool:
    for _ in range(round(within_s / _POLL_S) + 1):
        if _running(surface) == 0:
            return True
        surface.session.traffic.pause(_POLL_S)
    return False


def _running(surface: Surface) -> float | None:
    if surface.protocol.is_grpc:
        return None
    page = surface.session.read(Request("GET", "/metrics"), with_key=False).body.decode(errors="replace")
    lines = [line for line in page.split("\n") if line.replace(":", "_", 1).startswith(_RUNNING_GAUGES)]
    try:
        values = [sample.value for each in text_string_to_metric_families("\n".join(lines)) for sample in each.samples]
    except (ValueError, IndexError):
        return None
    return sum(values) if values else None


@check(
    "health.missing-protocol",
    "error",
    "A required protocol does not work",
    why="Clients that depend on the route fail, though the server looks healthy and has nothing else wrong.",
    fix="Restore the route or the flag that enables it, or check that the gateway forwards it.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda surface: surface.protocol.name in surface.session.settings.required,
)
def missing_protocol(surface: Surface) -> Iterator[Fault]:
    surface.session.traffic.require_running()
    named = [each for each in surface.session.surfaces() if each.protocol.name == surface.protocol.name]
    if surface.baseline and surface is named[0] and not any(each.works or each.needs_sample for each in named):
        yield Fault(surface.baseline, f"an answer, since --require names {surface.protocol.name}")
