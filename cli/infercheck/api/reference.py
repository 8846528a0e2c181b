"""Reads the probe's `reference` and the arguments that go with it."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from infercheck.api import arguments
from infercheck.api.arguments import PathLike
from infercheck.api.comparing import read_baseline
from infercheck.errors import InputError

if TYPE_CHECKING:
    from infercheck.discovery.plain_json import OwnRequest
    from infercheck.probe.settings import Reference
    from infercheck.results.probe import ProbeResult
    from infercheck.transport.endpoint import Tls

# A scheme, a port or a domain marks a URL. A mistyped file name must not be looked up as a host.
_URL = re.compile(r"\w+://.*|[^/\\]*:\d+([/?].*)?|(localhost|[\w-]+(\.[\w-]+){2,})(/.*)?")


def read_saved_reference(source: "ProbeResult | PathLike | None", model: str | None) -> "Reference | None":
    """None if there is no reference, or if it is a URL."""
    from infercheck.probe.drift.sources import saved_reference
    from infercheck.results.probe import ProbeResult

    if source is None and model:
        raise InputError("--reference-model needs --reference")
    if source == "":
        raise InputError("--reference is empty", "Give a URL, or the result.json of a probe.")
    if isinstance(source, str) and _is_url(source.strip()):
        return None
    result = read_baseline(source, ProbeResult)
    return saved_reference(result, model) if result else None


def open_live_reference(
    url: object, key: str | None, model: str | None, tls: "Tls", timeout_s: float, own: "OwnRequest"
) -> "Reference | None":
    """It gets none of the target's key and headers."""
    from infercheck.probe.drift.sources import live_reference
    from infercheck.transport.endpoint import Endpoint

    if not isinstance(url, str):
        return None
    own_key = arguments.key(key, "INFERCHECK_REFERENCE_KEY")
    return live_reference(Endpoint.parse(url, own_key, tls=tls, timeout_s=timeout_s), model, own)


def _is_url(typed: str) -> bool:
    return bool(_URL.fullmatch(typed)) and not (
        "://" not in typed and (typed.lower().endswith(".json") or Path(typed).exists())
    )


def checked_limit(limit: float | None) -> float | None:
    if limit is not None and not (isinstance(limit, int | float) and 0 < limit < 1):
        raise InputError(f"--drift-limit must be a distance between 0 and 1, such as 0.1, not {limit!r}")
    return limit
