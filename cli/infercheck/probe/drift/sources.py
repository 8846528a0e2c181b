"""Opens what `--reference` names: a saved result or a running server."""

from contextlib import closing
from dataclasses import replace

from infercheck.discovery.identify import identify
from infercheck.discovery.plain_json import OwnRequest
from infercheck.discovery.server import KeyRefused
from infercheck.errors import CouldNotTell, InfercheckError, InputError
from infercheck.inputs.secret_names import without_secret_fields
from infercheck.probe.settings import Reference
from infercheck.results.probe import ProbeResult
from infercheck.results.run_names import engine_name, engines_of
from infercheck.transport.client import open_transport
from infercheck.transport.endpoint import Endpoint


def saved_reference(result: ProbeResult, model: str | None) -> Reference:
    """Of a result with several targets, the first that has a model stands for it."""
    firsts = {each.model: target for target in reversed(result.targets) for each in target.fingerprints}
    fingerprints = (each for target in result.targets for each in target.fingerprints if firsts[each.model] is target)
    own = (each for target in result.targets for each in target.own_fingerprints)
    return Reference(None, tuple(fingerprints), model, tuple(own), engines_of(result))


def live_reference(endpoint: Endpoint, model: str | None, own: OwnRequest | None = None) -> Reference:
    """Identifies the server now, so that a wrong URL or key does not show only at the end of a long probe."""
    endpoint = replace(endpoint, tls=replace(endpoint.tls, client_cert=None, client_key=None))
    if own:
        template = own.template and own.template.model_copy(update={"body": without_secret_fields(own.template.body)})
        own = replace(own, sample=without_secret_fields(own.sample), template=template)
    try:
        with closing(open_transport(endpoint, allow_http2=True)) as transport:
            server = identify(endpoint, transport, [model] if model else [], own)
        if model:
            server.find(model)
    except KeyRefused as error:
        hint = "Give the reference's own key in INFERCHECK_REFERENCE_KEY. It is never sent the target's key."
        raise CouldNotTell(f"the reference cannot be used: {error.message}", hint) from None
    except InfercheckError as error:
        kind = InputError if isinstance(error, InputError) else CouldNotTell
        raise kind(f"the reference cannot be used: {error.message}", error.hint) from None
    return Reference(server=server, model=model, engine=engine_name(server.kind, server.version))
