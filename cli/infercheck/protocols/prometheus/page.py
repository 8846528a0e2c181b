"""Reads one page of Prometheus text."""

import math
import re
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families

from infercheck.protocols.prometheus.names import COUNTERS, GAUGES

Page = dict[str, dict[str, float]]
"""By our name for a figure, then by series."""

_FIGURES = GAUGES | COUNTERS
_MOST_SERIES = 5000
_NAMES = {source.name for sources in _FIGURES.values() for source in sources}
# The parser is slow and most of a page is histogram buckets, so it sees only the lines that we want.
_WANTED = re.compile(
    rf"^(?P<name>{'|'.join(name.replace('_', '[_:]', 1) for name in _NAMES)})(?:_total)?[{{ \t].{{1,4000}}$", re.M
)


def read_page(url: str, body: bytes) -> Page:
    by_name: Page = {}
    for count, match in enumerate(_WANTED.finditer(body.decode(errors="replace"))):
        if count == _MOST_SERIES:
            raise ValueError(f"it has more than {_MOST_SERIES:,} series of interest")
        with suppress(ValueError, IndexError, OverflowError):
            (sample,) = next(iter(text_string_to_metric_families(match[0]))).samples
            if math.isfinite(sample.value) and 0 <= sample.value < 1e18:
                series = by_name.setdefault(match["name"].replace(":", "_"), {})
                series[_identity(url, match["name"], sample.labels)] = sample.value
    page: Page = {}
    for figure, sources in _FIGURES.items():
        if source := next((source for source in sources if source.name in by_name), None):
            page[figure] = {series: value * source.scale for series, value in by_name[source.name].items()}
    return page


def _identity(url: str, name: str, labels: dict[str, str]) -> str:
    """A GPU counts once, though DCGM lists it for each pod or slice that uses it, and Triton lists it again."""
    if gpu := labels.get("UUID") or labels.get("gpu_uuid"):
        return f"{gpu} {labels.get('GPU_I_ID', '')}" if name == "DCGM_FI_DEV_FB_USED" else f"{gpu} "
    return f"{url} {sorted(labels.items())}"
