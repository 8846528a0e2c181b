"""The workloads of a live plan: the planned one, and others that show how the engine takes to other lengths."""

from enum import IntEnum
from statistics import fmean
from typing import Any

from infercheck.discovery.server import ContextLimit
from infercheck.errors import InputError
from infercheck.results.plan import PlannedTraffic

_SHORTEST_PROMPT = 48
_ALONE_OUTPUT = 32
_LONGER = 3
_ASSUMED_CONTEXT = ContextLimit(2048, "")
"""Without a known limit, nothing is made longer than this that was not so already."""
_ROOM_FOR_ERROR = 0.97


class Workload(IntEnum):
    """By their position among the scenario's stages. Each of those only holds a workload."""

    PLANNED = 0
    ALONE = 1
    SHORTER = 2
    LONGER = 3


def too_long(traffic: PlannedTraffic, limit: ContextLimit | None) -> float:
    """The share of the requests that the model's context does not hold."""
    if limit is None:
        return 0
    return fmean(prompt + output > limit.tokens or prompt > limit.for_prompt for prompt, _, output in traffic.lengths)


def stages_for(traffic: PlannedTraffic, limit: ContextLimit | None = None) -> list[dict[str, Any]]:
    """The `stages` of the scenario. There is no longer workload if the context has no room for it."""
    prompts, _, outputs = (sorted(column) for column in zip(*traffic.lengths, strict=True))
    if limit:
        if too_long(traffic, limit) > 0.5:
            message = f"requests with {traffic.description} do not fit the context of {limit.tokens:,} tokens"
            raise InputError(f"{message} (from {limit.source})", "Plan for shorter ones, or raise the server's limit.")
        # A prompt and an answer are drawn apart, so the longest of each must fit together.
        most_output = min(outputs[-1], max(limit.tokens - prompts[-1], limit.tokens // 4, outputs[len(outputs) // 2]))
        most_prompt = max(min(limit.for_prompt, limit.tokens - most_output), 1)
        prompts, outputs = [min(each, most_prompt) for each in prompts], [min(each, most_output) for each in outputs]
    prompt, output = max(round(fmean(prompts)), prompts[len(prompts) * 3 // 4]), round(fmean(outputs))
    shorter = {"min": min(max(prompt // 8, _SHORTEST_PROMPT), prompt), "max": prompt}
    answers = {"min": max(output // 4, min(output, 2)), "max": output}
    workloads: list[tuple[Any, Any]] = [
        (_choices(prompts), _choices(outputs)),
        (shorter, min(output, _ALONE_OUTPUT)),
        (shorter, answers),
    ]
    context = limit or _ASSUMED_CONTEXT
    longest = min(_LONGER * prompt, int(_ROOM_FOR_ERROR * min(context.for_prompt, context.tokens - output)))
    if longest > 1.5 * prompt:
        workloads.append(({"min": prompt, "max": longest}, answers))
    return [
        {"users": 1, "requests": 1, "workload": {"prompt_tokens": prompt_tokens, "output_tokens": output_tokens}}
        for prompt_tokens, output_tokens in workloads
    ]


def _choices(ordered: list[int]) -> int | list[int]:
    return ordered[0] if ordered[0] == ordered[-1] else ordered
