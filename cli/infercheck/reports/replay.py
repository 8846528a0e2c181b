"""The latencies that a replayed log recorded, beside those of the replay."""

from infercheck.reports.text import Table, figure
from infercheck.results.load import StageResult


def then_and_now(stage: StageResult) -> Table:
    """The log's figures may have been taken at another place, such as a gateway, so nothing is judged by them."""
    rows = [
        [name.removesuffix("_ms")]
        + [figure(getattr(each, rank)) for rank in _RANKS for each in (then, getattr(stage, name))]
        for name, then in stage.logged.items()
    ]
    return Table(["log and replay, ms", *(f"{rank} {when}" for rank in _RANKS for when in ("then", "now"))], rows)


_RANKS = ("p50", "p95", "p99")
