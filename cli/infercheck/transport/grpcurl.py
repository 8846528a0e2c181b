"""A shell command that repeats a gRPC call. Credentials appear only as environment variables."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from infercheck.protocols.exchange import Request
from infercheck.transport import proto_files
from infercheck.transport.curl import KEY_VARIABLE, body_words, header_words
from infercheck.transport.endpoint import Endpoint


def grpcurl_line(endpoint: Endpoint, request: Request, key_variable: str | None = KEY_VARIABLE) -> str:
    """With no `key_variable` the key is written out, which is for a made-up one."""
    words = ["grpcurl", *_tls_flags(endpoint)]
    if proto := proto_files.BY_SERVICE.get(proto_files.service_of(request.path)):
        words += ['-import-path "$(infercheck protos)" -proto', proto]
    headers = dict(endpoint.headers)
    if authority := headers.pop("host", None):
        words += ["-authority", shlex.quote(authority)]
    for header in header_words(replace(endpoint, headers=headers), request, key_variable):
        words += ["-H", header]
    source, body = body_words(request)
    return source + " ".join(
        [*words, "-d", body or "@", shlex.quote(endpoint.host_and_port), shlex.quote(request.path[1:])]
    )


def _tls_flags(endpoint: Endpoint) -> Iterator[str]:
    if not endpoint.uses_tls:
        yield "-plaintext"
        return
    tls = endpoint.tls
    if tls.insecure:
        yield "-insecure"
    key = tls.client_cert and (tls.client_key or tls.client_cert)
    for flag, file in (("-cacert", tls.ca_bundle), ("-cert", tls.client_cert), ("-key", key)):
        if file:
            yield f"{flag} {shlex.quote(str(file))}"
