"""Finds what the user wrote that will have no effect, so that the run can say so."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from infercheck.load.scenario.model import Part, Scenario
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.protocols.core.protocol import Protocol, Task

_KEYS_OF = {
    Task.GENERATE: {"output_tokens", "turns", "force_length", "tools", "json_schema", "images"},
    Task.EMBED: {"batch_size"},
    Task.RANK: {"documents"},
    Task.DECIDE: {"questions"},
    Task.INFER: {"batch_size"},
    Task.TRANSCRIBE: {"audio"},
    Task.SPEAK: set(),
}
_TASK_KEYS = set().union(*_KEYS_OF.values())
_MOST_COLUMNS_NAMED = 8


def unused_keys(scenario: Scenario, workloads: Sequence[Scenario], protocols: Sequence[Protocol]) -> Iterator[str]:
    """Yields a sentence for each section and reason. A key counts only if nothing that inherits it uses it."""
    reasons = [
        (workload, index, _reasons(workload, part, protocol))
        for workload in workloads
        for index, (part, protocol) in enumerate(zip(workload.parts, protocols, strict=True))
    ]
    yield from _sentences("", scenario.workload, [found for _, _, found in reasons])
    for number, entry in enumerate(scenario.mix):
        own = [found for _, index, found in reasons if index == number]
        yield from _sentences(f"{entry.name or f'mix[{number}]'}: ", entry.workload, own)
    for number, stage in enumerate(scenario.stages):
        own = [found for workload, _, found in reasons if stage in workload.stages]
        yield from _sentences(f"{stage.name or f'stages[{number}]'}: ", stage.workload, own)


def useless_axes(scenario: Scenario, workloads: Sequence[Scenario], protocols: Sequence[Protocol]) -> Iterator[str]:
    """A list of lengths without effect would only repeat the same stages under other names."""
    reasons = [_reasons(each, *pair) for each in workloads for pair in zip(each.parts, protocols, strict=True)]
    for key in scenario.grid.axes if scenario.grid else ():
        if all(key in found for found in reasons):
            yield f"the grid varies {key}, which has no effect {reasons[0][key]}"


def _sentences(label: str, section: WorkloadSettings | None, reasons: list[dict[str, str]]) -> Iterator[str]:
    keys_by_reason = defaultdict(list)
    for key in sorted(section.model_fields_set.intersection(*reasons)) if section else ():
        keys_by_reason[reasons[0][key]].append(key)
    for reason, keys in keys_by_reason.items():
        yield f"{label}{', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect {reason}."


def _reasons(scenario: Scenario, part: Part, protocol: Protocol) -> dict[str, str]:
    """Maps each key that would have no effect on this part to the reason."""
    workload = part.workload
    reasons: dict[str, str] = {}
    if workload.is_batch:
        keys = {"unique", "column", *_TASK_KEYS} - (set() if workload.force_length else {"force_length"})
        reasons |= dict.fromkeys(keys, "with a batch file, whose requests are sent as they are written")
    elif workload.file and all(entry.body for entry in workload.entries):
        keys = {"unique", *_TASK_KEYS} - {"output_tokens", "force_length"}
        reasons |= dict.fromkeys(keys, "because the file holds whole requests, which are sent as they are written")
    elif workload.file and workload.turns and workload.turns.highest > 1:
        if all(len(entry.turns) <= 1 for entry in workload.entries):
            reasons["turns"] = "because every entry of the file has only one turn"
    elif all(stage.trace for stage in scenario.stages):
        keys = {"prompt_tokens", "output_tokens", "prefix", "turns", "batch_size", "documents"}
        reasons |= dict.fromkeys(keys, "because the trace decides the size of each request")
    if protocol.task is Task.INFER and part.target.input_file:
        reasons["batch_size"] = "because target.input_file decides the batch size"
    keys = _TASK_KEYS - _KEYS_OF[protocol.task] | (
        {"prompt_tokens", "prefix"} if protocol.task in (Task.INFER, Task.TRANSCRIBE) else set()
    )
    return reasons | dict.fromkeys(keys, f"on {protocol.name}")


def unsent_columns(part: Part) -> str | None:
    """A sentence that names the file's columns of text or media that are not sent."""
    workload = part.workload
    counts = Counter(column for entry in workload.entries for column in entry.unsent_columns)
    if not counts or not workload.file:
        return None
    names = ", ".join(repr(name[:40]) for name, _ in counts.most_common(_MOST_COLUMNS_NAMED))
    subject = f"The column {names} is" if len(counts) == 1 else f"The columns {names} are"
    return f"{subject} in {workload.file.name} but not sent, so the requests may be lighter than you intend."
