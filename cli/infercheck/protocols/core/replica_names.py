"""Finds the replica that answered, in the headers that gateways and proxies add."""

from collections.abc import Mapping

from infercheck.results.redaction import excerpt

_HEADERS = (
    *("x-inference-pod", "x-gateway-destination-endpoint-served", "target-pod", "x-litellm-model-id"),
    *("x-replica", "x-replica-id", "x-pod", "x-pod-name", "x-worker", "x-worker-id", "x-instance-id", "x-server-id"),
    *("x-backend", "x-backend-server", "x-upstream", "x-upstream-addr", "x-upstream-host", "x-served-by"),
    *("x-envoy-upstream-remote-address", "azureml-model-deployment"),
)
_KNOWN = frozenset(_HEADERS)
_LONGEST = 80


def replica_name(headers: Mapping[str, str], named: str | None) -> str | None:
    """`named` is the header that the user chose, in lower case."""
    if named is None and _KNOWN.isdisjoint(headers):
        return None
    value = headers.get(named) if named else next(filter(None, map(headers.get, _HEADERS)), None)
    # After a retry, nginx lists every upstream that it tried.
    return excerpt(value.rpartition(",")[2].strip(), _LONGEST) if value else None
