"""Reads one page of Prometheus text."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families

from infercheck.protocols.prometheus.names import COUNTERS, GAUGES, SUMMED
from infercheck.protocols.prometheus.selection import Selection, Series, without_repeats

Page = dict[str, dict[str, float]]
"""By our name for a figure, then by series."""

_FIGURES = GAUGES | COUNTERS
_MOST_SERIES = 5000
_REPLICA_LABELS = ("pod", "instance", "replica", "worker_id", "engine", "dp_rank")
_OF_A_MIG_INSTANCE = ("DCGM_FI_DEV_FB_USED", "DCGM_FI_PROF_GR_ENGINE_ACTIVE")
_NAMES = {source.name for sources in _FIGURES.values() for source in sources}
# The parser is slow and most of a page is histogram buckets, so it sees only the lines that we want.
_WANTED = re.compile(
    rf"^(?P<name>{'|'.join(name.replace('_', '[_:]', 1) for name in _NAMES)})(?:_total)?[{{ \t].{{1,4000}}$", re.M
)


def read_page(url: str, body: bytes, selection: Selection | None = None) -> Page:
    by_name: dict[str, list[Series]] = {}
    for series in (selection or Selection()).of(list(_known_series(body))):
        by_name.setdefault(series.name, []).append(series)
    page: Page = {}
    for figure, sources in _FIGURES.items():
        for source in (source for source in sources if source.name in by_name):
            found = by_name[source.name]
            if found[0].gpu:
                # One node may have GPUs with MIG and without, which have different metrics.
                known = set(map(gpu_of, page.get(figure, ())))
                found = [series for series in found if series.gpu not in known]
            elif figure in page and figure not in SUMMED:
                break
            elif figure in GAUGES:
                found = without_repeats(list(filter(source.keeps, found)))
            # A counter whose series are all about other things stands at zero.
            values = {_identity(url, series): series.value * source.scale * source.keeps(series) for series in found}
            if values:
                page.setdefault(figure, {}).update(values)
    return page


def gpu_of(identity: str) -> str:
    """The GPU that a series of a GPU figure is about."""
    return identity.rpartition(" ")[0]


def replica_of(identity: str) -> str | None:
    """The labels by which a page tells its engines apart, or an empty text. None for a series of a GPU."""
    labels, is_of_the_server, _ = identity.partition("\t")
    return labels if is_of_the_server else None


def _known_series(body: bytes) -> Iterator[Series]:
    for count, match in enumerate(_WANTED.finditer(body.decode(errors="replace"))):
        if count == _MOST_SERIES:
            raise ValueError(f"it has more than {_MOST_SERIES:,} series of interest")
        with suppress(ValueError, IndexError, OverflowError):
            (sample,) = next(iter(text_string_to_metric_families(match[0]))).samples
            if math.isfinite(sample.value) and 0 <= sample.value < 1e18:
                yield Series(match["name"].replace(":", "_"), sample.labels, sample.value)


def _identity(url: str, series: Series) -> str:
    """A GPU counts once, though DCGM lists it for each pod or slice that uses it, and Triton lists it again."""
    if series.gpu:
        return f"{series.gpu} {series.mig_instance if series.name in _OF_A_MIG_INSTANCE else ''}"
    replica = " ".join(f"{label}={series.labels[label]}" for label in _REPLICA_LABELS if series.labels.get(label))
    return f"{replica}\t{url} {series.name} {sorted(series.labels.items())}"
