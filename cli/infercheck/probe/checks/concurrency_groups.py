"""Whether valid requests break each other when they overlap in particular ways. It runs only with --explore."""

import random
import time
from collections.abc import Iterator

from infercheck.probe.check import Diagnosis, Fault, Note, Phase, check
from infercheck.probe.client.observation import Observation
from infercheck.probe.client.route import ModelRoute, all_routes
from infercheck.probe.client.sender import Stopped
from infercheck.probe.client.token_costs import OverBudget
from infercheck.probe.generated.groups import GroupExplorer, script_for
from infercheck.probe.generated.search import is_searched, search_of
from infercheck.probe.generated.symptoms import Symptom
from infercheck.probe.hints import PLAIN_ENGINE, Hint

_MOST_FINDINGS = 3
_DIED = Diagnosis(
    "The server dies of valid requests that overlap",
    why="A few users at the wrong moment take the server down for everyone.",
    fix="Restart the server, run the command to send the same group again, and read the server's log. The group could "
    "not be shrunk, so it may hold more than is needed.",
)


def _leads_its_groups(route: ModelRoute) -> bool:
    """An adapter's requests join the groups of its base model, if that is probed."""
    probed = {each.listed.model.name for each in route.probed.target_models}
    return is_searched(route) and route.is_primary and route.probed.listed.base_model not in probed


def _companions(route: ModelRoute) -> list[ModelRoute]:
    routes = (each for each in all_routes(route.probed.target_models) if each is not route and is_searched(each))
    own = (each for each in routes if each.probed is route.probed or each.probed.listed.base_model == route.model.name)
    return [each for each in own if each.protocol.task is route.protocol.task]


@check(
    "concurrency.interference",
    "error",
    "A valid request breaks beside certain others (only with --explore)",
    why="Each request works alone, while real traffic mixes them and gets wrong answers or errors.",
    fix="Run the command, which sends the smallest group that showed it. Then turn off prefix caching, chunked prefill "
    "and speculative decoding, one at a time, and report the group to the server's makers.",
    phase=Phase.BURST,
    level="disruptive",
    applies=lambda route: bool(route.session.settings.explore_s) and _leads_its_groups(route),
    harm="wrong-answer",
    hints=tuple(
        Hint(server, f"Run the command, which sends the smallest group that showed it. Then try {flags}.")
        for server, flags in PLAIN_ENGINE.items()
    ),
)
def interference(route: ModelRoute) -> Iterator[Fault | Note]:
    settings = route.session.settings
    leaders = sum(map(_leads_its_groups, all_routes(route.probed.target_models)))
    deadline = time.monotonic() + (settings.explore_s or 0) / 2 / leaders
    explorer = GroupExplorer([search_of(each) for each in (route, *_companions(route))], random.Random(settings.seed))
    reported: list[Symptom] = []
    groups = 0
    try:
        while time.monotonic() < deadline and len(reported) < _MOST_FINDINGS:
            groups += 1
            broken = next((each for each in explorer.run(explorer.draw()) if each.symptom not in reported), None)
            if broken and (smallest := explorer.confirmed(broken)):
                reported.append(symptom := smallest.symptom)
                yield Fault(
                    smallest.observation,
                    "what the same request gets alone",
                    explorer.describe(smallest),
                    symptom.key,
                    cases=(f"{len(smallest.group)} requests at once, found with --seed {settings.seed}",),
                    answer=symptom.answer,
                    good_answer=symptom.good_answer,
                    needs=explorer.needs(smallest),
                    command=script_for(smallest.group, smallest.sent, smallest.victim),
                )
    except OverBudget:
        yield Note("it ended early, to stay within --prompt-budget")
    except Stopped:
        group, sent = explorer.last
        if route.session.death and route.session.death.suspects[0] in sent:
            yield _death(route, sent, script_for(group, sent, None))
        elif not route.session.is_out_of_time:
            raise
    yield Note(f"{groups} groups from --seed {settings.seed}")


def _death(route: ModelRoute, sent: list[Observation], command: str) -> Fault:
    case = f"{len(sent)} requests at once, found with --seed {route.session.settings.seed}"
    first = next((each for each in sent if each.failed), sent[0])
    observed = "after this group, the server no longer answered a request that it had answered before"
    return Fault(first, "a server that goes on serving", observed, "", cases=(case,), diagnosis=_DIED, command=command)
