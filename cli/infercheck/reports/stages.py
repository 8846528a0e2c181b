"""The figures of a load run as tables and sentences, for every report. What was not measured is left out."""

from collections.abc import Sequence

from infercheck.reports.content import canary_summary
from infercheck.reports.groups import breach_summary, cache_summary
from infercheck.reports.text import Table, amount, count, duration, figure, listing, measure, percent, price
from infercheck.results.load import Distribution, FailureGroup, Figures, LoadResult, LoadTarget, StageResult
from infercheck.results.metrics import COST, SERVER_SUMMARY
from infercheck.results.run_names import engine_name

LATENCY_NAMES = {
    "ttft": "first token",
    "ttfo": "first answer token",
    "ttfa": "first audio",
    "tpot": "per output token",
    "itl": "between chunks",
    "max_stall": "longest stall",
    "e2e": "end to end",
    "e2e_from_schedule": "from schedule",
}
GATE_WORDS = {"pass": "met", "fail": "missed", "invalid": "unsure"}
_SERVER_FIGURES = {
    "queue_max": "up to {} queued",
    "running_max": "up to {} running",
    "queue_time_mean_ms": "mean wait in the queue {}",
    "batch_size_mean": "mean batch {}",
    "kv_cache_max": "KV cache up to {}",
    "prefix_hit_rate": "prefix hits {}",
    "preemptions": "preemptions {}",
    "draft_acceptance_mean": "draft tokens accepted {}",
    "corrupted_requests": "requests with NaN logits {}",
    "gpu_utilization_mean": "mean GPU use {}",
    "gpu_memory_bytes_max": "GPU memory up to {}",
    "gpu_power_w_mean": "mean GPU power {} W",
}
_STATISTICS = ("mean", "p50", "p90", "p95", "p99", "max")


def latencies(figures: Figures) -> dict[str, Distribution]:
    """The latencies to show: those that have samples and do not just repeat another."""
    found: dict[str, Distribution] = {name: getattr(figures, f"{name}_ms") for name in LATENCY_NAMES}
    for name, original in (("ttfo", "ttft"), ("e2e_from_schedule", "e2e")):
        if all(_alike(getattr(found[name], key), getattr(found[original], key)) for key in ("p50", "p99")):
            del found[name]
    return {name: distribution for name, distribution in found.items() if distribution.count}


def _alike(one: float | None, other: float | None) -> bool:
    return one is not None and other is not None and abs(one - other) <= 0.01 * other


def latency_table(figures: Figures) -> Table:
    rows = [
        [_latency_label(name, figures)] + [figure(getattr(distribution, statistic)) for statistic in _STATISTICS]
        for name, distribution in latencies(figures).items()
    ]
    return Table(["latency, ms", *_STATISTICS], rows)


def _latency_label(name: str, figures: Figures) -> str:
    if name in figures.unreliable:
        return f"{name} (unreliable)"
    return f"{name} ({LATENCY_NAMES[name]})" if len(name) <= 4 else name


def failed(figures: Figures) -> int:
    return sum(figures.requests.failed.values())


def describe_target(target: LoadTarget) -> str:
    engine = engine_name(target.server, target.version)
    return f"{target.url} ({listing(filter(None, (engine, target.protocol, f'model {target.model}')))})"


def facts(stage: StageResult) -> list[tuple[str, str]]:
    lines = {
        "Requests": _requests(stage),
        "Load": _load(stage),
        "Throughput": _throughput(stage),
        "Cost": _cost(stage),
        "SLO": _slo(stage),
        "SLO broken": breach_summary(stage),
        "Tokens": _tokens(stage),
        "Cache": cache_summary(stage),
        "Finish": _finish_reasons(stage),
        "Canaries": canary_summary(stage),
        "Server": server_summary(stage),
        "Bottleneck": limit_of(stage),
    }
    return [(label, text) for label, text in lines.items() if text]


def limit_of(stage: StageResult) -> str:
    """Empty if there is none, or if the stage only failed for reasons that its failures already give."""
    bottleneck = stage.bottleneck
    if bottleneck is None or bottleneck.kind == "none" or (bottleneck.kind == "unknown" and failed(stage)):
        return ""
    # A server that cannot stream would otherwise get this remark in every smoke test.
    is_worth_saying = bottleneck.kind != "unknown" or stage.ttft_ms.count or stage.verdict == "fail"
    return bottleneck.explanation if is_worth_saying else ""


def _requests(stage: StageResult) -> str:
    requests = stage.requests
    parts = [f"{requests.ok:,} ok of {requests.total:,}"]
    if failed(stage):
        parts.append(f"{failed(stage):,} failed ({percent(stage.error_rate)})")
    if requests.cancelled:
        parts.append(f"{requests.cancelled:,} cancelled as planned")
    text = ", ".join(parts) + (f" in {duration(stage.duration_s)}" if stage.duration_s else "")
    return text + (", stopped early" if stage.stopped_early else "")


def _finish_reasons(stage: StageResult) -> str:
    return ", ".join(f"{number:,} {reason}" for reason, number in stage.finish_reasons.items())


def _load(stage: StageResult) -> str:
    parts = []
    if stage.rate is not None:
        parts.append(f"{amount(stage.rate)} requests/s asked")
    if stage.users is not None:
        parts.append(count(stage.users, "user"))
    elif stage.sent_per_s is not None:
        parts.append(f"{figure(stage.sent_per_s)} sent" if parts else f"{figure(stage.sent_per_s)} requests/s sent")
    if stage.mean_concurrency is not None:
        parts.append(f"{amount(stage.mean_concurrency)} in flight on average")
    return ", ".join(parts)


def _rates(stage: StageResult) -> list[tuple[float | None, str]]:
    rates = [(stage.requests_per_s, "requests/s"), (stage.output_tokens_per_s or None, "output tokens/s")]
    if stage.items_per_s != stage.requests_per_s:
        rates.append((stage.items_per_s, f"{stage.item_name or 'items'}/s"))
    return [*rates, (stage.audio_seconds_per_s, "seconds of audio/s")]


def _throughput(stage: StageResult) -> str:
    rates = _rates(stage)
    if not stage.output_tokens_per_s:
        rates.append((stage.prompt_tokens_per_s or None, "prompt tokens/s"))
    rates.append((stage.output_tokens_per_s_per_gpu, "per GPU"))
    rates.append((stage.tokens_per_joule, "tokens/J"))
    text = ", ".join(f"{figure(value)} {unit}" for value, unit in rates if value is not None)
    if text and (reason := stage.unreliable.get("requests_per_s") or stage.unreliable.get("output_tokens_per_s")):
        return f"{text} (unreliable: {reason})"
    return text and f"{text} ({'whole run' if stage.rate_basis == 'whole-run' else 'timed window'})"


def _cost(stage: StageResult) -> str:
    cost = stage.cost_per_million_output_tokens
    return f"{price(cost)} per million output tokens" if cost else ""


def _slo(stage: StageResult) -> str:
    if stage.attainment is None:
        return ""
    return f"met by {percent(stage.attainment)} of requests, goodput {figure(stage.goodput_per_s)} requests/s"


def _tokens(stage: StageResult) -> str:
    lengths = (
        ("prompt", stage.prompt_tokens_mean, stage.asked_prompt_tokens_mean),
        ("output", stage.output_tokens_mean, stage.asked_output_tokens_mean),
    )
    means = [
        f"{amount(achieved)} {name}" + (f" (asked {amount(asked)})" if asked is not None else "")
        for name, achieved, asked in lengths
        if achieved
    ]
    parts = [" and ".join(means) + " a request"] if means else []
    if stage.cached_tokens and stage.prompt_tokens and not stage.cache:
        parts.append(f"{percent(stage.cached_tokens / stage.prompt_tokens)} of prompt tokens cached")
    if stage.tokens_per_event and stage.tokens_per_event >= 1.05:
        parts.append(f"{amount(stage.tokens_per_event)} a chunk")
    if stage.hidden_reasoning_tokens:
        parts.append(f"{stage.hidden_reasoning_tokens:,} in all were hidden reasoning")
    if stage.output_tokens_estimated:
        parts.append("output estimated from chunks, since the server sent no usable count")
    return "; ".join(parts)


def server_summary(stage: StageResult) -> str:
    summary = stage.server.summary if stage.server else {}
    parts = []
    for name, label in _SERVER_FIGURES.items():
        if name == "queue_max" and summary.get(name) == 0:
            parts.append("no queue seen")
        elif summary.get(name):
            parts.append(label.format(measure(summary[name], SERVER_SUMMARY[name])))
    return ", ".join(parts)


def key_figures(stage: StageResult) -> list[tuple[str, str]]:
    """The handful of values, each with its label, that a reader looks for first."""
    times = [
        (stage.ttft_ms.p95, "first token, p95"),
        (None if "tpot" in stage.unreliable else stage.tpot_ms.p50, "per token, p50"),
    ]
    times = times if stage.ttft_ms.count else [(stage.e2e_ms.p50, "end to end, p50")]
    times.append((stage.ttfa_ms.p95, "first audio, p95"))
    times.append((stage.e2e_ms.p95, "end to end, p95"))
    doubt = " (unreliable)" if "requests_per_s" in stage.unreliable else ""
    return [
        *((figure(value), label + doubt) for value, label in _rates(stage) if value is not None),
        *((f"{figure(value)} ms", label) for value, label in times if value is not None),
        (percent(stage.error_rate), "failed"),
    ]


def generator_summary(result: LoadResult) -> str:
    health = [stage.generator for stage in result.stages]
    parts = [count(result.workers, "worker")]
    if shares := [each.cpu_share for each in health if each.cpu_share is not None]:
        parts.append(f"at most {percent(max(shares))} of a core")
    open_loops = (stage for stage in result.stages if stage.users is None)
    if lags := [stage.send_lag_ms.p99 for stage in open_loops if stage.send_lag_ms.p99 is not None]:
        parts.append(f"p99 send lag {figure(max(lags))} ms")
    parts += [f"{each.timestamps} timestamps" for each in health if each.timestamps]
    if sampled := [stage for stage in result.stages if stage.itl_sample_requests is not None]:
        size, streams = sum(s.itl_sample_requests or 0 for s in sampled), sum(s.ttft_ms.count for s in sampled)
        parts.append(f"itl and max_stall from a sample of {size:,} among {count(streams, 'stream')}")
    return listing(parts)


def side_by_side(first_column: str, rows: list[StageResult] | list[Figures], gated: Sequence[str] = ()) -> Table:
    """One line for each stage or part, narrow enough for a terminal. A gated latency is shown as its gate sees it."""
    columns = [("ttfa", "p95"), ("e2e", "p50"), ("e2e", "p95")]
    if any(row.ttft_ms.count for row in rows):
        columns = [
            (name, next((each for each in _STATISTICS if f"{name}.{each}" in gated), "p95"))
            for name in ("ttft", "tpot", "e2e")
        ]
    generated = any(row.output_tokens_per_s for row in rows)
    items = next((row.item_name for row in rows if row.item_name), "items")
    header = [first_column, "req/s", "tok/s" if generated else f"{items}/s", "audio s/s"]
    header += [f"{name} {statistic}" for name, statistic in columns] + ["errors", "in SLO", "cost/M"]
    cells = [
        [row.name, figure(row.requests_per_s)]
        + [figure(row.output_tokens_per_s or None if generated else row.items_per_s)]
        + [figure(row.audio_seconds_per_s)]
        + [figure(getattr(getattr(row, f"{name}_ms"), statistic)) for name, statistic in columns]
        + [percent(row.error_rate), percent(row.attainment), price(getattr(row, COST, None))]
        for row in rows
    ]
    if generated and any(getattr(row, COST, None) for row in rows):
        # The cost takes the room of the request rate.
        header, *cells = ([name, *rest] for name, _, *rest in (header, *cells))
    return Table(header, cells).without_empty_columns()


def series_of_stages(result: LoadResult) -> list[list[int]]:
    """Indexes into `stages`: the steps of a sweep together and by rising load, every other stage alone."""
    together: dict[tuple[str, int], list[int]] = {}
    for index, stage in enumerate(result.stages):
        together.setdefault(("stage", index) if stage.sweep is None else ("sweep", stage.sweep), []).append(index)
    return [sorted(indexes, key=lambda i: result.stages[i].load) for indexes in together.values()]


def overview(result: LoadResult, indexes: list[int]) -> Table:
    gated = [gate.metric for gate in result.gates if gate.stage in indexes]
    table = side_by_side("stage", [result.stages[index] for index in indexes], gated)
    words = ["repeated" if result.stages[i].superseded else GATE_WORDS[result.stages[i].verdict] for i in indexes]
    rows = [[*row, word] for row, word in zip(table.rows, words, strict=True)]
    return Table([*table.header, "gates"], rows)


def failure_kind(failure: FailureGroup) -> str:
    return failure.outcome + (f" {failure.status}" if failure.status else "")


def failures(stages: list[StageResult]) -> list[FailureGroup]:
    """The same failure in several stages once, commonest first."""
    merged: dict[tuple[str, str], FailureGroup] = {}
    for failure in (failure for stage in stages for failure in stage.failures):
        key = (failure_kind(failure), failure.message)
        merged.setdefault(key, failure.model_copy(update={"count": 0})).count += failure.count
    return sorted(merged.values(), key=lambda failure: -failure.count)


def failure_text(failure: FailureGroup) -> str:
    """The row comes first, since a long message is cut short."""
    return f"(first at {failure.row}) {failure.message}" if failure.row else failure.message


def run_facts(result: LoadResult) -> list[str]:
    lines = list(result.unchecked_content)
    if result.waited_s:
        lines.append(f"Waited {duration(result.waited_s)} for the model to be ready.")
    if result.overhead.requests:
        lines.append(
            f"{count(result.overhead.requests, 'request')} of overhead (set-up, warm-up, canaries), not counted above."
        )
    if result.recovered:
        lines.append("The server answered after the run.")
    return lines
