"""Names the bottleneck of each stage. Stages explain each other: a light one shows what a heavy one lost, and two
workloads show whether requests or tokens are limited."""

from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from statistics import median

from infercheck.load.bottleneck.occupancy import Occupancy, Queue
from infercheck.load.bottleneck.remedies import limited_by
from infercheck.results.bottleneck import Bottleneck, BottleneckKind
from infercheck.results.load import GateResult, LoadTarget, StageResult

_LEAST_REFUSED = 0.01
_LEAST_QUEUED = 0.2
_LEAST_QUEUED_IF_FAILED = 0.03
_SATURATED = 1.4
"""A request takes this many times as long as under a light load."""
_SLOWED = 1.1
_MOST_READ_LATE = 0.5
_LEAST_READING = 0.25
_FULL_CACHE = 0.9
_SMALLEST_CACHE_TOKENS = 4096
"""A KV cache holds at least one request of the model's whole context."""
_FEW_RUNNING = 8
_FIXED_SLOTS = ("llama.cpp", "ollama")
_PREEMPTING = ("vllm", "dynamo")
"""These admit a request if its prompt fits, and preempt one when the answers outgrow the cache."""

_Finding = tuple[BottleneckKind, str]


@dataclass(frozen=True)
class Observed:
    stage: StageResult
    occupancy: Occupancy | None
    missed: Sequence[GateResult] = ()

    @property
    def was_too_slow(self) -> bool:
        slow = any(gate.unit == "ms" or gate.metric == "attainment" for gate in self.missed)
        return slow or bool(self.stage.queue_growth_ms_per_s)


def name_bottlenecks(stages: Sequence[Observed], targets: Sequence[LoadTarget]) -> None:
    """Sets the `bottleneck` of each stage."""
    engines = {(target.url, target.model) for target in targets}
    for each in stages:
        if len(engines) > 1 and not _refusals(each.stage) and not _is_one_engine(targets):
            evidence = "The mix goes to several servers or models, and each has limits of its own."
            each.stage.bottleneck = _unknown(evidence, "Run each entry of the mix alone.")
        else:
            each.stage.bottleneck = _name(each, stages, targets[0].server if targets else None)


def _is_one_engine(targets: Sequence[LoadTarget]) -> bool:
    """These servers run one model, so any others that they list are adapters that share its batches."""
    return len({target.url for target in targets}) == 1 and targets[0].server in ("vllm", "sglang", "tgi")


def _name(seen: Observed, stages: Sequence[Observed], server: str | None) -> Bottleneck:
    stage, occupancy = seen.stage, seen.occupancy
    if refusals := _refusals(stage):
        return limited_by("rate-limit", refusals, server)
    if not stage.requests.ok:
        return _unknown("No request succeeded.", "Fix the failures, or run a lighter load.")
    if occupancy is None:
        return _without_streams(seen, stages, server)
    if interval_s := occupancy.start_interval_s:
        evidence = f"Requests wait to be let in one by one, {1 / interval_s:.3g} a second, however many are running."
        return limited_by("rate-limit", evidence, server)
    # These servers queue a request only for lack of a slot, however slowly they read prompts.
    if server in _FIXED_SLOTS and (waiting := _metric(stage, "queue_mean") or 0) >= 1:
        return limited_by("slots", f"The server reports {_requests(waiting)} waiting for a slot.", server)
    queue = occupancy.queue
    least = _LEAST_QUEUED_IF_FAILED if seen.was_too_slow else _LEAST_QUEUED
    if queue and queue.share >= least and (queue.is_for_room or _cache_is_full(seen)):
        if _metric(stage, "queue_max") == 0 and queue.waiting * queue.share >= 1:
            evidence = f"{_crowd(queue)}. The server reports no queue, so they wait in front of it."
            return Bottleneck(kind="slots", evidence=evidence, remedy="Raise the gateway's limit on concurrency.")
        if found := _by_metrics(seen) or _by_requests(occupancy, queue, stages, server):
            return limited_by(found[0], f"{_crowd(queue)}, {found[1]}.", server)
        shorter = max(round(occupancy.prompt_tokens / 4), 16)
        return _unknown(
            f"{_crowd(queue)}. Requests of one length cannot show whether the slots or the KV cache ran out.",
            f"Run this load with two lengths, as in --prompt-tokens {shorter},{occupancy.prompt_tokens:.0f}. "
            "If more of the short ones run at once, it is the KV cache.",
        )
    if (stage.error_rate or 0) > _LEAST_QUEUED:
        return _unknown(f"{stage.error_rate:.0%} of the requests failed.", "Fix the failures, or run a lighter load.")
    if _cache_is_full(seen) and (preemptions := _metric(stage, "preemptions")):
        return limited_by("kv-cache", f"The server preempted {_requests(preemptions)} for lack of room.", server)
    # A queue shows however late we are, but a generator that reads late makes the engine look slow.
    if not stage.generator.kept_up and (stage.generator.merged_read_share or 0) > _MOST_READ_LATE:
        return _unknown("The load generator fell behind.", "Run again on a quieter machine, or with more --workers.")
    return _by_speed(seen, occupancy, stages, server)


def _unknown(evidence: str, run_that_tells: str) -> Bottleneck:
    return Bottleneck(kind="unknown", evidence=evidence, remedy=run_that_tells)


def _requests(number: float) -> str:
    return "1 request" if round(number) == 1 else f"{number:,.0f} requests"


def _crowd(queue: Queue) -> str:
    running, waiting = queue.running, max(round(queue.waiting), 1)
    return f"{_requests(running)} run{'s' * (running == 1)} and {waiting:,} wait{'s' * (waiting == 1)}"


def _refusals(stage: StageResult) -> str | None:
    refused = sum(each.count for each in stage.failures if each.status == HTTPStatus.TOO_MANY_REQUESTS)
    if refused <= _LEAST_REFUSED * stage.requests.total:
        return None
    served = f", while {stage.requests_per_s:.3g} a second were served" if stage.requests_per_s else ""
    return f"{refused:,} of {_requests(stage.requests.total)} were refused with status 429{served}."


def _metric(stage: StageResult, name: str) -> float | None:
    return stage.server.summary.get(name) if stage.server else None


def _cache_use(seen: Observed) -> float | None:
    """While the server's queue was at its longest, if it reports one."""
    series = seen.stage.server.series if seen.stage.server else {}
    queued = {moment for moment, waiting in series.get("queue", ()) if waiting}
    shares = [share for moment, share in series.get("kv_cache", ()) if moment in queued]
    return median(shares) if shares else _metric(seen.stage, "kv_cache_max")


def _cache_is_full(seen: Observed) -> bool:
    return (_cache_use(seen) or 0) >= _FULL_CACHE


def _by_metrics(seen: Observed) -> _Finding | None:
    assert seen.occupancy and seen.occupancy.queue
    running, share = seen.occupancy.queue.running, _cache_use(seen)
    full = f"with the cache {share:.0%} full" if share else ""
    if preemptions := _metric(seen.stage, "preemptions"):
        return "kv-cache", f"{full + ', ' if full else ''}and the server preempted {_requests(preemptions)}"
    if slots := _metric(seen.stage, "slots_max"):
        if running < 0.9 * slots:
            return "kv-cache", full or f"though the server has {slots:,.0f} slots"
        if running <= 1.1 * slots:
            return "slots", f"and the server reports {slots:,.0f} slot{'s' * (slots != 1)}"
    if not share:
        return None
    # A cache is full when the next request does not fit, which with long requests is well below 100%.
    if share >= _FULL_CACHE or share * (running + 1) / max(running, 1) > 1:
        return "kv-cache", full
    return (
        ("slots", f"with the cache only {share:.0%} full") if (_metric(seen.stage, "kv_cache_max") or 0) < 0.8 else None
    )


def _by_requests(own: Occupancy, queue: Queue, stages: Sequence[Observed], server: str | None) -> _Finding | None:
    if server in _FIXED_SLOTS:
        return "slots", f"and {server} gives each request a slot of its own"
    held = f"about {queue.whole_tokens:,.0f} tokens"
    for other in filter(None, (each.occupancy for each in stages)):
        if other.tokens < 0.8 * own.tokens and other.often_running > 1.15 * max(own.often_running, queue.running):
            return "kv-cache", f"holding {held}, though {other.often_running:,} shorter ones ran at once"
        if other.most_whole_tokens > 1.25 * (own.most_whole_tokens + own.tokens) and other.tokens > own.tokens:
            return "slots", f"holding {held}, though longer ones held {other.most_whole_tokens:,}"
        if not (other.queue and other.queue.is_for_room):
            continue
        if (
            other.tokens * (queue.running + 1) < 0.9 * own.tokens * queue.running
            and other.queue.running <= queue.running
        ):
            return "slots", f"and no more run when they are {other.tokens:,.0f} tokens long"
        holds_as_much = abs(other.queue.whole_tokens - queue.whole_tokens) < min(
            other.tokens, 0.15 * queue.whole_tokens
        )
        if holds_as_much and other.queue.running < 0.8 * queue.running:
            return "kv-cache", f"holding {held}, as {other.queue.running:,} longer ones did"
    if queue.size_effect is not None and queue.size_effect > -0.2:
        return "slots", "and as many run whether they are long or short"
    if own.paused > 1 or (own.paused and own.most_running > queue.usual_running):
        return "kv-cache", f"holding {held}, and {own.paused:,} paused in mid-answer while the others went on"
    if queue.size_effect is not None and queue.size_effect < -0.4:
        return "kv-cache", f"and fewer run when they are longer, so that they always hold {held}"
    if own.most_whole_tokens + own.tokens < _SMALLEST_CACHE_TOKENS:
        return "slots", f"holding only {held}, which is less than a KV cache holds"
    # Some engines under these names reserve room for the whole answer, so the number must also look like a setting.
    looks_chosen = queue.running.bit_count() == 1 or queue.running % 8 == 0
    outgrows_the_cache = queue.running * own.output_tokens > 1.25 * own.tokens
    if server in _PREEMPTING and looks_chosen and outgrows_the_cache and not own.paused:
        return "slots", "and none is preempted as the answers grow, so the KV cache has room"
    return None


def _lightest(seen: Observed, stages: Sequence[Observed]) -> Observed | None:
    """The stage of the same workload with the fewest requests in flight, if it had clearly fewer."""
    stage = seen.stage
    alike = [each for each in stages if each.stage.workload == stage.workload and each.stage.requests.ok]
    lightest = min(alike, key=lambda each: each.stage.mean_concurrency or 0)
    return lightest if (lightest.stage.mean_concurrency or 0) < 0.75 * (stage.mean_concurrency or 0) else None


def _slowdown(seen: Observed, light: Observed) -> float:
    return (seen.stage.e2e_ms.mean or 0) / max(light.stage.e2e_ms.mean or 0, 1e-3)


def is_prefill_bound(reading: float, tpot_growth: float) -> bool:
    """Whether the share of time spent `reading` prompts slows tokens more than the larger batch does."""
    return reading > 0.5 or (reading > _LEAST_READING and 1 / (1 - reading) > tpot_growth * (1 - reading))


def _by_speed(seen: Observed, own: Occupancy, stages: Sequence[Observed], server: str | None) -> Bottleneck:
    """No request waits for room, so the engine's time goes either to prompts or to answers."""
    alike = [each.occupancy for each in stages if each.occupancy and each.stage.workload == seen.stage.workload]
    per_token_s = min(each.prefill_s_per_token for each in alike)
    # A first token also holds the network's time, but a token of a prompt never costs more than one of an answer.
    reading = min(per_token_s * own.prompt_tokens_per_s, own.prompt_tokens / own.tokens)
    prefill = (
        f"Reading prompts takes about {reading:.0%} of the engine's time, at {1 / per_token_s:,.0f} tokens a second"
    )
    pace = f"with {_requests(own.running)} running, each token takes {_ms(own.tpot_s or own.ttft_s)}"
    light = _lightest(seen, stages)
    if light and light.occupancy:
        slowdown, base = _slowdown(seen, light), light.occupancy
        if slowdown < (_SLOWED if seen.was_too_slow else _SATURATED):
            return Bottleneck(kind="none", evidence=f"{_compared(slowdown)} as in '{light.stage.name}'.")
        if is_prefill_bound(reading, own.tpot_s / max(base.tpot_s, 1e-6)):
            delays = f"The first token takes {_ms(own.ttft_s)}, against {_ms(base.ttft_s)} in '{light.stage.name}'"
            return limited_by("prefill", f"{prefill}. {delays}.", server)
        if own.tpot_s > _SLOWED * base.tpot_s:
            return limited_by(
                "decode", f"{pace.capitalize()}, against {_ms(base.tpot_s)} in '{light.stage.name}'.", server
            )
        return _unknown(
            f"The first token takes {_ms(own.ttft_s)}, against {_ms(base.ttft_s)} in '{light.stage.name}', "
            "yet the engine is neither full nor slower.",
            "Run this load against one replica directly, to see whether requests wait in front of the engine.",
        )
    is_alone = (seen.stage.mean_concurrency or 0) <= 1.5
    if reading > 0.5 and (seen.was_too_slow or (own.queue and own.queue.share >= _LEAST_QUEUED)):
        return limited_by("prefill", f"{prefill}.", server)
    has_slow_tokens = any(gate.metric.startswith(("tpot", "itl", "e2e")) for gate in seen.missed)
    if not is_alone and (has_slow_tokens or (seen.stage.queue_growth_ms_per_s and not own.queue)):
        evidence = f"No request waits for room, but {pace}. Reading prompts takes about {reading:.0%} of the time."
        return limited_by("decode", evidence, server)
    if own.running <= _FEW_RUNNING or _has_room(seen, stages):
        return Bottleneck(kind="none", evidence=f"No request waits for room, and {pace}.")
    return _unknown(
        f"No request waits for room, and {pace}. One load cannot show whether that is slower than it could be.",
        f"Add a light step, as in --users 1,{seen.stage.mean_concurrency or 0:.0f}.",
    )


def _has_room(seen: Observed, stages: Sequence[Observed]) -> bool:
    """Whether a stage of the same workload got clearly more done."""
    alike = (each.stage for each in stages if each.stage.workload == seen.stage.workload)
    return any((each.requests_per_s or 0) > _SATURATED * (seen.stage.requests_per_s or 0) for each in alike)


def _without_streams(seen: Observed, stages: Sequence[Observed], server: str | None) -> Bottleneck:
    stage, light = seen.stage, _lightest(seen, stages)
    waiting, running, share = _metric(stage, "queue_mean"), _metric(stage, "running_max"), _cache_use(seen)
    if waiting and waiting >= 1:
        crowd = f"The server reports {_requests(waiting)} waiting" + (f" and {running:,.0f} running" if running else "")
        if share and share >= _FULL_CACHE:
            return limited_by("kv-cache", f"{crowd}, with the cache {share:.0%} full.", server)
        if server in _FIXED_SLOTS or not stage.output_tokens:
            return limited_by("slots", f"{crowd}.", server)
    slowdown = _slowdown(seen, light) if light else None
    if light and slowdown and slowdown < _SATURATED:
        return Bottleneck(kind="none", evidence=f"{_compared(slowdown)} as in '{light.stage.name}'.")
    if not light and ((stage.mean_concurrency or 0) <= 1.5 or _has_room(seen, stages)):
        return Bottleneck(kind="none", evidence="This is the lightest load of its workload.")
    evidence = f"{_compared(slowdown)} as in '{light.stage.name}', but r" if light and slowdown else "R"
    return _unknown(
        f"{evidence}eplies that come whole do not show how much of their time is waiting.",
        "Stream the replies if the model can, or name the server's metrics page with `metrics`.",
    )


def _compared(slowdown: float) -> str:
    return "A request takes " + ("about as long" if slowdown < 1.05 else f"{slowdown:.1f} times as long")


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{0 if seconds >= 0.1 else 1}f} ms"
