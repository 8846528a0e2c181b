"""Reads a server's health route."""

from infercheck.discovery.pages import typed_field
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.exchange import GRPC, Exchange, media_type


def says_ready(health: Exchange) -> bool | None:
    """Whether the health route reports ready. None if there is no such route."""
    return _over_grpc(health) if health.request.method == GRPC else _over_http(health)


def _over_http(health: Exchange) -> bool | None:
    if health.succeeded:
        return None if media_type(health.headers) == "text/html" else True
    # The inference protocol says "not ready" with a 400.
    unready = (health.status or 0) >= 500 or (health.status == 400 and health.request.path.startswith("/v2/"))
    return False if unready and health.status != 501 else None


def _over_grpc(health: Exchange) -> bool | None:
    """ServerReady says "not ready" under status OK."""
    if health.succeeded:
        return typed_field(parse_or_none(health.body), "ready", bool) is True
    return False if health.status == 503 else None
