"""The figures of each turn of a stage's conversations, as a table."""

from infercheck.reports.text import Table, amount, figure, percent
from infercheck.results.load import StageResult

_MOST_ROWS = 12


def turn_table(stage: StageResult) -> Table:
    """Of long conversations it shows evenly spaced turns. The result has them all."""
    turns = stage.turns
    if len(turns) > _MOST_ROWS:
        turns = [turns[round(row * (len(turns) - 1) / (_MOST_ROWS - 1))] for row in range(_MOST_ROWS)]
    rows = [
        [str(turn.turn), f"{turn.requests:,}", amount(turn.prompt_tokens_mean), percent(turn.cached_share)]
        + [figure(value) for value in (turn.ttft_ms.p50, turn.ttft_ms.p95, turn.e2e_ms.p50, turn.e2e_ms.p95)]
        for turn in turns
    ]
    header = ["turn", "ok", "prompt tokens", "cached", "ttft p50", "ttft p95", "e2e p50", "e2e p95"]
    return Table(header, rows).without_empty_columns() if rows else Table(header, rows)
