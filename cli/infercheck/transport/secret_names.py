"""Decides from its name whether a header or a query parameter is secret, and whether it is a credential.

A secret is kept out of every output. A credential is a secret that authenticates the caller, so the `auth` checks
expect a request without it to be refused. A session id that a gateway routes by is a secret but no credential.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie|password|signature|credential|session|jwt")
_CREDENTIAL = re.compile(r"auth(?!or\b|ority)|key|token(?!s|izer)|secret|password|signature|credential|jwt")
_NOT_FOR_AUTHENTICATION = re.compile(
    r"idempoten|rout(e|ing)[-_]?key|cache|affinity|sticky|partition|shard|hash|trace|request[-_]?key|session[-_]?key"
    r"|[cx]srf|limit|budget"
)
_LOGIN_COOKIE = re.compile(r"(auth|token|jwt|key|sess)[^=;]*=", re.IGNORECASE)
_HARMLESS_PARAMETERS = frozenset(
    {"api-version", "version", "model", "model-name", "model-version", "deployment", "region", "format", "alt", "beta"}
)
_PLAIN_VALUE = re.compile(r"[\w.:/@+-]*")


class QueryParameter(NamedTuple):
    """One parameter as it was typed, still percent-encoded. A bare word in a query is a value without a name."""

    name: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "QueryParameter":
        name, equals, value = text.partition("=")
        # In `?c2VjcmV0==` the equals signs are base64 padding, and what precedes them is no name.
        is_bare = not equals or (not value.strip("=") and len(name) >= 16)
        return cls("", text) if is_bare else cls(name, value)

    @property
    def prefix(self) -> str:
        return f"{self.name}=" if self.name else ""

    @property
    def text(self) -> str:
        return self.prefix + self.value

    @property
    def is_secret(self) -> bool:
        """Gateways take keys under any name, so only a parameter that is known to be harmless is not secret."""
        harmless = self.name.lower().replace("_", "-") in _HARMLESS_PARAMETERS
        return bool(self.value) and not (harmless and _PLAIN_VALUE.fullmatch(unquote(self.value)))

    @property
    def is_credential(self) -> bool:
        # Azure Functions take their key as `code`, and signed URLs carry `sig`.
        return bool(self.value) and (self.name.lower() in ("code", "sig") or _names_a_credential(self.name))


def query_parameters(query: str) -> Iterator[QueryParameter]:
    return map(QueryParameter.parse, filter(None, query.split("&")))


def is_secret_header(name: str) -> bool:
    return _SECRET_HEADER.search(name.lower()) is not None


def is_credential_header(name: str, value: str) -> bool:
    return _LOGIN_COOKIE.search(value) is not None if name == "cookie" else _names_a_credential(name)


def secret_variable(name: str) -> str:
    """The environment variable that stands for a secret header or query value in curl lines and on workers."""
    return "INFERCHECK_SECRET_" + re.sub(r"[^A-Z0-9]", "_", name.upper() or "QUERY")


def _names_a_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name.lower())) and not _NOT_FOR_AUTHENTICATION.search(name.lower())
