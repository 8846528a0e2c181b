"""Puts a question, a fit and its sizing together into the result."""

import math
from collections.abc import Iterator, Sequence

from infercheck.load.planning.measurement import Measurement
from infercheck.load.planning.question import Question
from infercheck.load.planning.sizing import Sizing, bottleneck_of, curve, doublings_beyond
from infercheck.results.base import Notice, Verdict
from infercheck.results.figures import figure
from infercheck.results.gates import Gate
from infercheck.results.load import LoadTarget
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.plan import Confirmation, Fit, Means, MeasuredStage, PlanResult

_CHARTED = ("ttft.p95", "tpot.p50")
_KEPT_LATENCIES = [
    f"{latency}.{statistic}"
    for latency in ("ttft", "tpot", "itl", "max_stall", "e2e")
    for statistic in ("mean", "p50", "p90", "p95", "p99", "max")
]
_FAR_DOUBLINGS = 0.5


def measured_stages(measurements: Sequence[Measurement], fit: Fit | None, replicas: int) -> list[MeasuredStage]:
    stages = []
    for each in measurements:
        stage = each.stage
        real = each.latencies if each.lengths else (stage.tpot_ms.mean, stage.e2e_ms.mean, stage.ttft_ms.mean, None)
        figures = {name: figure(stage, name) for name in _KEPT_LATENCIES}
        stages.append(
            MeasuredStage(
                name=stage.name,
                users=stage.users,
                rate=stage.rate,
                requests=stage.requests.total,
                requests_per_s=stage.requests_per_s,
                error_rate=stage.error_rate,
                prompt_tokens_mean=stage.prompt_tokens_mean,
                output_tokens_mean=stage.output_tokens_mean,
                bottleneck=stage.bottleneck.kind if stage.bottleneck else None,
                measured=_means(real),
                modelled=_means(each.simulated(fit.engine, replicas)) if fit and each.lengths else None,
                latencies_ms={name: ms for name, ms in figures.items() if ms is not None},
            )
        )
    return stages


def _means(latencies: tuple[float | None, ...]) -> Means:
    tpot, e2e, ttft = (None if ms is None else round(ms, 3) for ms in latencies[:3])
    return Means(ttft_ms=ttft, tpot_ms=tpot, e2e_ms=e2e)


def answer(
    question: Question,
    fit: Fit | None,
    sizing: Sizing | None,
    measured: list[MeasuredStage],
    targets: list[LoadTarget],
    confirmations: Sequence[Confirmation] = (),
) -> PlanResult:
    result = PlanResult(
        verdict="pass",
        rate=question.rate,
        gates=[gate.rule for gate in question.gates],
        traffic=question.traffic.planned,
        gpus_per_replica=question.gpus_per_replica,
        gpu_hour_price=question.gpu_hour_price,
        targets=targets,
        measured_replicas=question.measured_replicas,
        fit=fit,
        measured=measured,
        confirmations=list(confirmations),
    )
    if confirmations and confirmations[-1].verdict != "invalid":
        result.confirmed = confirmations[-1].verdict == "pass"
    if fit is None or sizing is None:
        result.verdict, result.problems, result.confirmed = "invalid", [_why_no_plan(fit, measured)], None
        return result
    latencies = [gate.name for gate in question.gates if gate.unit == "ms"]
    others = [name for name in _CHARTED if not any(each.startswith(name[:4]) for each in latencies)]
    result.curve = curve(sizing, list(dict.fromkeys([*latencies, *others])))
    if sizing.rates is None:
        result.verdict, result.problems = "fail", [_missed_when_idle(sizing, question.gates)]
        return result
    rates = result.rate_per_replica = sizing.rates
    result.concurrency_per_replica = round(rates.low * sizing.replica.at(rates.low).mean_e2e_s, 1)
    if sizing.is_beyond_measurements:
        # The model's queue is then only that of the limit which stands in for the unknown one.
        result.concurrency_per_replica = min(result.concurrency_per_replica, fit.coverage.running)
    result.bottleneck = bottleneck_of(sizing, fit, question.gates, targets[0].server if targets else None)
    if question.rate:
        result.replicas, result.fewest_replicas = (_needed(question.rate, each) for each in (rates.low, rates.high))
        if question.gpus_per_replica and question.gpu_hour_price:
            result.cost_per_hour = round(result.replicas * question.gpus_per_replica * question.gpu_hour_price, 6)
            millions = question.rate * question.traffic.mean_output_tokens * 3600 / 1e6
            result.cost_per_million_output_tokens = round(result.cost_per_hour / millions, 6)
    result.warnings = list(_warnings(question, fit, sizing, result))
    if confirmations and confirmations[-1].verdict != "pass":
        result.verdict, result.problems = _unconfirmed(confirmations[-1])
    return result


def _needed(rate: float, each: float) -> int:
    return max(math.ceil(round(rate / each, 9)), 1)


def _why_no_plan(fit: Fit | None, measured: list[MeasuredStage]) -> Notice:
    if fit is None:
        if all(stage.error_rate for stage in measured):
            message, remedy = "Requests failed in every stage.", "Run `infercheck load` to see the failures."
        else:
            message = "No stage has the times of streamed tokens, which the model is fitted to."
            remedy = (
                "A plan needs a model that generates text, and a path to it that does not hold streams back. "
                "For any other, `infercheck load` with `search: rate` measures the capacity."
            )
        return Notice(code=NoticeCode.NO_FIT, message=message, remedy=remedy)
    if not fit.fits:
        message = (
            f"The model does not fit this server. It misses tpot and e2e by {fit.error:.0%} on average and "
            f"{fit.worst_error or 0:.0%} at worst, and ttft by {fit.ttft_error or 0:.0%}."
            + " Tokens came faster at a higher load than at a lower one, which no engine explains."
            * fit.is_erratic
        )
        remedy = (
            "Other traffic, an autoscaler or unequal replicas can cause this; give --replicas if the target has "
            "several. Otherwise `infercheck load` with `search: rate` measures the capacity without a model."
        )
    elif fit.rate_limit and not (fit.rate_limit.rate or fit.rate_limit.in_flight):
        message = "The target refused requests by a rule that short stages cannot show, such as a quota for a minute."
        remedy = "Plan against a replica directly, or with a key that has no limit."
    else:
        message = "The stages all had about the same load, so they cannot show how the server slows down."
        remedy = "Give the server's URL, or add results with a light and a heavy load, as from --users 1,8,64."
    return Notice(code=NoticeCode.NO_FIT, message=message, remedy=remedy)


def _missed_when_idle(sizing: Sizing, gates: Sequence[Gate]) -> Notice:
    idle = sizing.replica.idle
    missed = (f"'{gate.rule}' with {gate.show(idle.figure(gate.name) or 0)}" for gate in idle.missed(gates))
    message = f"No number of replicas is enough: even an idle one misses {' and '.join(missed) or 'the gates'}."
    return Notice(code=NoticeCode.NO_CAPACITY, message=message, remedy="Loosen the gate, or make one request faster.")


def _unconfirmed(run: Confirmation) -> tuple[Verdict, list[Notice]]:
    rate = f"{run.rate_per_replica:g} requests/s for each replica"
    if run.verdict == "invalid":
        message = f"The run at {rate} could not decide the gates. {run.note or ''}".rstrip()
        return "invalid", [Notice(code=NoticeCode.NOT_CONFIRMED, message=message)]
    missed = " and ".join(f"'{gate.rule}'" for gate in run.gates if gate.missed) or "the gates"
    message = (
        f"The plan was wrong: a run at {rate} missed {missed}. The figures here allow for that run, but are untested."
    )
    remedy = "Plan again when the server has no other traffic, or measure it with `infercheck load` and `search: rate`."
    return "fail", [Notice(code=NoticeCode.NOT_CONFIRMED, message=message, remedy=remedy)]


def _warnings(question: Question, fit: Fit, sizing: Sizing, result: PlanResult) -> Iterator[Notice]:
    seen = fit.coverage
    if doublings_beyond(fit, question.traffic) > _FAR_DOUBLINGS:
        prompts, outputs = (
            " to ".join(f"{end:,}" for end in dict.fromkeys(ends)) for ends in (seen.prompt_tokens, seen.output_tokens)
        )
        message = (
            f"The planned lengths lie outside the measured ones ({prompts} prompt and {outputs} output tokens), "
            "so the interval is wider."
        )
        yield Notice(code=NoticeCode.BEYOND_MEASURED, message=message, remedy="Plan against the server with them.")
    elif sizing.is_beyond_measurements:
        message = (
            f"No stage filled the server, which ran up to {seen.running:,} requests at once, so a replica may carry "
            "much more than this."
        )
        yield Notice(code=NoticeCode.BEYOND_MEASURED, message=message, remedy="Measure a higher load.")
    if result.bottleneck and result.bottleneck.kind == "rate-limit" and (result.replicas or 1) > 1:
        message = (
            "These replicas are enough only if each has a rate limit of its own. Behind one limit, none adds anything."
        )
        yield Notice(code=NoticeCode.SHARED_LIMIT, message=message, remedy="Plan against a replica directly.")
