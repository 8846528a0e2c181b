"""Tries one client on one route, from its first request to the accounting of its last."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from infercheck.probe.cases.accounting import lost_tools, send_padded
from infercheck.probe.cases.conversations import ONE_TOOL
from infercheck.probe.client.evidence import collecting_evidence
from infercheck.probe.client.observation import Inconclusive, Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.profiles.cross_origin import call_from_a_page
from infercheck.probe.profiles.faults import UNSERVED, Broken, ClientFault, Trouble
from infercheck.probe.profiles.losses import CALL, lost_image, lost_parts
from infercheck.probe.profiles.profile import Profile, chosen_profiles
from infercheck.probe.profiles.real_size import estimated_fault, is_large, run_at_real_size
from infercheck.probe.profiles.requests import TASKS, Wording
from infercheck.probe.profiles.stand_in import StandIn
from infercheck.probe.profiles.tool_loop import ToolLoop, objection_fault
from infercheck.threads import all_in_parallel


@dataclass
class Trial:
    client: StandIn
    unchecked: str | None = None
    """Why it is not known that the client works."""
    short_request: Observation | None = None
    """Set while the request's real size is still to be judged."""

    @property
    def faults(self) -> list[ClientFault]:
        return self.client.faults

    @property
    def is_broken(self) -> bool:
        return any(fault.hurt == "breaks" for fault in self.faults)

    def judge_size(self) -> None:
        """Waits for the context checks, which may find a limit that the server does not publish."""
        if short := self.short_request:
            self.short_request = None
            with self.step():
                self.faults.extend(filter(None, [estimated_fault(self.client, short)]))

    @contextmanager
    def step(self) -> Iterator[None]:
        try:
            yield
        except Broken as broken:
            self.faults.append(broken.fault)
        except Inconclusive as reason:
            self.unchecked = self.unchecked or str(reason)


def clients_on(route: ModelRoute) -> list[Profile]:
    """Where unstreamed requests fail, a client that always streams may still work."""
    on_it = [each for each in chosen_profiles(route.session.settings.clients) if route.protocol.name in each.protocols]
    if route.works:
        return on_it
    is_worth_trying = route.state == "broken" and route.baseline is not None and route.baseline.crashed
    return [each for each in on_it if is_worth_trying and each.protocols[route.protocol.name].unstreamed is None]


def trials_on(route: ModelRoute) -> list[Trial]:
    def try_once(profile: Profile) -> Trial:
        return route.once(("client", profile.name), lambda: _tried(StandIn(route, profile)))

    clients = clients_on(route)
    return all_in_parallel(try_once, clients, len(clients) or 1)


def finished_trial(route: ModelRoute, client: str) -> Trial | None:
    return route.known(("client", client))  # type: ignore[no-any-return]


def _tried(client: StandIn) -> Trial:
    trial = Trial(client)
    # A trial confirms its own faults, so it is not run again when another check doubts a reply that they share.
    with collecting_evidence(), trial.step():
        if client.profile.origin:
            call_from_a_page(client)
        if client.usage.tool:
            _require_tools(client)
            _try_with_tools(trial)
    return trial


def _require_tools(client: StandIn) -> None:
    route = client.route
    if not route.works:
        return
    if (offer := send_padded(route, ONE_TOOL)).failed:
        raise Broken(client.failure(offer))
    if offer.refused:
        reason, observed = "the server refuses tools, so only plain chat can work", offer.summary
    elif lost := lost_tools(route):
        offer, reason, observed = lost.observation, "tools never reach the model", lost.observed
    else:
        return
    raise Broken(
        client.fault(
            Trouble.NO_TOOLS,
            offer,
            "tools that the model can call",
            reason,
            observed=observed,
            cause="",
            is_same_as=lambda check, _: not offer.refused and check in ("template.no-tools", "template.lost-tool-data"),
        )
    )


def _try_with_tools(trial: Trial) -> None:
    client, usage = trial.client, trial.client.usage
    loops = [
        ToolLoop(client, streamed, Wording(usage)) for streamed in (True, False)[: 1 + (usage.unstreamed is not None)]
    ]
    all_in_parallel(lambda loop: _run(trial, loop), loops, len(loops))
    trial.faults.sort(key=lambda fault: not fault.observation.streamed)
    loop = loops[0]
    if not all(each.saw_a_call for each in loops):
        trial.unchecked = trial.unchecked or "the model called no tool, so its tool loop was not seen"
    trial.short_request = (loop.first or client.route.baseline) if is_large(client) else None
    if any(fault.trouble in UNSERVED and fault.hurt == "breaks" for fault in trial.faults):
        _blame_damage(trial, loop)
        return
    takes_later_turns = _try_other_requests(trial, loop)
    with trial.step():
        trial.faults.extend(lost_parts(client, loop, takes_later_turns))
        trial.faults.extend(lost_image(client))
    _blame_damage(trial, loop)
    if client.route.session.settings.clients and loop.first and trial.short_request and not trial.is_broken:
        with trial.step():
            if run_at_real_size(client, loop.first):
                trial.short_request = None
        if trial.is_broken:
            trial.short_request = None


def _run(trial: Trial, loop: ToolLoop) -> None:
    with trial.step():
        try:
            loop.run()
        except Broken as broken:
            fault = loop.ended_by = broken.fault
            if not (loop.streamed and fault.rule in trial.client.usage.retries_unstreamed):
                raise
            reason = f"{fault.reason}, so it repeats each request unstreamed"
            trial.faults.append(replace(fault, hurt="degraded", reason=reason))
            loop.streamed, loop.turns, loop.wording = False, [], replace(loop.wording, task=TASKS[0])
            loop.run()


def _try_other_requests(trial: Trial, loop: ToolLoop) -> bool:
    """Returns whether the turns of a longer session are taken."""
    client, usage = trial.client, trial.client.usage
    if usage.aside:
        try:
            client.send_briefly("a request without tools", client.body(loop.wording, True, template=usage.aside))
        except Broken as broken:
            trial.faults.append(replace(broken.fault, hurt="degraded", reason=f"a side request gets {broken}"))
    if usage.later:
        turns = [*loop.turns, *loop.wording.filled(usage.later)]
        try:
            client.send_briefly("a request later in a session", client.body(loop.wording, True, turns))
        except Broken as broken:
            trial.faults.append(broken.fault)
            return False
    return True


def _blame_damage(trial: Trial, loop: ToolLoop) -> None:
    """A turn that the client has put together wrongly explains why the server then refuses or drops it."""
    if not (loop.call.damage and loop.first):
        return
    fault = objection_fault(trial.client, loop.first, loop.call.damage)
    effects = [each for each in trial.faults if each.reason.startswith(CALL)]
    effects += [loop.ended_by] if loop.ended_by and loop.ended_by.trouble in UNSERVED else []
    trial.faults[:] = [each for each in trial.faults if not any(each is effect for effect in effects)]
    if effects:
        ending = "drops" if effects[0].trouble is Trouble.LOST else "refuses"
        trial.faults.insert(0, replace(fault, observed=f"{fault.observed}, and the server {ending} that turn"))
    else:
        trial.faults.append(replace(fault, hurt="degraded", severity="warning"))
