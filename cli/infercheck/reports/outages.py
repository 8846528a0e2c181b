"""The outages of a load run as a table, for every report."""

from collections.abc import Sequence

from infercheck.reports.text import UNKNOWN, Table, duration
from infercheck.results.load import StageResult
from infercheck.results.outages import Outage


def outage_table(stages: Sequence[StageResult]) -> Table:
    """The stage is named only if there are several."""
    rows = [
        [
            ", ".join([*([stage.name] if len(stages) > 1 else []), *outage.parts, outage.kind]),
            f"{outage.start_s:,.1f} s",
            duration(outage.duration_s) + ("" if outage.ended else " or more"),
            f"{outage.requests_lost:,}",
            f"{outage.streams_cut:,}",
            _recovery(outage),
        ]
        for stage in stages
        for outage in stage.outages
    ]
    return Table(["outage", "began", "lasted", "requests lost", "streams cut", "latency normal"], rows)


def _recovery(outage: Outage) -> str:
    if outage.latency_recovery_s is not None:
        return f"{outage.latency_recovery_s:,.1f} s later"
    return UNKNOWN if outage.latency_recovered is None else "not again"
