"""Decides whether a header, a cookie, a query parameter or a body's field is secret, and whether it is a credential.

A secret is kept out of every output. A credential is a secret that authenticates the caller, so the `auth` checks
expect a request without it to be refused. A session id that a gateway routes by is a secret but no credential.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

_WORDS = "auth|key|token|secret|cookie|passw(or)?d|passphrase|signature|credential|session|jwt|bearer"
_SECRET_NAME = re.compile(_WORDS)
_NOT_A_CREDENTIAL = re.compile(r"author\b|authority|tokens|tokenizer|cookie|session")
# A body has fields such as `keywords` and `token_healing`, so there the name must end in the word.
_SECRET_FIELD = re.compile(
    rf"\b(api|access|private|secret|auth|o)?({_WORDS}|authorization|credentials|cookies)( id| value| \d+)?$"
    r"|secret|password"
)
_MODEL_SETTING = re.compile(
    r"\b(cache key|token id|(eos|bos|eot|pad|unk|sep|cls|mask|stop|start|end|special|first|per|max|min|image) token)$"
)
_DATA = ("properties", "$defs", "instances", "inputs", "dataframe_records")
"""The fields inside these are named by a schema or a table."""
_CONVERSATION = ("messages", "input", "system", "tools", "functions", "prompt", "documents")
"""These lists are for the model, and must arrive whole: a thinking block has a `signature`, and a call any argument."""
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_KEY_LIKE_VALUE = re.compile(
    r"(Bearer|Basic) \S{8,}|(sk|hf|gsk|nvapi|xai|ghp|glpat|r8)[-_](?=[\w-]*[\dA-Z])[\w-]{16,}|AIza[\w-]{30,}"
    r"|eyJ[\w-]+\.[\w-]+\.[\w-]*|\w+://[^/\s:]*:[^/\s]+@\S+"
)
"""These are secret under any name."""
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


def is_secret_header(name: str, value: str = "") -> bool:
    return _SECRET_NAME.search(name.lower()) is not None or looks_like_a_key(value)


def is_secret_field(name: str, value: Any, parent: str = "") -> bool:
    """For a field of JSON or YAML, inside the one named `parent`. All that a secret field holds is secret."""
    if value is None or isinstance(value, bool) or parent in _DATA:
        return False
    if parent.lower().endswith("headers"):
        return is_secret_header(name, str(value))
    return _names_a_secret_field(name) or (isinstance(value, str) and looks_like_a_key(value))


@lru_cache(maxsize=1024)
def _names_a_secret_field(name: str) -> bool:
    words = _WORD_BREAK.sub(" ", name).lower().strip()
    return _SECRET_FIELD.search(words) is not None and not _MODEL_SETTING.search(words)


def looks_like_a_key(value: str) -> bool:
    return _KEY_LIKE_VALUE.fullmatch(value.strip()) is not None


def secret_fields(node: Any, name: str = "", parent: str = "", is_inside: bool = False) -> Iterator[tuple[str, str]]:
    """The name and the value of each secret in a JSON value."""
    is_secret = is_inside or is_secret_field(name, node, parent)
    if isinstance(node, dict):
        for key, value in node.items():
            yield from secret_fields(value, str(key), name, is_secret)
    elif isinstance(node, list) and name not in _CONVERSATION:
        for item in node:
            yield from secret_fields(item, name, parent, is_secret)
    elif is_secret and node is not None and not isinstance(node, bool):
        yield name, str(node)


def without_secret_fields(node: Any, name: str = "") -> Any:
    """What another server may be sent of the user's JSON."""
    if isinstance(node, dict):
        kept = (key for key, value in node.items() if not is_secret_field(str(key), value, name))
        return {key: without_secret_fields(node[key], str(key)) for key in kept}
    if isinstance(node, list) and name not in _CONVERSATION:
        return [without_secret_fields(item, name) for item in node]
    return node


def is_credential_header(name: str, value: str) -> bool:
    return _LOGIN_COOKIE.search(value) is not None if name == "cookie" else _names_a_credential(name)


def secret_variable(name: str) -> str:
    """The environment variable that stands for a secret header, field or query value in curl lines and on workers."""
    return "INFERCHECK_SECRET_" + re.sub(r"[^A-Z0-9]", "_", name.upper() or "QUERY")


def _names_a_credential(name: str) -> bool:
    name = name.lower()
    return bool(_SECRET_NAME.search(_NOT_A_CREDENTIAL.sub(" ", name))) and not _NOT_FOR_AUTHENTICATION.search(name)
