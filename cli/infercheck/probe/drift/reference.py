"""Compares a model with the reference: a saved result, or a trusted endpoint that gets only gentle requests."""

from collections.abc import Sequence
from dataclasses import replace

from infercheck.answers.fingerprint.comparison import Comparison
from infercheck.discovery.server import Server
from infercheck.errors import InfercheckError
from infercheck.inputs.secret_names import without_secret_fields
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.client.route import ModelRoute, ProbedModel, all_routes
from infercheck.probe.client.sender import Stopped
from infercheck.probe.client.session import Session
from infercheck.probe.client.time_budget import BudgetedTransport
from infercheck.probe.detection import detect_protocols
from infercheck.probe.drift.matching import NotComparable, compare_model, counterpart, saved_counterparts
from infercheck.probe.drift.own_requests import own_of, record_own
from infercheck.probe.drift.recording import fingerprints_of
from infercheck.probe.own.bodies import Source
from infercheck.probe.settings import ProbeTarget, Reference, Settings
from infercheck.results.fingerprint import OwnFingerprint
from infercheck.transport.client import open_transport

OTHER = "the reference"


def compare_with_reference(route: ModelRoute, reference: Reference) -> Comparison:
    mine = fingerprints_of(route)
    if reference.server is None:
        theirs = saved_counterparts(mine[0], _own_models(route), reference.fingerprints, OTHER, reference.model)
    else:
        direct = direct_route(route)
        try:
            theirs = fingerprints_of(direct)
        except (Inconclusive, Stopped, InfercheckError) as reason:
            route.session.sender.require_running()
            raise NotComparable(f"{OTHER} gave no fingerprint ({str(reason) or 'it stopped answering'})") from None
    return compare_model(mine, theirs, OTHER, route.session.settings.drift_limit)


def own_counterpart(
    route: ModelRoute, reference: Reference, model: str, sources: Sequence[Source]
) -> OwnFingerprint | None:
    """What the reference's model answers, or answered, to the user's own requests."""
    if reference.server is None:
        return own_of(reference.own_fingerprints, model, route.protocol.task.value)
    try:
        recording = record_own(direct_route(route), sources)
    except (Stopped, InfercheckError):
        route.session.sender.require_running()
        return None
    return recording.fingerprint if recording else None


def direct_route(route: ModelRoute) -> ModelRoute:
    """The live reference's route that is most like this one."""
    working = [each for each in direct_model(route).routes if each.works and each.protocol.task is route.protocol.task]
    if not working:
        raise NotComparable(f"{OTHER} answers neither {route.protocol.name} nor a protocol like it")
    return max(
        working,
        key=lambda each: (
            each.protocol.label == route.protocol.label,
            each.protocol.takes_messages == route.protocol.takes_messages,
        ),
    )


def direct_model(route: ModelRoute) -> ProbedModel:
    """The live reference's model, with the routes that it advertises."""
    found = route.probed.routes[0].once("reference", lambda: _detect_or_reason(route))
    if isinstance(found, NotComparable):
        raise found
    return found


def _detect_or_reason(route: ModelRoute) -> ProbedModel | NotComparable:
    reference = route.session.settings.reference
    assert reference is not None and reference.server is not None
    try:
        return _detect(route, reference.server, reference.model)
    except NotComparable as reason:
        return reason
    except (Stopped, InfercheckError) as error:
        route.session.sender.require_running()
        return NotComparable(f"{OTHER} could not be asked ({str(error) or 'it stopped answering'})")


def _detect(route: ModelRoute, server: Server, chosen: str | None) -> ProbedModel:
    target = route.session
    listed_names = [each.model.name for each in server.models]
    names = [server.named_in_url] if server.named_in_url and not chosen else listed_names
    listed = server.find(counterpart(route.model.name, _own_models(route), names, OTHER, chosen))
    server = replace(server, endpoint=replace(server.endpoint, own_texts=target.server.endpoint.own_texts))
    transport = BudgetedTransport(open_transport(server.endpoint, allow_http2=True), target.budget)
    target.resources.callback(transport.close)
    own = target.settings
    settings = Settings(
        "gentle",
        own.protocols,
        clients=own.clients,
        prompt_budget=own.prompt_budget,
        tokens=own.tokens,
        skips_context=own.skips_context,
    )
    session = Session(server, transport, ProbeTarget(server.endpoint), settings)
    target.resources.callback(session.sender.stopped.set)
    dialect = replace(listed.model.dialect, extra=without_secret_fields(route.model.dialect.extra))
    sample = without_secret_fields(route.model.sample)
    probed = ProbedModel(replace(listed, model=replace(listed.model, sample=sample, dialect=dialect)), [])
    probed.target_models.append(probed)
    detect_protocols(session, probed)
    return probed


def _own_models(route: ModelRoute) -> set[str]:
    routes = all_routes(route.probed.target_models)
    return {each.model.name for each in routes if each.works and each.protocol.task is route.protocol.task}
