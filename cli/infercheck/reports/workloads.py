"""A run with several workloads, such as a grid of lengths, as tables and titles for every report."""

from infercheck.reports import stages
from infercheck.reports.text import UNKNOWN, Table, amount, count
from infercheck.results.load import LoadResult, StageResult

SUMMARY_TITLE = "Workloads compared"


def has_several(result: LoadResult) -> bool:
    return len({stage.workload.name for stage in result.stages if stage.workload}) > 1


def sweep_title(result: LoadResult, indexes: list[int]) -> str:
    steps, first = count(len(indexes), "step"), result.stages[indexes[0]]
    return f"{name_of(first)}: sweep of {steps}" if has_several(result) else f"Sweep of {steps}"


def sweep_table(result: LoadResult, indexes: list[int]) -> Table:
    """The title names the workload, so the rows need to give only the load."""
    table = stages.overview(result, indexes)
    if not has_several(result):
        return table
    rows = [[_load(result.stages[index]), *row[1:]] for index, row in zip(indexes, table.rows, strict=True)]
    return Table(["load", *table.header[1:]], rows)


def summary(result: LoadResult) -> Table:
    """One row for each plain stage, and one for each sweep, at its capacity."""
    at_capacity = {capacity.sweep: capacity.stage for capacity in result.capacity}
    rows: list[tuple[StageResult, int | None]] = []
    for indexes in stages.series_of_stages(result):
        first = result.stages[indexes[0]]
        rows.append((first, indexes[0] if first.sweep is None else at_capacity.get(first.sweep)))
    shown = [index for _, index in rows if index is not None]
    table = stages.overview(result, shown)
    figures = {index: row[1:] for index, row in zip(shown, table.rows, strict=True)}
    missing = [*[UNKNOWN] * (len(table.header) - 2), "missed"]
    cells = [
        [name_of(first), "not found", *missing]
        if index is None
        else [name_of(first), _load(result.stages[index]), *figures[index]]
        for first, index in rows
    ]
    is_all_sweeps = all(first.sweep is not None for first, _ in rows)
    header = ["workload", "capacity" if is_all_sweeps else "load", *table.header[1:]]
    # A capacity meets the gates by definition.
    return Table(header[:-1], [row[:-1] for row in cells]) if is_all_sweeps else Table(header, cells)


def summary_caption(result: LoadResult) -> str:
    sweeps = " A sweep is shown at the highest load that met the gates." if result.capacity else ""
    return f"Lengths are in tokens, and latencies in ms.{sweeps}"


def lengths(stage: StageResult) -> str:
    """The prompt and output lengths that were asked for, or else those that the server counted."""
    means = {
        "prompt": stage.asked_prompt_tokens_mean or stage.prompt_tokens_mean,
        "output": stage.asked_output_tokens_mean or stage.output_tokens_mean,
    }
    known = " and ".join(f"{mean:,.0f} {kind}" for kind, mean in means.items() if mean)
    return known and f"{known} tokens"


def name_of(stage: StageResult) -> str:
    """The workload, after any name that the user gave the stage."""
    if stage.workload is None:
        return stage.name
    generated = (*stage.workload.name.partition(" #")[0].split(", "), _load(stage), f"{stage.load:g} req/s")
    own = ", ".join(part for part in stage.name.split(", ") if part not in generated)
    return f"{own} ({stage.workload.name})" if own else stage.workload.name


def _load(stage: StageResult) -> str:
    if stage.users is not None:
        return count(stage.users, "user")
    return "trace" if stage.rate is None else f"{amount(stage.rate)} req/s"
