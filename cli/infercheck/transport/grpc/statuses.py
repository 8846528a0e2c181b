"""Records how a gRPC call ended, in the terms of an HTTP exchange."""

import re

import msgspec
from grpc import ChannelConnectivity, StatusCode

from infercheck.protocols.core.exchange import Ending, Exchange
from infercheck.protocols.core.judge import MAX_DOCUMENT_BYTES

_HTTP_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
"""The rest are 500: INTERNAL, UNKNOWN, DATA_LOSS, and a CANCELLED that we did not ask for."""

_NEVER_CONNECTED = (ChannelConnectivity.CONNECTING, ChannelConnectivity.TRANSIENT_FAILURE)
_OVERSIZED = re.compile(r"message larger than max \(\d+ vs\. (\d+)\)")
_LOCAL_FAULT = re.compile("Too many open files|Cannot assign requested address|No buffer space")
_CONNECT_PREAMBLE = re.compile(r"failed to connect to all addresses; last error: (\w+: )?(ipv[46]:\S+ )?")


def record_failure(
    exchange: Exchange, code: StatusCode, details: str, state: ChannelConnectivity, timeout_s: float
) -> None:
    """Records a failed call. gRPC uses the same codes for server and connection errors; the channel's state tells
    which.
    """
    # A server that is told the deadline may give up a moment before we do.
    timed_out = code in (StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED) and exchange.elapsed_s >= 0.95 * timeout_s
    oversized = _OVERSIZED.search(details) if code is StatusCode.RESOURCE_EXHAUSTED else None
    unconnected = state in _NEVER_CONNECTED and not exchange.chunks
    if timed_out and unconnected:
        exchange.ending, exchange.detail = Ending.UNREACHABLE, f"no gRPC handshake after {timeout_s:.3g} s"
    elif timed_out:
        awaited = "the response was not whole" if exchange.chunks else "no response"
        exchange.ending, exchange.detail = Ending.TIMEOUT, f"{awaited} after {timeout_s:.3g} s"
    elif oversized and int(oversized[1]) == MAX_DOCUMENT_BYTES and not details.startswith("SERVER"):
        exchange.status, exchange.ending = 200, Ending.TOO_LARGE
        exchange.detail = f"a message is larger than {MAX_DOCUMENT_BYTES >> 20} MiB"
    elif code is StatusCode.UNAVAILABLE and state is not ChannelConnectivity.READY:
        cannot_connect = Ending.LOCAL_FAULT if _LOCAL_FAULT.search(details) else Ending.UNREACHABLE
        exchange.ending = cannot_connect if unconnected else Ending.DROPPED
        exchange.detail = _CONNECT_PREAMBLE.sub("", details)
    else:
        # A request that is too large is the client's mistake, not overload.
        record_refusal(exchange, code, details, 413 if oversized else None)


def record_refusal(exchange: Exchange, code: StatusCode, details: str, status: int | None = None) -> None:
    exchange.grpc_status = code.name
    if not (exchange.request.stream and exchange.status):
        exchange.status = status or _HTTP_STATUSES.get(code, 500)
        exchange.chunks.clear()
    exchange.chunks.append((exchange.elapsed_s, msgspec.json.encode({"error": details or code.name})))
