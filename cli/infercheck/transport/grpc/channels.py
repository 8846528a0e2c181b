"""gRPC connections to one server."""

import os
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import getproxies, proxy_bypass

import grpc

from infercheck import __version__
from infercheck.protocols.core.judge import MAX_DOCUMENT_BYTES
from infercheck.transport.endpoint import Endpoint, Tls

_MOST_CALLS_A_CONNECTION = 64
"""Proxies allow 100 or 128. Beyond that gRPC queues calls in the client, which would be timed as the server's."""

_OPTIONS = {
    "grpc.enable_retries": 0,
    "grpc.service_config_disable_resolution": 1,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.max_receive_message_length": MAX_DOCUMENT_BYTES,
    # Calls fail at once during a back-off, which by default grows to two minutes and would hide a recovery.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 250,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    "grpc.primary_user_agent": f"infercheck/{__version__}",
}


class Channels:
    def __init__(self, endpoint: Endpoint) -> None:
        # gRPC reads this when its first channel is made, and otherwise logs each failed handshake to stderr.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        self._target = f"dns:///{endpoint.host_and_port}"
        self._credentials = _credentials(endpoint.tls) if endpoint.uses_tls else None
        self._options: dict[str, Any] = _OPTIONS | _proxy_options(endpoint)
        if "host" in endpoint.headers:
            self._options["grpc.default_authority"] = endpoint.headers["host"]
        self._calls: dict[grpc.Channel, int] = {}
        self._lock = threading.Lock()

    @contextmanager
    def lease(self) -> Iterator[grpc.Channel]:
        with self._lock:
            free = (channel for channel, calls in self._calls.items() if calls < _MOST_CALLS_A_CONNECTION)
            channel = next(free, None) or self._open()
            self._calls[channel] = self._calls.get(channel, 0) + 1
        try:
            yield channel
        finally:
            with self._lock:
                if channel in self._calls:
                    self._calls[channel] -= 1

    def close(self) -> None:
        with self._lock:
            channels, self._calls = self._calls, {}
        for channel in channels:
            channel.close()

    def _open(self) -> grpc.Channel:
        options = list(self._options.items())
        if self._credentials:
            return grpc.secure_channel(self._target, self._credentials, options)
        return grpc.insecure_channel(self._target, options)


def connectivity(channel: grpc.Channel) -> grpc.ChannelConnectivity:
    # The public way, `subscribe`, answers later and from a polling thread.
    try:
        number = channel._channel.check_connectivity_state(False)  # type: ignore[attr-defined]
    except ValueError:
        return grpc.ChannelConnectivity.SHUTDOWN
    return next(state for state in grpc.ChannelConnectivity if state.value[0] == number)


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    tls.context()  # Refuses unusable files with a clear message, which gRPC does not.
    authorities = tls.ca_bundle or ssl.get_default_verify_paths().cafile
    files = (authorities, tls.client_cert and (tls.client_key or tls.client_cert), tls.client_cert)
    roots, key, chain = (Path(file).read_bytes() if file else None for file in files)
    return grpc.ssl_channel_credentials(roots, key, chain)


def _proxy_options(endpoint: Endpoint) -> dict[str, Any]:
    """The same choice as for HTTP. By itself gRPC reads only the lower-case variables."""
    proxies = getproxies()
    proxy = proxies.get("https" if endpoint.uses_tls else "http") or proxies.get("all")
    if not proxy or proxy_bypass(endpoint.host_and_port) or proxy_bypass(endpoint.address[0]):
        return {"grpc.enable_http_proxy": 0}
    return {"grpc.http_proxy": proxy if "://" in proxy else f"http://{proxy}"}
