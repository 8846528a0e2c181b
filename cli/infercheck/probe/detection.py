"""Chooses the models to probe, and detects each one's protocols by sending one small valid request to each."""

import math
from dataclasses import replace

from infercheck.discovery.diagnosis import key_refused
from infercheck.discovery.dialects import hides_its_thinking, learn_thinking_room
from infercheck.discovery.limits import published_limit
from infercheck.discovery.plain_json import OwnRequest
from infercheck.discovery.sample_requests import protocols_to_try
from infercheck.discovery.server import ListedModel, Server
from infercheck.probe.client.liveness import KnownGood
from infercheck.probe.client.observation import Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute, ProbedModel, all_routes
from infercheck.probe.client.session import Busy, Session
from infercheck.probe.profiles.profile import chosen_profiles
from infercheck.probe.settings import ProbeTarget, Settings
from infercheck.protocols.core.dialect import Dialect
from infercheck.protocols.core.exchange import NO_SUCH_ROUTE, Ending, media_type
from infercheck.protocols.core.protocol import AUDIO_TASKS, Protocol, Task
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.http_json.sample import HTTP_JSON
from infercheck.protocols.registry import PROTOCOLS, protocols_named
from infercheck.results.outcomes import Outcome

_MOST_HANGS = 2
_MORE_TRIES_OF_THE_FIRST_ROUTE = 3
_TIMEOUT_AFTER_A_HANG_S = 10.0
_ROOMY_MAX_TOKENS = 64
_LISTINGS_OF_ANY_TASK = ("openai", "ollama", "tei")
_NEEDS_SAMPLE = "the server does not describe the model's inputs; give a valid request with --input FILE"


def detect_protocols(session: Session, probed: ProbedModel) -> None:
    try:
        for protocol in protocols_to_try(session.server, probed.listed, session.settings.protocols):
            is_elsewhere = probed.listed.listings == {HTTP_JSON} and protocol.name != HTTP_JSON
            if not (is_elsewhere or _has_a_working_twin(probed, protocol)):
                probed.routes.append(ModelRoute(session, probed, protocol))
                _try(probed.routes[-1])
        _try_again(session, probed)
    finally:
        _tell_broken_from_mismatched(probed)
    refusals = [each.baseline for each in probed.routes if each.baseline and each.baseline.status in (401, 403)]
    if refusals and not any(each.state in ("working", "broken") or each.needs_sample for each in probed.routes):
        raise key_refused(session.server.endpoint, refusals[0].exchange)
    probed.limit = published_limit(session.server, probed.listed, session.transport)


def _try_again(session: Session, probed: ProbedModel) -> None:
    """Gives another chance to the routes that may have met a bad replica, or a model that was still loading."""
    name = probed.listed.model.name
    advertised = [each for each in probed.routes if _is_listed(each) and _failed_quickly(each)]
    for route in (*advertised, *advertised[:1] * _MORE_TRIES_OF_THE_FIRST_ROUTE):
        if name not in session.known_good and not any(each.needs_sample for each in probed.routes):
            _try_afresh(probed, route.protocol)
    if name not in session.known_good:
        return
    for route in [each for each in probed.routes if each.was_tried_too_early and not each.works]:
        failure = route.baseline or route.turned_away
        if failure and (
            failure.hung or failure.status in (503, 504) or session.intermittent[name].may_explain(failure)
        ):
            _try_afresh(probed, route.protocol)


def _failed_quickly(route: ModelRoute) -> bool:
    failure = route.baseline or route.turned_away
    return failure is not None and failure.unserved and not (failure.hung or failure.overloaded)


def _try_afresh(probed: ProbedModel, protocol: Protocol) -> None:
    index = next(index for index, each in enumerate(probed.routes) if each.protocol is protocol)
    if not _has_a_working_twin(probed, protocol):
        probed.routes[index] = ModelRoute(probed.routes[index].session, probed, protocol)
        _try(probed.routes[index])


def is_silent(session: Session, models: list[ProbedModel]) -> bool:
    """No model has answered, and requests hang, so each further model would only cost more timeouts."""
    return not session.known_good and _hangs(all_routes(models)) >= _MOST_HANGS


def _hangs(routes: list[ModelRoute]) -> int:
    return sum(1 for each in routes if each.baseline and each.baseline.hung)


def _has_a_working_twin(probed: ProbedModel, protocol: Protocol) -> bool:
    if protocol.name == HTTP_JSON:
        return any(each.works for each in probed.routes)
    twins = (each for each in probed.routes if each.works and each.protocol.name == protocol.name)
    family = protocol.fallback_of
    return family is not None and any(family in (each.protocol.variant, each.protocol.fallback_of) for each in twins)


def _try(route: ModelRoute) -> None:
    session, probed = route.session, route.probed
    hangs = _hangs(probed.routes)
    route.was_tried_too_early = route.model.name not in session.known_good
    named = (*session.settings.required, *(each.protocol for each in session.target.expectations))
    if not (session.settings.reaches("standard") or _is_meant_for_it(route) or route.protocol.name in named):
        route.note = "not advertised for this model, so not tried at the gentle level"
    elif route.protocol.name not in named and (risk := _risk_to_other_clients(route)):
        route.note = f"{risk}; name it with --protocol or --require to try it"
    elif not (session.settings.reaches("standard") or route.protocol.knows_valid_request(route.model)):
        route.needs_sample, route.note = True, _NEEDS_SAMPLE
    elif session.target.extra and not session.transport.can_encode(route.attempt("", route.small()).request):
        route.note = "its gRPC message has no place for the fields in `extra`"
    elif hangs >= _MOST_HANGS:
        route.note = "not tried after other routes hung"
    else:
        try:
            _classify(route, _baseline(route, hurry=hangs > 0))
        except Busy as reason:
            route.note, route.turned_away = str(reason), reason.observation
        except Inconclusive as reason:
            route.note = str(reason)
        if route.works and route.was_tried_too_early and "health.intermittent" in session.settings.check_ids:
            session.sample_replicas(route.model.name)
        failure = None if route.works else route.baseline
        if failure and (failure.status not in NO_SUCH_ROUTE or (session.server.is_gateway and _is_listed(route))):
            session.confirm_alive(route.model.name)


def _risk_to_other_clients(route: ModelRoute) -> str | None:
    """Why the route is left alone: a gateway may answer a stray request by refusing the model to everyone."""
    session, probed = route.session, route.probed
    said = probed.listed.protocols
    if _was_chosen(route.protocol, session.settings) or route.protocol.name in said:
        return None
    is_careful = session.server.is_gateway and not session.settings.reaches("standard")
    if is_careful and (said or any(each.works for each in probed.routes)):
        return "not tried at the gentle level, since the gateway does not say that the model has this route"
    if session.sender.cooldowns.caused and _is_listed(route) and not _is_meant_for_it(route):
        return "not tried, since a request to another route had made the gateway refuse the model to everyone"
    return None


def _was_chosen(protocol: Protocol, settings: Settings) -> bool:
    """By --protocol, or by naming a client that has no other."""
    allowed = {each.name for each in settings.protocols}
    if settings.clients:
        return any(allowed & set(each.protocols) == {protocol.name} for each in chosen_profiles(settings.clients))
    return len(settings.protocols) < len(PROTOCOLS)


def _baseline(route: ModelRoute, hurry: bool) -> Observation:
    attempt = route.attempt("a valid request", route.small(), Purpose.OWN)
    attempt = replace(attempt, may_be_absent=not _is_meant_for_it(route))
    if hurry:
        attempt = replace(attempt, timeout_s=min(route.deadline_s(8), _TIMEOUT_AFTER_A_HANG_S))
    observation = route.call(attempt)
    if hides_its_thinking(route.protocol, observation.reply) and (roomy := _with_thinking_room(route, observation)):
        return roomy
    if observation.reply.outcome is Outcome.EMPTY and route.protocol.task is Task.GENERATE and observation.reply.finish:
        return route.call(
            route.attempt("a valid request", route.small(_ROOMY_MAX_TOKENS, prompt="Name a fruit."), Purpose.OWN)
        )
    if observation.hung and route.protocol.streams and not hurry:
        # A server that ignores max_tokens is still writing, which a stream shows at once.
        twin = route.attempt("a valid request", route.small(stream=True), Purpose.OWN)
        streamed = route.call(replace(twin, timeout_s=min(route.deadline_s(8), _TIMEOUT_AFTER_A_HANG_S)))
        if streamed.exchange.ending is Ending.DISCONNECTED:
            route.ignores_max_tokens = True
            return streamed
    if observation.hung and not hurry and (route.was_tried_too_early or route.observations[-1].answered):
        # The first request may have waited for the model to load.
        route.observations.clear()
        return route.call(attempt)
    return observation


def _with_thinking_room(route: ModelRoute, blank: Observation) -> Observation | None:
    """Asks again with more tokens. If an answer then shows, the route's later requests get as many."""
    timeout_s, limit = route.session.server.endpoint.timeout_s, route.probed.listed.limit
    most_tokens = limit.tokens // 2 if limit else math.inf
    if not blank.reply.declares_reasoning:
        # The model may be broken and write blanks, so it gets only as many tokens as it can write in time.
        tokens_per_s = route.small().max_tokens / blank.exchange.elapsed_s
        most_tokens = min(most_tokens, max(_ROOMY_MAX_TOKENS, tokens_per_s * timeout_s / 2))
    sent: list[Observation] = []

    def send(dialect: Dialect) -> Reply:
        attempt = route.attempt("a valid request", route.small(), Purpose.OWN, dialect)
        sent.append(route.call(replace(attempt, timeout_s=4 * timeout_s, repeatable=False)))
        return sent[-1].reply

    if not (learned := learn_thinking_room(route.model.dialect, most_tokens, send)):
        return None
    route.learned = learned
    return sent[-1]


def _classify(route: ModelRoute, observation: Observation) -> None:
    route.baseline = observation
    guessed = not route.protocol.knows_valid_request(route.model)
    is_web_page = (
        observation.exchange.succeeded
        and media_type(observation.exchange.headers) == "text/html"
        and not observation.answered
    )
    if observation.answered:
        route.state = "working"
        route.session.server.record_answer(route.protocol)
        route.session.known_good.setdefault(route.model.name, _known_good(route, observation))
    elif observation.status in (401, 403):
        route.note = f"the key was refused ({observation.summary})"
    elif observation.status in NO_SUCH_ROUTE:
        route.state = "not-offered"
    elif observation.status // 100 == 3 or is_web_page:
        instead = "an HTML page" if is_web_page else observation.reply.message
        route.state, route.note = "not-offered", f"{observation.status}: {instead}"
    elif guessed and _is_listed(route) and not observation.hung:
        # A wrong guess excuses any error, but not silence.
        route.needs_sample, route.note = True, _NEEDS_SAMPLE
    elif observation.refused:
        route.state, route.note = "not-offered", observation.summary
    else:
        route.wrong_protocol, route.note = True, observation.summary


def _known_good(route: ModelRoute, answered: Observation) -> KnownGood:
    session, name = route.session, route.model.name
    return KnownGood(
        (route.protocol, name),
        answered.attempt.spec or route.small(),
        lambda spec: route.attempt("a known-good request", spec, Purpose.OWN),
        session.sender,
        session.intermittent[name],
    )


def _tell_broken_from_mismatched(probed: ProbedModel) -> None:
    """A failure is a mismatch if the model is meant for something else, and otherwise a broken route."""
    served_tasks = {each.protocol.task for each in probed.routes if each.works}
    if served_tasks - {Task.INFER}:
        _drop_guesses(probed)
    _excuse_audio_routes(probed)
    failures = [each for each in probed.routes if each.wrong_protocol]
    for route in failures:
        if _is_listed(route) and (not served_tasks or route.protocol.task in served_tasks):
            route.state, route.wrong_protocol = "broken", False
    nothing_works = not served_tasks and any(each.state == "broken" for each in failures)
    for route in failures:
        if route.wrong_protocol:
            route.state, route.wrong_protocol = ("unknown", False) if nothing_works else ("not-offered", True)
    for route in probed.routes:
        if route.baseline and route.state in ("working", "broken"):
            route.baseline = replace(route.baseline, attempt=replace(route.baseline.attempt, purpose=Purpose.VALID))
            route.observations.insert(0, route.baseline)


def _excuse_audio_routes(probed: ProbedModel) -> None:
    """Leaves only a note where an audio route fails for a model that gives no sign of being an audio model.

    Few chat models hear or speak, and no client of the others would call these routes.
    """
    others = [each for each in probed.routes if each.protocol.task not in AUDIO_TASKS]
    audio = [each for each in probed.routes if each not in others]
    if any(each.works or each.needs_sample for each in others):
        excused = True
    else:
        excused = any(each.wrong_protocol for each in others) and not any(each.works for each in audio)
    for route in audio:
        if excused and route.wrong_protocol and route.protocol.name not in route.session.settings.required:
            route.state, route.wrong_protocol = "not-offered", False


def _drop_guesses(probed: ProbedModel) -> None:
    """Stops asking for a sample tensor once the model has answered in text. KServe lists all under V1 and V2."""
    for route in probed.routes:
        if route.needs_sample and route.baseline and route.protocol.task is Task.INFER:
            route.needs_sample, route.note = False, route.baseline.summary
            route.state, route.wrong_protocol = "not-offered", not route.baseline.refused


def _is_meant_for_it(route: ModelRoute) -> bool:
    """Whether the protocol suits the model. Where the model list does not say, the model's first answer does."""
    served_tasks = {each.protocol.task for each in route.probed.routes if each.works}
    is_vague = route.protocol.listing in _LISTINGS_OF_ANY_TASK
    return _is_listed(route) and not (is_vague and served_tasks and route.protocol.task not in served_tasks)


def _is_listed(route: ModelRoute) -> bool:
    return route.probed.listed.advertises(route.protocol)


DEFAULT_MODELS = 4


def choose_models(server: Server, target: ProbeTarget, all_models: bool) -> list[ListedModel]:
    """The models that the user named. Otherwise those with expectations, and a few of each kind."""
    names = target.models or [*target.first_models, *(each.model for each in target.expectations if each.model)]
    chosen = [server.find(name) if server.lists(name) else server.unlisted(name) for name in names]
    if not target.models:
        if all_models:
            chosen += server.candidates()
        elif not any(map(server.lists, names)) or any(listed.loaded is not False for listed in server.models):
            chosen += _varied(server.candidates())[:DEFAULT_MODELS]
    chosen = list({listed.model.name: listed for listed in chosen}.values())
    for listed in chosen:
        dialect = replace(listed.model.dialect, extra=dict(target.extra))
        listed.model = replace(listed.model, sample=_sample(target, listed.model.name), dialect=dialect)
    return chosen


def _varied(models: list[ListedModel]) -> list[ListedModel]:
    firsts = {frozenset(listed.listings): listed.model.name for listed in reversed(models)}.values()
    return sorted(models, key=lambda listed: listed.model.name not in firsts)


def own_request(target: ProbeTarget, settings: Settings) -> OwnRequest:
    return OwnRequest.among(settings.protocols, _sample(target, None), target.template)


def _sample(target: ProbeTarget, model: str | None) -> object:
    """A tensor or http-json expectation holds a valid request, which the other checks can use too."""
    inputs = (
        each.input
        for each in target.expectations
        if (each.model in (None, model) if model else each.protocol == HTTP_JSON)
        and protocols_named(each.protocol, each.variant)[0].task is Task.INFER
    )
    return target.sample if target.sample is not None else next(inputs, None)
