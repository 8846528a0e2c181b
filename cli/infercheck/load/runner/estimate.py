"""Says how many stages a run has, and about how long they will take, before the first one starts."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from infercheck.load.plan import StagePlan
from infercheck.load.runner.targets import ResolvedTargets
from infercheck.load.scenario.cells import Expansion, expand
from infercheck.load.scenario.model import Scenario
from infercheck.load.stages import plans
from infercheck.load.workload.prepared import Preparation
from infercheck.load.workload.text import story_prompt
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import RequestSpec

_SAMPLE_PROMPT_TOKENS = 256
_SAMPLE_OUTPUT_TOKENS = 8

ReplyTime = Callable[[int, int], float]
"""The seconds that one request takes alone, given its prompt and output tokens."""


@dataclass
class Estimate:
    stages: int = 0
    shortest_s: float = 0.0
    """If the server answers concurrent requests as fast as a single one."""
    longest_s: float = 0.0
    """If it answers one at a time."""
    untimed_requests: int = 0
    """Those of the stages whose length could not be estimated."""


def describe_run(scenario: Scenario, preparation: Preparation, targets: ResolvedTargets) -> str:
    expansion = expand(scenario)
    steps = list(_steps(scenario, preparation))
    searches = any(stage.search for stage in scenario.stages)
    # Timing a reply costs a request, which is worth it only where the user cannot foresee the size of the run.
    is_generated = scenario.grid or any(stage.requests_per_user for stage in scenario.stages)
    needs_speed = is_generated and any(plan.users and plan.requests for plan in steps)
    reply_time = _time_a_reply(expansion.workloads[0], preparation, targets) if needs_speed else None
    total = estimate(steps, expansion, reply_time)
    measured = {plan.workload for plan in steps if not plan.warmup}
    count = f"{'up to ' if searches else ''}{total.stages:,} {'stage' if total.stages == 1 else 'stages'}"
    over = f" over {len(measured)} workloads" if len(measured) > 1 else ""
    return f"Running {count}{over}{_how_long(total, searches)}."


def estimate(steps: list[StagePlan], expansion: Expansion, reply_time: ReplyTime | None) -> Estimate:
    total = Estimate(len(steps))
    for plan in steps:
        workload = expansion.workloads[plan.workload]
        reply_s = 0.0
        for part in workload.parts if reply_time else ():
            assert reply_time is not None
            reply_s += part.share * reply_time(part.workload.prompt_length.at(0.5), part.workload.output_length.at(0.5))
        if plan.duration_s:
            shortest = longest = plan.duration_s + reply_s
        elif plan.requests and plan.rate is not None:
            shortest = longest = plan.requests / ((plan.rate + (plan.end_rate or plan.rate)) / 2) + reply_s
        elif plan.requests and plan.users and reply_s:
            shortest = math.ceil(plan.requests / plan.users) * (reply_s + plan.think_s) + (plan.ramp_s or 0)
            longest = max(shortest, plan.requests * reply_s)
        elif plan.users:
            total.untimed_requests += plan.requests or 0
            continue
        else:
            shortest = longest = 0.0
        total.shortest_s += shortest
        total.longest_s += longest
    return total


def _steps(scenario: Scenario, preparation: Preparation) -> Iterator[StagePlan]:
    """Each plan of the run. A search is taken to use all its steps, each as long as its first."""
    seen_searches = set()
    unrolled = plans(scenario, preparation.whole_traces)
    try:
        plan = next(unrolled)
        while True:
            stage = scenario.stages[plan.source]
            if stage.trace:
                yield StagePlan(
                    index=plan.index,
                    name=plan.name,
                    workload=plan.workload,
                    duration_s=preparation.trace_lengths_s[plan.source],
                )
            elif not stage.search:
                yield plan
            elif plan.sweep not in seen_searches:
                seen_searches.add(plan.sweep)
                yield from [plan] * stage.max_steps
            plan = unrolled.send(False)
    except StopIteration:
        return


def _time_a_reply(workload: Scenario, preparation: Preparation, targets: ResolvedTargets) -> ReplyTime | None:
    found, prepared, settings = targets.resolved[0], preparation.parts[0], workload.parts[0].workload
    if found.protocol.task not in (Task.GENERATE, Task.EMBED):
        return None
    prompt_tokens = min(settings.prompt_length.at(0.5), _SAMPLE_PROMPT_TOKENS)
    output_tokens = min(settings.output_length.at(0.5), _SAMPLE_OUTPUT_TOKENS)
    prompt = story_prompt(f"{preparation.run_id} estimate", prepared.words_for(prompt_tokens))
    options = dict.fromkeys(prepared.options, True)
    spec = RequestSpec(prompt, output_tokens, settings.stream, options=options, extra=found.extra)
    began = time.monotonic()
    reply = targets.call(0, found.protocol.build(found.model, spec))
    whole_s, times = time.monotonic() - began, reply.output_times
    if not reply.ok:
        return None
    if found.protocol.task is Task.EMBED:
        return lambda prompt, _: whole_s * settings.batch_size * prompt / prompt_tokens
    if len(times) < 2:
        return lambda _, output: whole_s * output / output_tokens
    token_s = (times[-1] - times[0]) / (max(reply.output_tokens or 0, len(times)) - 1)
    return lambda prompt, output: times[0] * prompt / prompt_tokens + token_s * (output - 1)


def _how_long(total: Estimate, is_ceiling: bool) -> str:
    if total.untimed_requests:
        timed = f", and about {_rounded(total.shortest_s)} of timed load" if total.shortest_s else ""
        return f": {total.untimed_requests:,} {'request' if total.untimed_requests == 1 else 'requests'}{timed}"
    shortest, longest = _rounded(total.shortest_s), _rounded(total.longest_s)
    text = f", which will take {'up to ' if is_ceiling else ''}about {shortest}"
    if total.longest_s > 1.5 * total.shortest_s and longest != shortest:
        text += f" ({longest} if the server answers one request at a time)"
    return text


def _rounded(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
