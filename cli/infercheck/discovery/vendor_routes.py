"""The headers and routes by which hosted APIs depart from OpenAI's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

from infercheck.discovery.pages import Pages
from infercheck.discovery.server import ListedModel, Server
from infercheck.inputs.secret_names import query_parameters
from infercheck.protocols.anthropic.messages import Messages
from infercheck.protocols.core.dialect import Dialect
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.core.request_spec import DEPLOYMENT, Model
from infercheck.transport.client import Transport
from infercheck.transport.endpoint import Endpoint

_ANTHROPIC = Dialect(headers=dict(Messages.headers), key_header=Messages.key_header)
_AZURE = Dialect(key_header="api-key")
_AZURE_ROOT = f"/openai{DEPLOYMENT}"
_DEPLOYMENT_URL = re.compile(r"(?P<root>.+)/openai/deployments/(?P<name>[^/]+)(/[a-z/]+)?")
_JSON_WEB_TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]*")
_TIMEOUT_S = 8.0


def with_vendor_headers(pages: Pages, transport: Transport, path: str) -> Pages:
    """If the model list at `path` is refused, the same pages with the headers that the server wants."""
    endpoint, status = pages.endpoint, pages.get(path).status
    if status != 400 and not (status in (401, 403) and endpoint.api_key):
        return pages
    for dialect in (_ANTHROPIC, _AZURE) if endpoint.api_key else (_ANTHROPIC,):
        request = Request("GET", path, headers=dialect.headers, key_header=dialect.key_header)
        exchange = transport.send(endpoint, request, min(endpoint.timeout_s, _TIMEOUT_S))
        if exchange.succeeded or (status == 400 and exchange.status in (401, 403)):
            return Pages(endpoint, transport, dialect)
    return pages


def deployment_in_url(endpoint: Endpoint, model_names: Sequence[str]) -> Server | None:
    """Azure OpenAI, if the URL is a deployment's. The list that it has is of base models, and not of deployments."""
    if not (match := _DEPLOYMENT_URL.fullmatch(endpoint.url)):
        return None
    return _azure(replace(endpoint, url=match["root"]), model_names or [unquote(match["name"])])


def named_deployments(endpoint: Endpoint, transport: Transport, model_names: Sequence[str]) -> Server | None:
    """Azure OpenAI, if the URL is the resource's, with its `api-version`, and the first name is a deployment's."""
    if not (model_names and _has_api_version(endpoint)):
        return None
    server = _azure(replace(endpoint, url=endpoint.url.removesuffix("/openai")), model_names)
    model = server.models[0].model
    for route in ("{root}/chat/completions", "{root}/embeddings"):
        # An empty body runs no model, and a route that exists says what is missing.
        request = Request("POST", Protocol.fill(route, model), {}, key_header=model.dialect.key_header)
        if transport.send(server.endpoint, request, min(endpoint.timeout_s, _TIMEOUT_S)).status in (400, 422):
            return server
    return None


def _has_api_version(endpoint: Endpoint) -> bool:
    return any(each.name == "api-version" for each in query_parameters(endpoint.query))


def _azure(endpoint: Endpoint, names: Sequence[str]) -> Server:
    # Azure takes an Entra ID token as a bearer token only, and would refuse it as a key.
    dialect = Dialect() if _JSON_WEB_TOKEN.fullmatch(endpoint.api_key or "") else _AZURE
    models = [ListedModel(Model(name, api_root=_AZURE_ROOT, dialect=dialect), {"openai"}) for name in names]
    hint = "Check the deployment's name" + ("." if _has_api_version(endpoint) else ", and add ?api-version=VERSION.")
    return Server(endpoint, "azure-openai", models=models, hint=hint)
