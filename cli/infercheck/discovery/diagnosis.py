"""Error messages for a server that cannot be used at all."""

from infercheck.discovery.server import KeyRefused
from infercheck.errors import CouldNotTell
from infercheck.protocols.core.error_bodies import message_of
from infercheck.protocols.core.exchange import Ending, Exchange, media_type
from infercheck.protocols.core.privacy import plain_opening
from infercheck.results.redaction import excerpt
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.http.client import ONLY_HTTP2

_REASON_HEADERS = ("x-ext-auth-reason", "x-forbidden-reason")
_AUTH_REASONS = {
    "credential not found": "no key reached the gateway",
    "not authenticated": "the key is not valid",
    "not authorized": "the key is valid but lacks permission",
    "forbidden": "the caller lacks permission",
}


def answer_of(exchange: Exchange) -> str:
    """What came back, in a few words."""
    if exchange.status is None:
        return excerpt(exchange.detail)
    is_page = media_type(exchange.headers) == "text/html"
    words = "an HTML page" if is_page else excerpt(message_of(exchange.body), 200)
    if exchange.request.private and not is_page:
        words = plain_opening(words, exchange.request)
    return f"{exchange.status_name}: {words}" if words else f"{exchange.status_name} with no body"


def auth_reason(exchange: Exchange) -> str | None:
    """Why a key was refused, where the gateway says."""
    stated = next((f"{name}: {exchange.headers[name]}" for name in _REASON_HEADERS if name in exchange.headers), "")
    text = (stated.partition(":")[2] or message_of(exchange.body)).lower()
    meaning = next((meaning for sign, meaning in _AUTH_REASONS.items() if sign in text), None)
    return "; ".join(filter(None, (excerpt(stated, 200), meaning))) or None


def key_refused(endpoint: Endpoint, exchange: Exchange) -> KeyRefused:
    reason = auth_reason(exchange)
    answer = answer_of(exchange) + (f"; {reason}" if reason else "")
    if endpoint.has_credentials:
        return KeyRefused(f"{endpoint.url} refuses the key ({answer})", "Check --api-key or INFERCHECK_API_KEY.")
    return KeyRefused(f"{endpoint.url} needs a key ({answer})", "Give it with --api-key or INFERCHECK_API_KEY.")


def no_response(endpoint: Endpoint, exchange: Exchange) -> CouldNotTell:
    detail = excerpt(exchange.detail)
    if exchange.ending is Ending.LOCAL_FAULT:
        return CouldNotTell(f"this machine cannot open a connection: {detail}", "Raise `ulimit -n`, or free ports.")
    if exchange.detail == ONLY_HTTP2:
        hint = "Use a port or gateway that also takes HTTP/1.1. `infercheck probe` works on this one as it is."
        return CouldNotTell(f"{endpoint.url} speaks only HTTP/2, and load is sent over HTTP/1.1", hint)
    if exchange.ending is Ending.TIMEOUT:
        return CouldNotTell(f"{endpoint.url} accepts connections but does not answer: {detail}", "Read its log.")
    if exchange.ending is not Ending.UNREACHABLE:
        other = "A client certificate may be required" if endpoint.uses_tls else "If it speaks TLS, use https://"
        return CouldNotTell(f"{endpoint.url} does not answer in HTTP: {detail}", f"{other}; for gRPC, use grpc://.")
    hint = "Check that the server is running, and that the host and port are right."
    if "CERTIFICATE_VERIFY_FAILED" in detail:
        hint = "Give the certificate of its CA with --ca-bundle, or skip verification with --insecure."
    elif "SSL" in detail:
        hint = "If the server speaks plain HTTP, use http://. If it wants a client certificate, give --client-cert."
    elif endpoint.is_proxied:
        hint = "Check the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or put this host in NO_PROXY."
        return CouldNotTell(f"cannot connect to {endpoint.url} through the proxy: {detail}", hint)
    return CouldNotTell(f"cannot connect to {endpoint.url}: {detail}", hint)


def nothing_recognised(endpoint: Endpoint, exchange: Exchange, hint: str | None = None) -> CouldNotTell:
    asked = f"{exchange.request.method} {exchange.request.path}"
    if location := exchange.headers.get("location"):
        hint = "Give the final URL. infercheck does not follow a redirect to another address, or a loop of redirects."
        return CouldNotTell(f"{endpoint.url} redirects {asked} to {excerpt(location.partition('?')[0])}", hint)
    if exchange.status == 429:
        return CouldNotTell(f"{endpoint.url} keeps rate-limiting requests ({answer_of(exchange)})", "Try again later.")
    if exchange.status == 400 and b"https" in exchange.body.lower() and not endpoint.uses_tls:
        return CouldNotTell(f"{endpoint.url} is a TLS port", "Use https://.")
    answer = f": {excerpt(exchange.detail)}" if exchange.detail else f" gave {answer_of(exchange)}"
    hint = hint or (
        "Check the port and any path prefix. If the server lists no models, name one with --model. If it has a JSON "
        "route of its own, give that route's URL and --input FILE."
    )
    return CouldNotTell(f"no model server recognised at {endpoint.url} ({asked}{answer})", hint)
