"""Reads the name, address and readiness of a KServe InferenceService or LLMInferenceService."""

import re
from dataclasses import dataclass, field
from textwrap import shorten
from typing import Any

from infercheck.errors import CouldNotTell, InfercheckError, NotReady

_PLACEHOLDER_DOMAIN = re.compile(r"\w+://[^/]*\.example\.com(:\d+)?(/.*)?")
"""KServe publishes this domain until the cluster is given one of its own."""


@dataclass(frozen=True)
class ListedTarget:
    url: str | None = field(repr=False)
    name: str | None = None
    model: str | None = None
    obstacle: InfercheckError | None = None
    """Why the list itself says that it cannot be probed."""


def service_target(service: dict[str, Any]) -> ListedTarget:
    short_name = _text(service, "metadata", "name")
    name = "/".join(filter(None, (_text(service, "metadata", "namespace"), short_name)))
    public, internal = _text(service, "status", "url"), _address(service)
    url = internal if internal and (not public or _PLACEHOLDER_DOMAIN.fullmatch(public)) else public
    mode = _text(service, "metadata", "annotations", "serving.kserve.io/deploymentMode")
    model = None
    if "ModelMesh" in (mode, _text(service, "status", "deploymentMode")):
        # All of ModelMesh's services share one address, and the model's name tells them apart.
        url, model = _text(service, "status", "components", "predictor", "restUrl") or url, short_name
    return ListedTarget(url or None, name, model, _obstacle(service, name, url))


def _address(service: dict[str, Any]) -> str:
    """An InferenceService has one address. An LLMInferenceService lists several."""
    listed = _at(service, "status", "addresses")
    addresses = (_at(service, "status", "address"), *(listed if isinstance(listed, list) else ()))
    urls = [url for each in addresses if (url := _text(each, "url"))]
    return min(urls, key=lambda url: bool(_PLACEHOLDER_DOMAIN.fullmatch(url)), default="")


def _obstacle(service: dict[str, Any], name: str, url: str) -> InfercheckError | None:
    listed = _at(service, "status", "conditions")
    conditions = {_text(each, "type"): each for each in listed} if isinstance(listed, list) else {}
    # An LLMInferenceService has no such condition, and gives it as the reason why it is not ready.
    reasons = (_text(each, "reason") for each in conditions.values() if _text(each, "status") == "False")
    is_ready = _text(conditions, "Ready", "status") == "True"
    if _text(conditions, "Stopped", "status") == "True" or (not is_ready and "Stopped" in reasons):
        hint = "Start it, or leave it out of the list with kubectl's --selector or --field-selector."
        return CouldNotTell(f"{name} has been stopped on purpose, so it was not probed", hint)
    # A list that was cut down to names and URLs has no conditions, and says nothing against probing.
    if not is_ready and (conditions or not url):
        unmet = [each for each in (conditions.get("Ready"), *conditions.values()) if _text(each, "status") != "True"]
        causes = map(_cause, (_at(service, "status", "modelStatus", "lastFailureInfo"), *unmet))
        cause = next(filter(None, causes), "its status gives no reason")
        return NotReady(f"KServe says that {name} is not ready ({cause})", "Read its events with `kubectl describe`.")
    if not url:
        return CouldNotTell(f"{name} has no URL in its status", "Check the cluster's ingress settings for KServe.")
    return None


def _cause(status: Any) -> str:
    return shorten(": ".join(filter(None, (_text(status, "reason"), _text(status, "message")))), 300)


def _at(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _text(node: Any, *keys: str) -> str:
    return value if isinstance(value := _at(node, *keys), str) else ""
