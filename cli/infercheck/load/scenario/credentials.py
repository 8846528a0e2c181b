"""Takes literal credentials out of a scenario before it is saved or sent to a worker."""

import re
from collections.abc import Callable
from typing import Any

from infercheck.inputs.secret_names import QueryParameter, is_secret_field, secret_variable
from infercheck.inputs.variables import VARIABLE
from infercheck.results.redaction import MASK

_ONLY_VARIABLE = re.compile(r"((Bearer|Basic|Token) )?\$\{\w+(:-)?\}", re.IGNORECASE)
_FREE_FORM_KEYS = ("extra", "headers", "tags", "body", "template")
"""The sections whose keys the user names."""
_DROPPED_IN = ("target", "headers", "tags")
_URL_KEYS = ("url", "target", "metrics")
_USER_INFO = re.compile(r"^(\w+://)?(.*)@", re.DOTALL)
_QUERY_PARAMETER = re.compile(r"([?&])((?:\$\{[^}]*\}|[^&])+)")
_MASKED_PARAMETER = re.compile(rf"([?&](?:([^=&?]+)=)?){re.escape(MASK)}")


def without_credentials(node: Any, key: str = "", parent: str = "", is_free_form: bool = False) -> Any:
    """A value that only names a variable stays, and is read again wherever the scenario is used."""
    if isinstance(node, str) and key in _URL_KEYS:
        return _clean_url(node)
    if (is_free_form or key == "api_key") and is_secret_field(key, node, parent):
        return _all_masked(node)
    if isinstance(node, dict):
        is_inside = is_free_form or key in _FREE_FORM_KEYS
        return {name: without_credentials(value, name, key, is_inside) for name, value in node.items()}
    if isinstance(node, list):
        return [without_credentials(item, key, parent, is_free_form) for item in node]
    return node


def _all_masked(node: Any) -> Any:
    if isinstance(node, dict):
        return {name: _all_masked(value) for name, value in node.items()}
    return list(map(_all_masked, node)) if isinstance(node, list) else _masked(str(node))


def _with_defaults(text: str, edit: Callable[[str], str]) -> str:
    return VARIABLE.sub(lambda v: f"${{{v['name']}:-{edit(v['default'])}}}" if v["default"] else v[0], text)


def _masked(text: str) -> str:
    without_defaults = _with_defaults(text, lambda _: "")
    return without_defaults if _ONLY_VARIABLE.fullmatch(without_defaults) else MASK


def _clean_url(url: str) -> str:
    url = _with_defaults(url, _clean_url)
    # The default of a variable was cleaned above, and a question mark inside it does not begin this URL's query.
    query_at = VARIABLE.sub(lambda variable: "_" * len(variable[0]), url).find("?")
    address, query = (url, "") if query_at < 0 else (url[:query_at], url[query_at:])
    match = _USER_INFO.match(address)
    if match and not re.fullmatch(r"([^:]*:)?\$\{\w+\}", match[2]):
        address = (match[1] or "") + address[match.end() :]
    return address + _QUERY_PARAMETER.sub(lambda found: found[1] + _clean_parameter(found[2]), query)


def _clean_parameter(text: str) -> str:
    parameter = QueryParameter("", text) if text.startswith("${") else QueryParameter.parse(text)
    with_defaults = parameter._replace(value=VARIABLE.sub(lambda found: found["default"] or "x", parameter.value))
    return parameter.prefix + _masked(parameter.value) if with_defaults.is_secret else text


def without_masks(node: Any, key: str = "") -> Any:
    """Prepares a scenario for a worker, which must never send the mask.

    A masked key or header is dropped, so the worker uses its own. Any other value is read from its environment.
    """
    if isinstance(node, dict):
        kept = {name: value for name, value in node.items() if value != MASK or key not in _DROPPED_IN}
        return {name: without_masks(value, name) for name, value in kept.items()}
    if node == MASK and key not in ("url", "target"):
        return f"${{{secret_variable(key)}}}"
    if isinstance(node, list):
        return [without_masks(item, key) for item in node]
    if isinstance(node, str) and key in ("url", "target"):
        # Variables do not nest, so a default that lost a secret is dropped whole.
        url = VARIABLE.sub(lambda each: f"${{{each['name']}}}" if MASK in each[0] else each[0], node)
        return _MASKED_PARAMETER.sub(lambda found: f"{found[1]}${{{secret_variable(found[2] or '')}}}", url)
    return node
