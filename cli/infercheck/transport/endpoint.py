"""Where requests go, and with which credentials."""

import errno
import os
import re
import ssl
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, unquote_plus, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from infercheck import __version__
from infercheck.errors import InputError
from infercheck.inputs.secret_names import is_credential_header, is_secret_header, looks_like_a_key, query_parameters
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.own_text import OwnText
from infercheck.results.redaction import keep_private, keep_secret
from infercheck.transport.masking import keep_value_secret
from infercheck.transport.renewed_key import ChangingKey

LOCAL_ERRNOS = frozenset({errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM})
"""Connection failures that are this machine's fault."""

_DEFAULT_PORTS = {"http": 80, "https": 443, "grpc": 80, "grpcs": 443}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


@dataclass(frozen=True)
class Tls:
    ca_bundle: Path | None = None
    client_cert: Path | None = None
    client_key: Path | None = None
    insecure: bool = False

    def context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_bundle or os.environ.get("SSL_CERT_FILE") or None)
            if self.client_cert:
                context.load_cert_chain(self.client_cert, self.client_key)
        except OSError as error:
            files = (self.ca_bundle or os.environ.get("SSL_CERT_FILE"), self.client_cert, self.client_key)
            names = ", ".join(str(file) for file in files if file)
            raise InputError(f"cannot use {names}: {error.strerror or error}", "TLS files must be PEM.") from error
        if self.insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


@dataclass(frozen=True)
class Endpoint:
    url: str
    """Scheme, host, port and any path prefix. No trailing slash and no credentials."""
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: str = field(default="", repr=False)
    """Added to every request, for gateways that route by it."""
    tls: Tls = Tls()
    timeout_s: float = 30.0
    changing_key: ChangingKey | None = field(default=None, repr=False, compare=False)
    """Where there is one, `api_key` is only its first value."""
    ends_with_slash: bool = False
    """The URL was typed with a trailing slash, which is part of an `http-json` route."""
    body_secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The secret values among the user's fields for this server, each with its field's name."""
    own_texts: tuple[OwnText, ...] = field(default=(), repr=False, compare=False)
    """The user's samples for this server. A request that holds text of theirs is private."""

    @classmethod
    def parse(
        cls,
        typed: str,
        api_key: str | ChangingKey | None = None,
        headers: Mapping[str, str] | None = None,
        tls: Tls | None = None,
        timeout_s: float = 30.0,
    ) -> "Endpoint":
        """Accept a URL as people type it, and mark every credential as secret."""
        typed = typed.strip()
        try:
            parts = urlsplit(typed if "://" in typed else f"http://{typed}")
            host = parts.netloc.rpartition("@")[2]
            httpx.URL(f"http://{host}{parts.path}")
            valid = parts.scheme in _DEFAULT_PORTS and parts.hostname and parts.port != 0 and " " not in host
        except (ValueError, httpx.InvalidURL):
            valid = False
        if not valid:
            shown = re.sub(r"[^/]*@", "", typed).partition("?")[0]
            raise InputError(
                f"{shown!r} is not a usable URL", "Examples: localhost:8000, https://host/v1, grpc://host:8001"
            )
        all_headers = {name.strip().lower(): value.strip() for name, value in (headers or {}).items()}
        if parts.username is not None:
            password = unquote(parts.password or "")
            keep_secret(password or parts.username)
            basic = b64encode(f"{unquote(parts.username)}:{password}".encode()).decode()
            all_headers.setdefault("authorization", f"Basic {basic}")
        _keep_query_secret(parts.query)
        for segment in filter(looks_like_a_key, parts.path.split("/")):
            keep_secret(segment)
        changing_key = api_key if isinstance(api_key, ChangingKey) else None
        key = api_key.value if isinstance(api_key, ChangingKey) else (api_key or "").strip() or None
        _check_headers(all_headers, key)
        url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        return cls(
            url,
            key,
            all_headers,
            parts.query,
            tls or Tls(),
            timeout_s,
            ends_with_slash=parts.path.endswith("/"),
            changing_key=changing_key,
        )

    @property
    def current_key(self) -> str | None:
        return self.changing_key.value if self.changing_key else self.api_key

    @property
    def is_grpc(self) -> bool:
        return self.url.startswith("grpc")

    @property
    def is_proxied(self) -> bool:
        proxies = getproxies()
        host, port = self.address
        named = proxies.get("https" if self.uses_tls else "http") or proxies.get("all")
        return bool(named) and not self.is_grpc and not (proxy_bypass(host) or proxy_bypass(f"{host}:{port}"))

    @property
    def uses_tls(self) -> bool:
        return self.url.startswith(("https", "grpcs"))

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or _DEFAULT_PORTS[parts.scheme]

    @property
    def host_and_port(self) -> str:
        host, port = self.address
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    @property
    def has_credentials(self) -> bool:
        """Whether the caller authenticates. A secret that only routes the request does not count."""
        in_headers = any(is_credential_header(name, value) for name, value in self.headers.items())
        return bool(self.api_key) or in_headers or any(each.is_credential for each in query_parameters(self.query))

    @property
    def has_secret_headers(self) -> bool:
        return bool(self.api_key) or any(is_secret_header(name, value) for name, value in self.headers.items())

    def marked(self, request: Request) -> Request:
        for own in self.own_texts:
            request = own.marked(request)
        return request

    def url_for(self, path: str) -> str:
        return self.url + path + (("&" if "?" in path else "?") + self.query if self.query else "")

    def headers_for(self, request: Request) -> dict[str, str]:
        headers = {}
        if not self.is_grpc:
            headers["user-agent"] = f"infercheck/{__version__}"
            if request.body is not None:
                headers["content-type"] = "application/json"
        if key := self.current_key:
            headers["authorization"] = f"Bearer {key}"
            if request.key_header:
                headers[request.key_header] = key
        return headers | dict(self.headers) | dict(request.headers)

    def with_key(self, api_key: str | None) -> "Endpoint":
        """The same endpoint with no credential but this key."""
        headers = {name: value for name, value in self.headers.items() if not is_credential_header(name, value)}
        query = "&".join(each.text for each in query_parameters(self.query) if not each.is_credential)
        return replace(self, api_key=api_key, changing_key=None, headers=headers, query=query)


def _keep_query_secret(query: str) -> None:
    for parameter in query_parameters(query):
        if parameter.is_secret:
            keep = keep_secret if parameter.is_credential else keep_private
            for spelling in (parameter.value, unquote(parameter.value), unquote_plus(parameter.value)):
                keep(spelling)
            if parameter.name and not parameter.is_credential:
                # A value too short to mask on its own is still masked where a server repeats the URL.
                keep_secret(parameter.text)


def _check_headers(headers: Mapping[str, str], api_key: str | None) -> None:
    if api_key:
        keep_secret(api_key)
        if not _HEADER_VALUE.fullmatch(api_key):
            raise InputError("the API key holds a line break or a character outside ASCII")
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise InputError("a header's name holds a character that HTTP forbids", "Write headers as 'Name: value'.")
        if not _HEADER_VALUE.fullmatch(value):
            raise InputError(f"the header {name} holds a line break or a character outside ASCII")
        if is_secret_header(name, value):
            keep_value_secret(name, value)
