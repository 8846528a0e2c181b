"""Replays a recorded stream through httpx-sse, to say what an application would have seen of it.

This only explains a finding. The judge has already decided, from more than such a client keeps.
"""

import httpx
from httpx_sse import EventSource, SSEError

from infercheck.protocols.core.exchange import Ending, Exchange, media_type
from infercheck.protocols.core.framing import SseSplitter
from infercheck.protocols.core.protocol import Protocol
from infercheck.results.redaction import excerpt

_CLIENT = "A standard SSE client (httpx-sse)"
_ENDINGS = {
    Ending.COMPLETE: " and raises no error",
    Ending.DROPPED: ", then a connection error",
    Ending.TIMEOUT: ", then waits until its own timeout",
    Ending.UNDECODABLE: ", then a decoding error",
}
"""Where we ended the stream ourselves, what a client would have got is unknown."""


def client_view(protocol: Protocol, exchange: Exchange) -> str | None:
    """Returns None unless the exchange is a stream of server-sent events with a success status."""
    is_sse = exchange.request.stream and protocol.splitter and issubclass(protocol.splitter, SseSplitter)
    if not (is_sse and exchange.succeeded and exchange.ending in _ENDINGS):
        return None
    # The recorded body has been decompressed, so its other headers no longer describe it.
    headers = {b"content-type": exchange.headers.get("content-type", "").encode(errors="replace")}
    try:
        events = list(EventSource(httpx.Response(200, headers=headers, content=exchange.body)).iter_sse())
    except SSEError:
        content_type = excerpt(media_type(exchange.headers), 60) or "missing"
        return f"{_CLIENT} gets 0 events and raises an error, because the content type is {content_type}."
    seen = f"{_CLIENT} gets {len(events):,} event{'' if len(events) == 1 else 's'}{_ENDINGS[exchange.ending]}."
    if not events or exchange.request.private:
        return seen
    return f"{seen} The last event's data is: {excerpt(events[-1].data, 120) or '(empty)'}"
