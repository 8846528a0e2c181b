"""The words and tables of a plan, for every report."""

from infercheck.reports.text import UNKNOWN, Table, amount, count, duration, figure, listing, measure, percent, price
from infercheck.results.gates import DEFAULT_RULE, parse_gate
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.plan import MeasuredStage, PlanResult

STAGES_CAPTION = "Means in ms. Each model column is the stage's own requests, simulated."
_WITHOUT_A_PLAN: dict[str, str] = {
    NoticeCode.NO_FIT: "the model does not fit",
    NoticeCode.NO_CAPACITY: "no rate meets the gates",
}


def headline(result: PlanResult) -> str:
    if (rates := result.rate_per_replica) is None:
        codes = [problem.code for problem in result.problems]
        return "no plan: " + listing(_WITHOUT_A_PLAN.get(code, code.replace("-", " ")) for code in codes)
    each = f"{amount(rates.low)} requests/s"
    size = f"one replica for every {each}"
    if result.replicas:
        size = f"{count(result.replicas, 'replica')} for {amount(result.rate)} requests/s"
        size += f", at up to {amount(rates.low)} each"
    return (
        size
        + {True: "; confirmed by a run", False: "; not confirmed by its run", None: "; not tested"}[result.confirmed]
    )


def facts(result: PlanResult) -> list[tuple[str, str]]:
    lines = {
        "Traffic": _traffic(result),
        "Gates": ", ".join(result.gates),
        "One replica": _one_replica(result),
        "Replicas": _replicas(result),
        "Cost": _cost(result),
        "Autoscaler": _autoscaler(result),
        "Bottleneck": result.bottleneck.explanation if result.bottleneck else "",
        "Measured": "" if result.rate_per_replica else _best_measured(result),
    }
    return [(label, text) for label, text in lines.items() if text]


def key_figures(result: PlanResult) -> list[tuple[str, str]]:
    if (rates := result.rate_per_replica) is None:
        return []
    figures = [
        (result.replicas, f"replicas for {amount(result.rate)} requests/s"),
        (rates.estimate, f"requests/s for each ({amount(rates.low)} to {amount(rates.high)})"),
        (result.concurrency_per_replica, "in flight on each"),
        (result.cost_per_hour, "an hour"),
    ]
    return [(amount(value), label) for value, label in figures if value is not None]


def _traffic(result: PlanResult) -> str:
    if result.traffic is None:
        return ""
    return f"{amount(result.rate)} requests/s: " * bool(result.rate) + result.traffic.description


def _one_replica(result: PlanResult) -> str:
    if (rates := result.rate_per_replica) is None:
        return ""
    within = "within the gates" if result.gates != [DEFAULT_RULE] else "before its queue grows without end"
    return (
        f"carries {amount(rates.estimate)} requests/s {within} (between {amount(rates.low)} and {amount(rates.high)})"
    )


def _replicas(result: PlanResult) -> str:
    if result.rate_per_replica is None:
        return ""
    if result.replicas is None:
        return "give --rate to count them"
    fewer = (
        f"; {result.fewest_replicas:,} might do at the high end" if result.fewest_replicas != result.replicas else ""
    )
    total = result.replicas * (result.gpus_per_replica or 0)
    gpus = f" with {amount(total)} GPU{'s' * (total != 1)} in all" if total else ""
    return f"{result.replicas:,}{gpus}, counted at the low end and with none to spare{fewer}"


def _cost(result: PlanResult) -> str:
    if result.cost_per_hour is None:
        return ""
    per_million = price(result.cost_per_million_output_tokens)
    return f"{price(result.cost_per_hour)} an hour, or {per_million} per million output tokens"


def _autoscaler(result: PlanResult) -> str:
    if result.concurrency_per_replica is None:
        return ""
    return f"aim for {amount(result.concurrency_per_replica)} requests in flight on each replica, running or waiting"


def _meets(stage: MeasuredStage, rule: str) -> bool:
    gate = parse_gate(rule)
    observed = stage.error_rate if gate.metric == "error_rate" else stage.latencies_ms.get(gate.name)
    return observed is not None and gate.holds(observed)


def like_the_traffic(result: PlanResult) -> list[MeasuredStage]:
    """The stages whose lengths were about those that the plan is for."""
    lengths = result.traffic.lengths if result.traffic else []
    prompt, output = (sum(each[at] for each in lengths) / max(len(lengths), 1) for at in (0, 2))
    return [
        stage
        for stage in result.measured
        if abs((stage.prompt_tokens_mean or 0) - prompt) <= 0.2 * prompt
        and abs((stage.output_tokens_mean or 0) - output) <= 0.2 * output
    ]


def _best_measured(result: PlanResult) -> str:
    if not (alike := like_the_traffic(result)):
        return "no stage had these lengths" if result.measured else ""
    good = [stage for stage in alike if all(_meets(stage, rule) for rule in result.gates)]
    if not good:
        return "no stage with these lengths met the gates"
    best = max(good, key=lambda stage: stage.requests_per_s or 0)
    return f"the most that a stage served within the gates was {amount(best.requests_per_s)} requests/s ({best.name})"


def stage_table(result: PlanResult) -> Table:
    rows = [
        [
            stage.name,
            figure(stage.requests_per_s),
            *(
                figure(getattr(means, name, None))
                for name in ("ttft_ms", "tpot_ms")
                for means in (stage.measured, stage.modelled)
            ),
            percent(stage.error_rate or None),
            stage.bottleneck if stage.bottleneck and stage.bottleneck != "none" else UNKNOWN,
        ]
        for stage in result.measured
    ]
    return Table(["stage", "req/s", "ttft", "model", "tpot", "model", "errors", "limit"], rows).without_empty_columns()


def fit_summary(result: PlanResult) -> str:
    if (fit := result.fit) is None or not fit.fits:
        return ""
    engine = fit.engine
    limits = [count(engine.slots, "slot")] if engine.slots else []
    limits += [f"a KV cache of about {engine.kv_tokens:,} tokens"] if engine.kv_tokens else []
    found = (
        f"has {' and '.join(limits)}"
        if limits
        else f"had room for the {count(fit.coverage.running, 'request')} that ran at once"
    )
    errors = f"{percent(fit.tpot_error)} in tpot and {percent(fit.ttft_error)} in ttft"
    return f"The model is off by {errors} at the median. Its engine {found}."


def confirmation_table(result: PlanResult) -> Table:
    rows = [
        [
            f"{gate.rule} at {amount(run.rate_per_replica * result.measured_replicas)} req/s",
            measure(run.predicted.get(gate.rule), gate.unit),
            measure(gate.observed, gate.unit),
            "met" if gate.passed else "missed" if gate.missed else "unsure",
        ]
        for run in result.confirmations
        for gate in run.gates
    ]
    return Table(["gate", "predicted", "observed", "outcome"], rows)


def confirmation_summary(result: PlanResult) -> str:
    if not result.confirmations:
        return ""
    *earlier, last = result.confirmations
    text = f"{count(last.requests, 'request')} in {duration(last.duration_s)}. {last.note or ''}".rstrip()
    if earlier:
        why = "showed that more was possible" if earlier[-1].verdict == "pass" else "did not confirm the plan"
        return f"The first run {why}, so the model was fitted again with it. The second had {text}"
    return f"The run had {text}"
