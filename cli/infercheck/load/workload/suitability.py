"""Refuses a workload that cannot work with the models that were found."""

from collections.abc import Iterator, Sequence

from infercheck.discovery.server import ContextLimit
from infercheck.errors import InputError
from infercheck.load.scenario.model import Part, Scenario
from infercheck.load.workload.unused import useless_axes
from infercheck.protocols.core.protocol import AUDIO_TASKS, Protocol, Task
from infercheck.protocols.core.request_spec import Option
from infercheck.protocols.own_requests import can_carry

_MOST_PROBLEMS = 8
_NEED_STREAM = ("ttft", "ttfo", "tpot", "itl", "max_stall", "tokens_per_event")
_NEED_GENERATION = ("output_tokens", "output_tokens_per_s", "output_tokens_mean", "tokens_per_joule")


def refuse_unsuitable(
    scenario: Scenario,
    workloads: Sequence[Scenario],
    protocols: Sequence[Protocol],
    limits: Sequence[ContextLimit | None],
) -> None:
    problems = list(useless_axes(scenario, workloads, protocols))
    for workload in workloads:
        problems += _without_data(workload, protocols)
        for part, protocol, limit in zip(workload.parts, protocols, limits, strict=True):
            label, file = f"{part.name}: " if part.name else "", part.workload.file
            if file and protocol.task is Task.INFER:
                problems.append(
                    f"{label}{protocol.name} takes one sample request, not a file of prompts; use target.input_file"
                )
            elif file and protocol.task is Task.TRANSCRIBE:
                problems.append(f"{label}{protocol.name} takes audio, not a file of prompts; use workload.audio.path")
            elif file and not any(can_carry(protocol, *kind) for kind in part.workload.contents.routes):
                problems.append(
                    f"{label}{file} holds no request that {protocol.name} takes; change --protocol or --model"
                )
            if protocol.task is Task.GENERATE and not part.workload.is_batch:
                problems += [label + text for text in _inexpressible(part, protocol)]
            if limit and not all(stage.trace for stage in workload.stages):
                problems += [label + text for text in _overflow(part, protocol.task, limit)]
    if problems:
        raise InputError("\n".join(list(dict.fromkeys(problems))[:_MOST_PROBLEMS]))


def _inexpressible(part: Part, protocol: Protocol) -> Iterator[str]:
    if part.workload.images and not protocol.takes_images:
        yield f"workload.images cannot be sent over {protocol.name}; choose a protocol such as openai-chat"
    for key, option in (("tools", Option.TOOLS), ("json_schema", Option.JSON_SCHEMA)):
        if getattr(part.workload, key) is not None and option not in protocol.options:
            yield f"workload.{key} cannot be sent over {protocol.name}; choose a protocol such as openai-chat"


def _without_data(scenario: Scenario, protocols: Sequence[Protocol]) -> Iterator[str]:
    if all(stage.warmup for stage in scenario.stages):
        return
    wanted = [(f"the gate {gate.rule!r}", gate.metric, gate.part) for _, gate in scenario.all_gates()]
    wanted += [(f"slo.{metric}", metric, None) for metric in scenario.slo.limits_ms]
    for subject, metric, name in dict.fromkeys(wanted):
        pairs = list(zip(scenario.parts, protocols, strict=True))
        pairs = [pair for pair in pairs if name and name == pair[0].name] or pairs
        reasons = [_why_not(metric, part, protocol) for part, protocol in pairs]
        if all(reasons):
            yield f"{subject} can never have data: {reasons[0]}"


def _why_not(metric: str, part: Part, protocol: Protocol) -> str | None:
    generates = protocol.task is Task.GENERATE
    if protocol.task is Task.SPEAK and metric in _NEED_STREAM:
        return f"{protocol.name} has no tokens; use ttfa, the time to the first audio"
    if metric == "ttfa" and protocol.task is not Task.SPEAK:
        return f"{protocol.name} does not answer with audio; use ttft or e2e"
    if metric == "audio_seconds_per_s" and protocol.task not in AUDIO_TASKS:
        return f"{protocol.name} handles no audio; use requests_per_s"
    if metric in (*_NEED_GENERATION, "items_per_s") and protocol.task in AUDIO_TASKS:
        return f"{protocol.name} has neither output tokens nor batches; use requests_per_s or audio_seconds_per_s"
    if metric in _NEED_STREAM and not (generates and protocol.streams):
        return f"{protocol.name} does not stream; use e2e"
    if metric in _NEED_STREAM and not part.workload.stream:
        return "the workload has stream: false; use e2e"
    if metric in _NEED_GENERATION and not generates:
        return f"{protocol.name} generates no tokens; use requests_per_s or items_per_s"
    if metric == "items_per_s" and generates:
        return f"{protocol.name} has no batches; use requests_per_s"
    return None


def _overflow(part: Part, task: Task, limit: ContextLimit) -> Iterator[str]:
    workload = part.workload
    if task in (Task.INFER, Task.TRANSCRIBE) or (workload.file and not workload.output_tokens):
        return
    generates = task is Task.GENERATE
    prompt = 1 if workload.file else workload.prompt_length.highest
    output = workload.output_length.highest if generates else 0
    turns = workload.turns.highest if generates and workload.turns and not workload.file else 1
    total = (prompt + output) * turns
    if total <= limit.tokens and total - output <= limit.for_prompt:
        return
    holds = f"{limit.tokens:,}" if total > limit.tokens else f"prompts of {limit.for_prompt:,}"
    sizes = [] if workload.file else [f"{prompt:,} prompt tokens"]
    needs = " and ".join(sizes + ([f"{output:,} output tokens"] if output else []))
    yield (
        f"the workload needs up to {needs}{f' in each of {turns} turns' if turns > 1 else ''}, but the model's context "
        f"holds {holds} (from {limit.source}); lower them, give a distribution a max, or set target.context_tokens "
        "if that limit is wrong"
    )
