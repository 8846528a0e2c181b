"""What a browser requires before it lets a page on another origin send a request, and read the reply."""

from dataclasses import replace

from infercheck.probe.client.observation import Attempt, Observation, Purpose
from infercheck.probe.profiles.faults import Broken, Trouble
from infercheck.probe.profiles.requests import Wording
from infercheck.probe.profiles.stand_in import StandIn
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.reply import Reply
from infercheck.results.redaction import excerpt

_HEADERS = ("authorization", "content-type")


def call_from_a_page(client: StandIn) -> None:
    """Raises Broken."""
    session, body = client.route.session, client.body(Wording(client.usage, "Name a fruit."), True)
    post = client.attempt("a request from a page", body).request
    origin = session.server.endpoint.headers_for(post)["origin"]
    asks = {"access-control-request-method": "POST", "access-control-request-headers": ",".join(_HEADERS)}
    request = Request("OPTIONS", post.path, headers={"origin": origin, **asks})
    # A browser sends no credentials with its preflight.
    exchange = session.read(request, with_key=False)
    attempt = Attempt("browser: the preflight", request, Purpose.OWN, endpoint=session.server.endpoint.with_key(None))
    preflight = Observation(attempt, exchange, Reply())
    if not exchange.succeeded or exchange.redirects:
        answer = "a redirect" if exchange.redirects else exchange.status_name or "no answer"
        _fail(client, preflight, f"the CORS preflight gets {answer}")
    _require_origin(client, preflight, origin, "the CORS preflight")
    allowed = {name.strip().lower() for name in exchange.headers.get("access-control-allow-headers", "").split(",")}
    needed = _HEADERS if session.server.endpoint.has_credentials else _HEADERS[1:]
    if missing := [name for name in needed if not allowed & {name, "*"}]:
        _fail(client, preflight, f"the CORS preflight does not allow the header {missing[0]}")
    _require_origin(client, client.send_briefly("a request from a page", body), origin, "the reply")


def _require_origin(client: StandIn, observation: Observation, origin: str, what: str) -> None:
    allowed = observation.exchange.headers.get("access-control-allow-origin")
    if allowed is None:
        _fail(client, observation, f"{what} has no Access-Control-Allow-Origin")
    elif allowed.strip() not in ("*", origin):
        _fail(client, observation, f"{what} allows the origin {excerpt(allowed, 60)}, and not {origin}")


def _fail(client: StandIn, observation: Observation, reason: str) -> None:
    expected = "a 2xx whose Access-Control-Allow headers let the page in"
    raise Broken(replace(client.fault(Trouble.CROSS_ORIGIN, observation, expected, reason), observed=reason))
