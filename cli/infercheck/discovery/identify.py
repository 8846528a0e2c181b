"""Finds a server's root URL, kind and models, using read-only requests."""

from collections.abc import Sequence

from infercheck.discovery.diagnosis import answer_of, key_refused, no_response, nothing_recognised
from infercheck.discovery.grpc_servers import identify_grpc
from infercheck.discovery.health import says_ready
from infercheck.discovery.listings import list_models
from infercheck.discovery.pages import Pages
from infercheck.discovery.roots import Root, possible_roots
from infercheck.discovery.server import ListedModel, Server, Unready
from infercheck.discovery.server_kinds import FINGERPRINT_PAGES, recognise_server
from infercheck.errors import CouldNotTell, InfercheckError
from infercheck.protocols.core.exchange import Ending, Exchange
from infercheck.protocols.core.request_spec import Model
from infercheck.results.redaction import excerpt, keep_model_names
from infercheck.transport.client import Transport
from infercheck.transport.endpoint import Endpoint

_MODEL_LIST = "/v1/models"
_UNLISTED_KINDS = {"caikit": "caikit", "kserve": "kserve-v1", "triton": "kserve-v2", "inference-protocol": "kserve-v2"}


def identify(endpoint: Endpoint, transport: Transport, model_names: Sequence[str] = ()) -> Server:
    keep_model_names(model_names)
    server = _identify(endpoint, transport, model_names)
    keep_model_names(listed.model.name for listed in server.models)
    return server


def _identify(endpoint: Endpoint, transport: Transport, model_names: Sequence[str]) -> Server:
    if endpoint.is_grpc:
        return identify_grpc(endpoint, transport, model_names)
    unlisted = []
    for root in possible_roots(endpoint):
        pages = Pages(root.endpoint, transport)
        first = pages.get(_MODEL_LIST)
        if first.status is None:
            raise no_response(root.endpoint, first)
        if first.ending is not Ending.COMPLETE:
            raise nothing_recognised(root.endpoint, first)
        server = _read(root, pages, model_names)
        if server.models and (server.kind == "kserve" or not root.only_if_kserve):
            return server
        if not root.only_if_kserve:
            unlisted.append((root, pages, server))
    return _without_a_list(*unlisted[0], model_names)


def _read(root: Root, pages: Pages, model_names: Sequence[str]) -> Server:
    pages.get_all(FINGERPRINT_PAGES)
    found = recognise_server(pages)
    named = [*model_names, *filter(None, [root.model])]
    models = list_models(pages, found.kind, named)
    health = pages.get(found.health_path)
    ready = says_ready(health)
    version = excerpt(found.version, 40) if found.version else None
    return Server(
        root.endpoint, found.kind, version, models, ready, None if ready is None else health.request, root.model
    )


def _without_a_list(root: Root, pages: Pages, server: Server, model_names: Sequence[str]) -> Server:
    """A gateway may expose only the inference routes, so a model that the user names is taken on trust."""
    first = pages.get(_MODEL_LIST)
    names = list(model_names or filter(None, [root.model]))
    if server.ready is False and server.health:
        health = pages.get(server.health.path)
        raise Unready(f"{root.endpoint.url} is not ready ({answer_of(health)})", root.endpoint, health)
    if not names or (first.status or 0) // 100 == 3:
        raise _why_no_models(pages, server, first)
    listings = {_UNLISTED_KINDS[server.kind]} if server.kind in _UNLISTED_KINDS else {"openai"}
    if root.model:
        listings |= {"kserve-v1", "kserve-v2"}
    server.models = [ListedModel(Model(name, api_root=root.api_root), set(listings)) for name in names]
    return server


def _why_no_models(pages: Pages, server: Server, first: Exchange) -> InfercheckError:
    url = pages.endpoint.url
    if first.status in (401, 403):
        return key_refused(pages.endpoint, first)
    if first.status in (502, 503, 504):
        return Unready(f"{url} is not ready ({answer_of(first)})", pages.endpoint, first)
    if server.kind != "openai-compatible" or pages.value(_MODEL_LIST, "data", list) == []:
        return CouldNotTell(f"{url} ({server.kind}) lists no models", "Deploy one, or name one with --model.")
    return nothing_recognised(pages.endpoint, first)
