"""Finds a server's root URL, kind and models, using read-only requests."""

from collections.abc import Sequence
from dataclasses import replace

from infercheck.discovery.diagnosis import answer_of, key_refused, no_response, nothing_recognised
from infercheck.discovery.gateways import describe_gateway
from infercheck.discovery.grpc_servers import identify_grpc
from infercheck.discovery.health import says_ready
from infercheck.discovery.listings import list_models
from infercheck.discovery.pages import Pages
from infercheck.discovery.plain_json import OwnRequest, plain_json_server, routes_around, suggested_routes
from infercheck.discovery.roots import Root, possible_roots
from infercheck.discovery.server import UNIDENTIFIED, ListedModel, Server, Unready
from infercheck.discovery.server_kinds import FINGERPRINT_PAGES, recognise_server
from infercheck.discovery.vendor_routes import deployment_in_url, named_deployments, with_vendor_headers
from infercheck.errors import CouldNotTell, InfercheckError
from infercheck.protocols.core.exchange import Ending, Exchange
from infercheck.protocols.core.request_spec import Model
from infercheck.protocols.http_json.sample import HTTP_JSON
from infercheck.results.redaction import excerpt, keep_model_names
from infercheck.transport.client import Transport
from infercheck.transport.endpoint import Endpoint

_MODEL_LIST = "/v1/models"
_UNLISTED_KINDS = {"caikit": "caikit", "kserve": "kserve-v1", "triton": "kserve-v2", "inference-protocol": "kserve-v2"}


def identify(
    endpoint: Endpoint, transport: Transport, model_names: Sequence[str] = (), own: OwnRequest | None = None
) -> Server:
    keep_model_names(model_names)
    server = _identify(endpoint, transport, model_names, own or OwnRequest())
    keep_model_names(listed.model.name for listed in server.models)
    return server


def _identify(endpoint: Endpoint, transport: Transport, model_names: Sequence[str], own: OwnRequest) -> Server:
    if endpoint.is_grpc:
        return identify_grpc(endpoint, transport, model_names)
    if own.rules_out_known_protocols:
        return plain_json_server(endpoint, transport, own, model_names)
    if azure := deployment_in_url(endpoint, model_names):
        return azure
    unlisted = []
    for root in possible_roots(endpoint):
        pages = with_vendor_headers(Pages(root.endpoint, transport), transport, _MODEL_LIST)
        first = pages.get(_MODEL_LIST)
        if first.status is None:
            raise no_response(root.endpoint, first)
        if first.ending is not Ending.COMPLETE:
            raise nothing_recognised(root.endpoint, first)
        server = _read(root, pages, model_names)
        if server.models and (server.kind == "kserve" or not root.only_if_kserve):
            is_listed = pages.get(_MODEL_LIST).succeeded and all(map(server.lists, model_names))
            return server if is_listed else named_deployments(endpoint, transport, model_names) or server
        if not root.only_if_kserve:
            unlisted.append((root, pages, server))
    root, pages, server = unlisted[0]
    may_be_plain_json = own.sample is not None and not root.model and server.kind == "openai-compatible"
    if may_be_plain_json and not model_names:
        return plain_json_server(endpoint, transport, own, model_names)
    if azure := named_deployments(endpoint, transport, model_names):
        return azure
    server = _without_a_list(root, pages, server, model_names, transport)
    for listed in server.models if may_be_plain_json else ():
        path = endpoint.url.removeprefix(root.endpoint.url) + "/" * endpoint.ends_with_slash
        listed.model, listed.listings = replace(listed.model, path=path), listed.listings | {HTTP_JSON}
    return server


def _read(root: Root, pages: Pages, model_names: Sequence[str]) -> Server:
    pages.get_all(FINGERPRINT_PAGES)
    found = recognise_server(pages)
    named = [*model_names, *filter(None, [root.model])]
    models = list_models(pages, found.kind, named)
    health = pages.get(found.health_path)
    ready = says_ready(health)
    version = excerpt(found.version, 40) if found.version else None
    server = Server(
        root.endpoint, found.kind, version, models, ready, None if ready is None else health.request, root.model
    )
    describe_gateway(server, pages)
    return server


def _without_a_list(
    root: Root, pages: Pages, server: Server, model_names: Sequence[str], transport: Transport
) -> Server:
    """A gateway may expose only the inference routes, so a model that the user names is taken on trust."""
    first = pages.get(_MODEL_LIST)
    names = list(model_names or filter(None, [root.model]))
    if server.ready is False and server.health:
        health = pages.get(server.health.path)
        raise Unready(f"{root.endpoint.url} is not ready ({answer_of(health)})", root.endpoint, health)
    if not names or (first.status or 0) // 100 == 3:
        raise _why_no_models(pages, server, first, transport)
    listings = {_UNLISTED_KINDS[server.kind]} if server.kind in _UNLISTED_KINDS else {"openai"}
    if root.model:
        listings |= {"kserve-v1", "kserve-v2"}
    server.models = [ListedModel(Model(name, root.api_root, dialect=pages.dialect), set(listings)) for name in names]
    if server.kind == "openai-compatible":
        server.kind, server.hint = UNIDENTIFIED, suggested_routes(pages)
    return server


def _why_no_models(pages: Pages, server: Server, first: Exchange, transport: Transport) -> InfercheckError:
    url = pages.endpoint.url
    if first.status in (401, 403):
        return key_refused(pages.endpoint, first)
    if first.status in (502, 503, 504):
        return Unready(f"{url} is not ready ({answer_of(first)})", pages.endpoint, first)
    if server.kind != "openai-compatible" or pages.value(_MODEL_LIST, "data", list) == []:
        return CouldNotTell(f"{url} ({server.kind}) lists no models", "Deploy one, or name one with --model.")
    return nothing_recognised(
        pages.endpoint, first, suggested_routes(pages) or routes_around(pages.endpoint, transport)
    )
