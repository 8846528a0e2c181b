"""Names the workloads of a run, so that reports can label them and comparisons can match them across runs."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from infercheck.load.plan import WorkloadIdentity
from infercheck.load.scenario.cells import lengths_label
from infercheck.load.scenario.lengths import Length
from infercheck.load.scenario.model import Part, Scenario
from infercheck.load.workload.signature import content_signature
from infercheck.protocols.core.protocol import Task


def identify(workloads: Sequence[Scenario], tasks: Sequence[Task]) -> list[WorkloadIdentity]:
    """`tasks` has one entry for each part of the mix."""
    identities = []
    seen: Counter[str] = Counter()
    for workload in workloads:
        trace = workload.stages[0].trace
        lengths = [(None, None) if trace else _lengths(*pair) for pair in zip(workload.parts, tasks, strict=True)]
        labels = [
            lengths_label(part.workload.model_copy(update={"prompt_tokens": prompt, "output_tokens": output}))
            for part, (prompt, output) in zip(workload.parts, lengths, strict=True)
        ]
        name = trace.file.name if trace else " + ".join(dict.fromkeys(filter(None, labels))) or "fixed input"
        seen[name] += 1
        identities.append(
            WorkloadIdentity(
                id=workload_id(content_signature(workload), tasks),
                name=name if seen[name] == 1 else f"{name} #{seen[name]}",
                prompt_tokens=_single_value([prompt for prompt, _ in lengths]),
                output_tokens=_single_value([output for _, output in lengths]),
            )
        )
    return identities


def workload_id(content: Mapping[str, Any], tasks: Sequence[Task]) -> str:
    text = json.dumps([content, [task.name for task in tasks]], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _lengths(part: Part, task: Task) -> tuple[Length | None, Length | None]:
    """The prompt and output lengths, each None where a file decides it or the task has none."""
    settings = part.workload
    if task in (Task.INFER, Task.TRANSCRIBE) or settings.is_batch:
        return None, None
    output = settings.output_tokens if settings.file else settings.output_length
    return None if settings.file else settings.prompt_length, output if task is Task.GENERATE else None


def _single_value(lengths: list[Length | None]) -> int | None:
    values = {length.exact if length else None for length in lengths}
    return values.pop() if len(values) == 1 else None
