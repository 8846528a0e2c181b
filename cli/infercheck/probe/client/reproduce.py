"""The curl or grpcurl line that sends one of the probe's requests again."""

import math

from infercheck.probe.client.observation import Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.exchange import GRPC, Ending, Exchange, Request
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.reproduce import KEY_VARIABLE, SaveBody, curl_line


def command_for(route: ModelRoute, observation: Observation, curl_flags: str = "", inline: bool = False) -> str:
    """A shell command that sends the request again. Unless `inline`, it may read a long body from a file in --out."""
    attempt = observation.attempt
    flags = f"{curl_flags or _time_limit(observation)} {'-L' if observation.exchange.redirects else ''}"
    endpoint = attempt.endpoint or route.session.server.endpoint
    flags += version_flag(endpoint, observation.exchange)
    save = None if inline else route.session.settings.save_body
    return command_line(endpoint, attempt.request, attempt.key_variable, flags, save)


def version_flag(endpoint: Endpoint, exchange: Exchange) -> str:
    """curl chooses HTTP/2 by itself only over TLS."""
    return " --http2-prior-knowledge" if exchange.http2 and not endpoint.uses_tls else ""


def _time_limit(observation: Observation) -> str:
    """A time limit for the `curl` line of a request that we gave up on, since it may never end."""
    elapsed_s = math.ceil(observation.exchange.elapsed_s)
    if observation.hung:
        return f"--max-time {elapsed_s}"
    return (
        f"--max-time {2 * elapsed_s}" if observation.exchange.ending in (Ending.DISCONNECTED, Ending.TOO_LARGE) else ""
    )


def command_line(
    endpoint: Endpoint,
    request: Request,
    key_variable: str | None = KEY_VARIABLE,
    flags: str = "",
    save: SaveBody | None = None,
) -> str:
    if request.method == GRPC:
        from infercheck.transport.reproduce import grpcurl_line

        return grpcurl_line(endpoint, request, key_variable, save)
    return curl_line(endpoint, request, key_variable, flags, save)
