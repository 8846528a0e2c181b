"""Says which clients each finding hurts, sets its severity by who is hurt, and sums that up in a row for each client.

| The fault                                         | By default | With --client                 |
|---------------------------------------------------|------------|-------------------------------|
| One of `_ALWAYS_COUNTED`                          | as it is   | as it is, on a client's route |
| Ordinary use of a library meets it                | error      | error if that client meets it |
| Only a product's own features meet it             | warning    | error for that client         |
| No known client meets it                          | warning    | not counted, so `info`        |

A check's own severity is its estimate by this rule. It is corrected here by what the clients were seen to meet.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from infercheck.probe.check import Check, Fault, Phase
from infercheck.probe.client.observation import Purpose, options_of
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.findings import Found, found_by
from infercheck.probe.profiles.faults import ClientFault, Trouble
from infercheck.probe.profiles.profile import Hurt, Profile, chosen_profiles, profiles
from infercheck.probe.profiles.trial import finished_trial
from infercheck.protocols.core.request_spec import Option
from infercheck.results.probe import ClientRow, ClientVerdict, Finding, Severity
from infercheck.results.sentences import mid_sentence

_ALWAYS_COUNTED = (
    *("health", "status.server-error", "status.no-answer", "mismatch", "hidden", "context", "auth"),
    *("gateway.cooldown", "expect", "drift", "input"),
)
"""The faults that any caller can meet by a mistake, and what the user has asked to have checked."""
_OF_THE_MODEL = ("output.no-text", "output.degenerate", "output.past-turn", "output.wrong-answer")
_HURT_EVERYONE: dict[str, Hurt] = {
    **dict.fromkeys((*_OF_THE_MODEL, "stream.garbled"), "breaks"),
    **dict.fromkeys(
        (
            *("health.died", "health.intermittent", "concurrency.mix-up", "concurrency.overlap-failure", "output"),
            *(
                "stream.split-character",
                "gateway.buffering",
                "gateway.stream-cut",
                "gateway.cooldown",
                "concurrency.interference",
                "response.finish-reason",
            ),
            *("usage.wrong-count", "usage.inconsistent", "parameter.max-tokens"),
        ),
        "degraded",
    ),
}
_FEATURES = {
    "parameter.json-schema": "json_schema",
    "output.json": "json_schema",
    "parameter.json-object": "json_object",
    "parameter.stop": "stop",
    "parameter.choices": "choices",
    "usage.choices": "choices",
    "parameter.logprobs": "logprobs",
    "parameter.tool-choice": "tool_choice",
    "tools.choice-ignored": "tool_choice",
    "parameter.max-completion-tokens": "max_completion_tokens",
    "relation.previous-response": "previous_response",
    "relation.token-count": "token_count",
    "context.silent-truncation": "long_prompt",
    "context.lower-than-advertised": "long_prompt",
    "gateway.body-limit": "long_prompt",
    "output.long-prompt": "long_prompt",
}
"""The checks of one feature, by its name under `uses` in a profile."""
_MISSED_IF_REFUSED = {
    "parameter.json-schema": "a JSON schema",
    "parameter.tool-choice": "a forced tool call",
    "relation.previous-response": "`previous_response_id`",
    "relation.token-count": "to count tokens",
}
"""An honest refusal is no fault, but a library has a method that rests on each of these."""
_TOO_SLOW_FOR_A_CLIENT_PROBE = ("output.json", "output.long-prompt", "tools.choice-ignored")
_ANY_CLIENT_SENDS = (Option.TEMPERATURE, Option.USAGE, Option.NO_LIMIT, Option.TOOLS)
_JUDGED_BY_READERS = ("stream.event-order",)
_CONFIGURED_LIMITS = (Trouble.NO_TOOLS, Trouble.TOO_LARGE)
"""The server says honestly what it does not offer. Whether that is a fault depends on who is meant to use it."""


class _Hit(NamedTuple):
    profile: Profile
    route: ModelRoute
    hurt: Hurt
    reason: str
    fault: ClientFault | None = None
    """Set if the client met the fault in its own requests."""


@dataclass
class _Judged:
    finding: Finding
    faults: list[tuple[ModelRoute, Fault]]
    hits: list[_Hit] = field(default_factory=list)


def _is_among(check: str, names: Collection[str]) -> bool:
    return check in names or check.partition(".")[0] in names


def bears_on(check: Check, clients: Sequence[str]) -> bool:
    """Whether a probe for these clients runs the check. It leaves out what their own requests stand for."""
    used = {name for each in chosen_profiles(clients) for usage in each.protocols.values() for name in usage.uses}
    if check.id in _FEATURES and not _is_among(check.id, _ALWAYS_COUNTED):
        return _FEATURES[check.id] in used and check.id not in _TOO_SLOW_FOR_A_CLIENT_PROBE
    is_cheap = check.level == "gentle" or check.phase is Phase.REVIEW or check.id == "gateway.buffering"
    is_slow = check.id in ("health.abandoned-work", "context.window-shift", "drift.replicas", "drift.adapter")
    return (is_cheap or _is_among(check.id, ("client", *_ALWAYS_COUNTED))) and not is_slow and check.family != "media"


def judge_by_clients(
    faults: dict[Check, list[tuple[ModelRoute, Fault]]], routes: Sequence[ModelRoute], named: Sequence[str]
) -> tuple[list[Finding], list[ClientRow]]:
    """Turns every check's faults into findings, and gives the rows if the `client` checks are among them."""
    general = [
        _Judged(*each) for check in faults if check.family != "client" for each in found_by(check, faults[check])
    ]
    own: list[Found] = []
    for check in (each for each in faults if each.family == "client"):
        own += found_by(check, [pair for pair in faults[check] if not _fold(*pair, general)])
    for each in general:
        each.hits += _hits_by_kind(each, routes, chosen_profiles(named))
    judged = [*(_Judged(finding, group, [_hit(*pair) for pair in group]) for finding, group in own), *general]
    for each in judged:
        each.finding.clients = [name for name in profiles() if any(hit.profile.name == name for hit in each.hits)]
        each.finding.severity = _severity(each, bool(named))
    judged.sort(key=lambda each: each.finding.family == "client")
    has_rows = any(check.family == "client" for check in faults)
    return [each.finding for each in judged], list(_rows(judged, routes, named)) if has_rows else []


def _hit(route: ModelRoute, fault: Fault) -> _Hit:
    assert isinstance(fault, ClientFault)
    return _Hit(profiles()[fault.client], route, fault.hurt, fault.reason, fault)


def _fold(route: ModelRoute, fault: Fault, general: list[_Judged]) -> bool:
    """Adds the client to the finding that reports the same defect already, if there is one."""
    assert isinstance(fault, ClientFault)
    for each in general:
        is_near = fault.trouble is Trouble.NO_TOOLS and each.finding.check == "template.no-tools"
        for place, other in each.faults:
            is_here = place is route or (is_near and place.probed is route.probed)
            if is_here and fault.is_same_as(each.finding.check, other):
                each.hits.append(_hit(route, fault))
                return True
    return False


def _hits_by_kind(judged: _Judged, routes: Sequence[ModelRoute], clients: list[Profile]) -> Iterator[_Hit]:
    """The clients that a finding hurts by its nature, although their own short task may not show it."""
    finding = judged.finding
    for place, fault in judged.faults:
        # These run on one of a model's routes, and hold for the others.
        is_of_the_model = finding.check in _OF_THE_MODEL and place.is_primary and place.protocol.takes_messages
        for route in routes:
            if route is place or fault.server_wide or (is_of_the_model and route.probed is place.probed):
                for profile in (each for each in clients if route.protocol.name in each.protocols):
                    if route.state in ("working", "broken") and (hurt := _hurt(finding, fault, route, profile)):
                        yield _Hit(profile, route, hurt, mid_sentence(finding.title))


def _hurt(finding: Finding, fault: Fault, route: ModelRoute, profile: Profile) -> Hurt | None:
    usage, observation, check = profile.protocols[route.protocol.name], fault.observation, finding.check
    if observation.case.startswith(f"{profile.name}: ") and observation.failed:
        return "breaks" if check == "health.died" else "degraded"
    if observation is route.baseline and not route.works:
        return None if finished_trial(route, profile.name) else "breaks"
    # A check lowers a fault's severity where the model may be the cause, or where the harm is slight.
    if fault.severity in ("warning", "info") or (finding.severity != "error" and check not in _FEATURES):
        return None
    if check in _FEATURES:
        return usage.uses.get(_FEATURES[check])
    spec = observation.attempt.spec
    features = {str(option) for option in options_of(observation) if option not in _ANY_CLIENT_SENDS}
    if not features <= set(usage.uses) or (observation.attempt.subject == "tools" and not usage.tool):
        return None
    if hurt := _HURT_EVERYONE.get(check) or _HURT_EVERYONE.get(finding.family):
        return hurt
    is_in_its_mode = observation.streamed or usage.unstreamed is not None
    is_plain = spec is not None and not (spec.extra or spec.images or (spec.history and not finding.needs))
    has_failed = observation.attempt.purpose is Purpose.VALID and not observation.answered and is_plain
    return "degraded" if is_in_its_mode and (has_failed or finding.family == "tools") else None


def _severity(judged: _Judged, is_for_named_clients: bool) -> Severity:
    finding, hits = judged.finding, judged.hits
    grave = [hit for hit in hits if not (hit.fault and hit.fault.severity)]
    if is_for_named_clients:
        if grave:
            return "error"
        is_own_request = any(_is_from_the_users_file(fault) for _, fault in judged.faults)
        return finding.severity if hits or is_own_request or _is_among(finding.check, _ALWAYS_COUNTED) else "info"
    met = [hit for hit in grave if hit.hurt == "breaks" and not (hit.fault and hit.fault.trouble in _CONFIGURED_LIMITS)]
    if any(hit.profile.kind == "library" for hit in met) and (not finding.by_design or finding.severity == "error"):
        return "error"
    if finding.family == "client":
        is_hidden = any(fault.observation.hid_an_error for _, fault in judged.faults)
        return "error" if is_hidden else _at_most_a_warning(finding.severity)
    if finding.check in _JUDGED_BY_READERS and _libraries_work(judged.faults[0][0]):
        return _at_most_a_warning(finding.severity)
    return finding.severity


def _is_from_the_users_file(fault: Fault) -> bool:
    attempt = fault.observation.attempt
    return bool(attempt.body_max_tokens) and attempt.case.partition(": ")[0] not in profiles()


def _at_most_a_warning(severity: Severity) -> Severity:
    return "warning" if severity == "error" else severity


def _libraries_work(route: ModelRoute) -> bool:
    """Each has read the route's replies to the end of a tool loop, without stopping at something else first."""
    libraries = [
        each for each in profiles().values() if each.kind == "library" and route.protocol.name in each.protocols
    ]
    trials = [finished_trial(route, each.name) for each in libraries]
    return bool(trials) and all(trial and not (trial.unchecked or trial.is_broken) for trial in trials)


def _rows(judged: list[_Judged], routes: Sequence[ModelRoute], named: Sequence[str]) -> Iterator[ClientRow]:
    """Models that do not chat are left out, unless there are no others."""
    models = list(dict.fromkeys(route.probed for route in routes))
    chatting = [
        each for each in models if any(it.protocol.takes_messages and it.state != "not-offered" for it in each.routes)
    ]
    for probed in chatting or models[:1]:
        for profile in chosen_profiles(named):
            for protocol in profile.protocols:
                variants = [route for route in probed.routes if route.protocol.name == protocol]
                if variants:
                    yield _row(profile, next((each for each in variants if each.works), variants[0]), judged)


def _row(profile: Profile, route: ModelRoute, judged: list[_Judged]) -> ClientRow:
    hits = [
        (hit, each.finding) for each in judged for hit in each.hits if hit.profile is profile and hit.route is route
    ]
    hits.sort(key=lambda pair: (pair[0].hurt != "breaks", pair[0].fault is None))
    trial, selected = finished_trial(route, profile.name), route.session.settings.check_ids
    # A fault whose check was skipped has no finding, and hurts all the same.
    met: list[_Hit | ClientFault] = [*(hit for hit, _ in hits), *(trial.faults if trial else ())]
    verdict: ClientVerdict
    if route.state == "not-offered":
        answer = f" ({route.baseline.summary})" if route.baseline else ""
        verdict, reason = "not-offered", f"{route.protocol.name} is not offered for this model{answer}"
    elif broken := next((each for each in met if each.hurt == "breaks"), None):
        verdict, reason = "breaks", broken.reason
    elif trial is None or trial.unchecked or (trial.short_request and "client.too-large" in selected):
        verdict, reason = "unchecked", (trial and trial.unchecked) or route.note or "the probe ended before its turn"
    else:
        reason = met[0].reason if met else _refused_feature(profile, route)
        verdict = "degraded" if reason else "works"
    return ClientRow(
        name=profile.name,
        protocol=route.protocol.name,
        model=route.model.name,
        verdict=verdict,
        reason=reason or None,
        findings=list(dict.fromkeys(finding.id for _, finding in hits)),
        version=profile.version,
    )


def _refused_feature(profile: Profile, route: ModelRoute) -> str:
    used = profile.protocols[route.protocol.name].uses
    missed = [
        what for check, what in _MISSED_IF_REFUSED.items() if check in route.declined and _FEATURES[check] in used
    ]
    return f"the server refuses {' and '.join(missed)}" if missed else ""
