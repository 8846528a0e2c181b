"""Lists where the server's root may be, given a URL as the user typed it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from urllib.parse import unquote, urlsplit

from infercheck.protocols.http_json.sample import HTTP_JSON
from infercheck.protocols.registry import PROTOCOLS
from infercheck.transport.endpoint import Endpoint

_READ_ROUTES = (
    "/v1",
    "/v2",
    "/api",
    "{root}/models",
    "/v1/models/{model}",
    "/v2/models",
    "/v2/models/{model}",
    "/v2/models/{model}/ready",
    "/v2/health/ready",
    "/v2/health/live",
    "/api/tags",
    "/health",
    "/info",
    "/docs",
)


@dataclass(frozen=True)
class Root:
    endpoint: Endpoint
    model: str | None = None
    api_root: str = "/v1"
    only_if_kserve: bool = False


def possible_roots(endpoint: Endpoint) -> list[Root]:
    """The likeliest first. A path that looks like a route may also be a gateway's prefix."""
    path = urlsplit(endpoint.url).path
    origin = endpoint.url.removesuffix(path)
    matches = [match for pattern in _route_patterns() if (match := pattern.search(path))]
    roots = [Root(endpoint)]
    if matches:
        longest = min(matches, key=lambda match: match.start())
        found = longest.groupdict()
        base = replace(endpoint, url=origin + path[: longest.start()])
        roots.insert(0, Root(base, unquote(found.get("model") or "") or None, found.get("root", "/v1")))
    if roots[0].endpoint.url.endswith("/openai") and path:
        parent = replace(endpoint, url=roots[0].endpoint.url.removesuffix("/openai"))
        roots.insert(0, Root(parent, roots[0].model, only_if_kserve=True))
    return roots


def _route_patterns() -> Iterator[re.Pattern[str]]:
    known = (each for each in PROTOCOLS if not each.is_grpc and each.name != HTTP_JSON)
    templates = {path for each in known for path in (each.path, each.stream_path) if path}
    groups = {"root": "(?P<root>/v1|)", "model": "(?P<model>[^/:]+)", "version": "[^/]+"}
    for template in sorted(templates.union(_READ_ROUTES)):
        yield re.compile(template.format(**groups) + "$")
