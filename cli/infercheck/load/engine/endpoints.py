"""Builds an endpoint from a scenario's target and this machine's connection flags."""

from pathlib import Path

from infercheck.load.engine.messages import ConnectionFlags
from infercheck.load.scenario.target import TargetSettings
from infercheck.transport.endpoint import Endpoint, Tls


def endpoint_of(target: TargetSettings, connection: ConnectionFlags, timeout_s: float = 30.0) -> Endpoint:
    key = connection.changing_key or connection.api_key
    return target.endpoint(key, connection.headers, tls_of(connection), timeout_s)


def tls_of(connection: ConnectionFlags) -> Tls:
    ca_bundle, cert, key = (
        Path(f) if f else None for f in (connection.ca_bundle, connection.client_cert, connection.client_key)
    )
    return Tls(ca_bundle, cert, key, connection.insecure)
