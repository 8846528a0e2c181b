"""Takes literal credentials out of a scenario before it is saved or sent to a worker."""

import re
from collections.abc import Callable
from typing import Any

from infercheck.inputs.variables import VARIABLE
from infercheck.results.redaction import MASK
from infercheck.transport.endpoint import is_credential

# Narrower than for headers, since a body has fields such as max_tokens.
_SECRET_FIELD = re.compile(
    r"(api|access|private)[-_]?key|secret|password|credential|authorization|(^|access|auth|api|session|hf)[-_]?token$"
)
_ONLY_VARIABLE = re.compile(r"((Bearer|Basic|Token) )?\$\{\w+(:-)?\}", re.IGNORECASE)
_USER_INFO = re.compile(r"^(\w+://)?(.*)@", re.DOTALL)
_QUERY_PAIR = re.compile(r"([?&])([^=&]+)=((?:\$\{[^}]*\}|[^&}])*)")


def without_credentials(node: Any, key: str = "", parent: str = "") -> Any:
    """A value that only names a variable stays, and is read again wherever the scenario is used."""
    if isinstance(node, dict):
        return {name: without_credentials(value, name, key) for name, value in node.items()}
    if isinstance(node, list):
        return [without_credentials(item, key, parent) for item in node]
    if node is not None and (is_credential(key) if parent == "headers" else _SECRET_FIELD.search(key.lower())):
        return _masked(str(node))
    if isinstance(node, str) and key in ("url", "target", "metrics"):
        return _clean_url(node)
    return node


def _with_defaults(text: str, edit: Callable[[str], str]) -> str:
    return VARIABLE.sub(lambda v: f"${{{v['name']}:-{edit(v['default'])}}}" if v["default"] else v[0], text)


def _masked(text: str) -> str:
    without_defaults = _with_defaults(text, lambda _: "")
    return without_defaults if _ONLY_VARIABLE.fullmatch(without_defaults) else MASK


def _clean_url(url: str) -> str:
    address, mark, query = _with_defaults(url, _clean_url).partition("?")
    match = _USER_INFO.match(address)
    if match and not re.fullmatch(r"([^:]*:)?\$\{\w+\}", match[2]):
        address = (match[1] or "") + address[match.end() :]
    return address + _QUERY_PAIR.sub(
        lambda pair: f"{pair[1]}{pair[2]}={_masked(pair[3])}" if is_credential(pair[2]) else pair[0], mark + query
    )


def without_masks(node: Any) -> Any:
    """Drops what was masked, so that a worker falls back on its own key instead of sending the mask."""
    if isinstance(node, dict):
        return {key: without_masks(value) for key, value in node.items() if value != MASK}
    return [without_masks(item) for item in node] if isinstance(node, list) else node
