"""Whether one client's failed request takes a model from all the others."""

from collections.abc import Iterator

from infercheck.probe.check import Fault, Phase, check
from infercheck.probe.client.cooldowns import Cooldown
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.results.probe import Severity


def _caused_on(route: ModelRoute) -> list[Cooldown]:
    ended = [each for each in route.session.sender.cooldowns.caused if each.lasted_s is not None]
    return [
        each for each in ended if any(sent.attempt.request == each.cause.attempt.request for sent in route.observations)
    ]


@check(
    "gateway.cooldown",
    "error",
    "One failed request makes the gateway refuse the model to everyone",
    why="Any client that calls the wrong route, even once, takes the model from all the others for a while.",
    fix="Make the gateway refuse the routes that the model's server lacks, or stop it from counting a 4xx as a "
    "failure of that server.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda route: bool(_caused_on(route)),
    fixer="gateway",
    harm="outage",
    hints=[
        Hint(
            "litellm",
            "LiteLLM cools a deployment down when it answers 401, 404 or 408. Under router_settings, set "
            "`disable_cooldowns: true` if each model has one deployment, and otherwise `allowed_fails: 3`.",
        )
    ],
)
def cooldown(route: ModelRoute) -> Iterator[Fault]:
    for each in _caused_on(route):
        observed = f"{each.cause.status}; for {each.lasted_s:.0f} s, other requests then got {each.refusal.summary}"
        # Sparing a server that has really failed is what a cooldown is for.
        severity: Severity | None = "warning" if each.cause.crashed else None
        yield Fault(each.cause, "only this request fails", observed, cause="", severity=severity)
