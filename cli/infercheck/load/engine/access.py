"""From a scenario's target and this machine's flags to an endpoint."""

from pathlib import Path

from infercheck.load.engine.messages import Access
from infercheck.load.scenario.target import Target
from infercheck.transport.endpoint import Endpoint, Tls


def endpoint_of(target: Target, access: Access, timeout_s: float = 30.0) -> Endpoint:
    return target.endpoint(access.api_key, access.headers, tls_of(access), timeout_s)


def tls_of(access: Access) -> Tls:
    ca_bundle, cert, key = (Path(f) if f else None for f in (access.ca_bundle, access.client_cert, access.client_key))
    return Tls(ca_bundle, cert, key, access.insecure)
