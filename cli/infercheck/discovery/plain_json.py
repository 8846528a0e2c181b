"""Describes a server that has one JSON route and no standard, from the URL and the user's own request."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from infercheck.discovery.diagnosis import no_response
from infercheck.discovery.health import says_ready
from infercheck.discovery.pages import Pages
from infercheck.discovery.server import UNIDENTIFIED, ListedModel, Server
from infercheck.errors import CouldNotTell, InputError
from infercheck.inputs.body_template import TemplateSettings
from infercheck.protocols.core.exchange import Exchange
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.core.request_spec import BodyTemplate, Model
from infercheck.protocols.http_json.sample import HTTP_JSON
from infercheck.results.redaction import excerpt
from infercheck.transport.client import Transport
from infercheck.transport.endpoint import Endpoint

# Those of BentoML, MLflow and SageMaker, LitServe, Ray Serve, and the usual names. Readiness comes before liveness.
_HEALTH_PATHS = ("/readyz", "/ready", "/ping", "/health", "/healthz", "/-/healthz")
_NO_SUCH_PATH = "/infercheck-no-such-route"
_DESCRIPTIONS = ("/openapi.json", "/docs.json")
_MOST_ROUTES_SHOWN = 8


@dataclass(frozen=True)
class OwnRequest:
    """What the user has said about the requests of a target."""

    sample: Any = None
    template: TemplateSettings | None = None
    protocol_is_named: bool = False
    """The user asked for http-json and nothing else."""

    @classmethod
    def among(cls, protocols: Sequence[Protocol], sample: Any, template: TemplateSettings | None) -> "OwnRequest":
        """`protocols` are those that the user allows."""
        names = {protocol.name for protocol in protocols}
        if HTTP_JSON in names:
            return cls(sample, template, protocol_is_named=len(names) == 1)
        if template:
            raise InputError(
                f"a `template` needs the protocol {HTTP_JSON}", "Name that one, or leave the protocol out."
            )
        return cls()

    @property
    def rules_out_known_protocols(self) -> bool:
        return self.protocol_is_named or self.template is not None


def plain_json_server(endpoint: Endpoint, transport: Transport, own: OwnRequest, names: Sequence[str]) -> Server:
    if own.sample is None and own.template is None:
        raise InputError(f"{HTTP_JSON} needs a request to send", "Give one with --input FILE, or a `template`.")
    pages = _pages_around(endpoint, transport)
    path = endpoint.url.removeprefix(pages.endpoint.url) + "/" * endpoint.ends_with_slash or "/"
    routes, hint = _post_routes(pages), suggested_routes(pages)
    if routes and "/" not in routes and not urlsplit(endpoint.url).path:
        raise CouldNotTell(f"{endpoint.url} names no route to post to", hint)
    health = _health(pages)
    template = BodyTemplate(**own.template.model_dump()) if own.template else None
    models = [
        ListedModel(Model(name, path=path, template=template), {HTTP_JSON})
        for name in names or [unquote(path.strip("/")) or "model"]
    ]
    server = Server(pages.endpoint, UNIDENTIFIED, models=models)
    server.hint = "Check the URL, and that the request is valid for this server."
    if hint and path not in routes:
        server.hint = hint
    if health:
        server.ready, server.health = says_ready(health), health.request
    return server


def routes_around(endpoint: Endpoint, transport: Transport) -> str | None:
    """The same advice as `suggested_routes`, for a URL that may itself be a route."""
    return suggested_routes(_pages_around(endpoint, transport)) if urlsplit(endpoint.url).path else None


def suggested_routes(pages: Pages) -> str | None:
    """Advice that names the POST routes in the server's OpenAPI description, if it has one."""
    routes = [excerpt(route, 80) for route in _post_routes(pages)]
    if not routes:
        return None
    more = f" and {len(routes) - _MOST_ROUTES_SHOWN} more" if len(routes) > _MOST_ROUTES_SHOWN else ""
    return (
        f"Its OpenAPI description has POST {', '.join(routes[:_MOST_ROUTES_SHOWN])}{more}. Give one with a valid "
        f"request, as in: {pages.endpoint.url}{routes[0]} --input FILE"
    )


def _post_routes(pages: Pages) -> list[str]:
    paths = next(filter(None, (pages.value(page, "paths", dict) for page in _DESCRIPTIONS)), {})
    return [path for path, methods in paths.items() if isinstance(methods, dict) and "post" in methods]


def _pages_around(endpoint: Endpoint, transport: Transport) -> Pages:
    """The pages beside the route. Those at the origin may be a gateway's, so they count only if they describe it."""
    path = urlsplit(endpoint.url).path
    origin = endpoint.url.removesuffix(path)
    beside = Pages(replace(endpoint, url=origin + path.rpartition("/")[0]), transport)
    if (first := beside.get(_DESCRIPTIONS[0])).status is None:
        raise no_response(endpoint, first)
    if beside.endpoint.url == origin:
        return beside
    at_origin = Pages(replace(endpoint, url=origin), transport)
    return at_origin if path in (route.rstrip("/") for route in _post_routes(at_origin)) else beside


def _health(pages: Pages) -> Exchange | None:
    for path in _HEALTH_PATHS:
        health = pages.get(path)
        # Some servers hand every path to the model, and what it answers to a GET says nothing about their health.
        if says_ready(health) is not None and (
            health.status == 503 or pages.get(_NO_SUCH_PATH).status != health.status
        ):
            return health
    return None
