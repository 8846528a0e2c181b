"""Repeats a request with a credential other than the user's."""

from dataclasses import replace

from infercheck.probe.client.observation import Attempt
from infercheck.probe.client.route import ModelRoute

WRONG_KEY = "infercheck-wrong-key"
FORBIDDEN_KEY_VARIABLE = "INFERCHECK_FORBIDDEN_KEY"


def with_credential(route: ModelRoute, attempt: Attempt, key: str | None, variable: str | None = None) -> Attempt:
    """`variable` stands for the key in the command that reproduces the request; a made-up key needs none."""
    own = route.session.server.endpoint
    endpoint = own.with_key(key)
    # A gateway that reads its key from a header of its own must find the wrong one there.
    custom = [name for name in own.headers if name not in endpoint.headers and name != "authorization"]
    if key and custom and not own.api_key:
        attempt = replace(attempt, request=replace(attempt.request, key_header=custom[0]))
    return replace(attempt, endpoint=endpoint, key_variable=variable)
