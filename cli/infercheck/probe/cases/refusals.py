"""Builds the request of an `expect` entry that must be refused, and compares the refusal with the entry."""

from infercheck.probe.cases.credentials import FORBIDDEN_KEY_VARIABLE, WRONG_KEY, with_credential
from infercheck.probe.cases.expectations import attempt_for
from infercheck.probe.client.observation import Attempt, Observation, quoted
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.expectation import Expectation, NamedKey
from infercheck.protocols.core.error_bodies import message_of

_REASON_HEADERS = ("x-ext-auth-reason", "www-authenticate")
"""Where Authorino, and gateways that follow RFC 6750, say why they refused."""


def refused_attempt(route: ModelRoute, expectation: Expectation) -> Attempt:
    attempt = attempt_for(route, expectation)
    match expectation.refuses:
        case NamedKey.OWN:
            return attempt
        case NamedKey.NONE:
            return with_credential(route, attempt, None)
        case NamedKey.WRONG:
            return with_credential(route, attempt, WRONG_KEY)
    return with_credential(route, attempt, expectation.refuses, FORBIDDEN_KEY_VARIABLE)


def refusal_mismatch(expectation: Expectation, observation: Observation) -> tuple[str, str] | None:
    """Returns what was expected and what was observed, if they differ."""
    if wanted := _missed_status(expectation, observation):
        return wanted, observation.summary
    reason, header, headers = expectation.reason, expectation.reason_header, observation.exchange.headers
    if header:
        value = headers.get(header.lower())
        if value is None or (reason or "") not in value:
            expected = f"{quoted(reason)} in the header {header}" if reason else f"the header {header}"
            found = "without that header" if value is None else f"with {header}: {quoted(value, 200)}"
            return expected, f"{observation.exchange.status_name} {found}"
    elif reason:
        in_headers = {name: headers[name] for name in _REASON_HEADERS if name in headers}
        body = observation.exchange.body
        # The message is the body's error with its JSON escapes undone.
        texts = (body.decode(errors="replace"), message_of(body), *in_headers.values())
        if not any(reason in text for text in texts):
            shown = (f"{name}: {quoted(value, 200)}" for name, value in in_headers.items())
            return f"a refusal that says {quoted(reason)}", "; ".join((observation.summary, *shown))
    return None


def _missed_status(expectation: Expectation, observation: Observation) -> str | None:
    if expectation.refuses == NamedKey.OWN and not expectation.status:
        # With a working key, 401 or 429 would turn away any request, and so shows nothing about this one.
        is_refused = observation.refused and observation.status not in (401, 429)
        return None if is_refused else "a 4xx status other than 401 or 429"
    statuses = [expectation.status] if expectation.status else [401, 403]
    return None if observation.status in statuses else " or ".join(map(str, statuses))
