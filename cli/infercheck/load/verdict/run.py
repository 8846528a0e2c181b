"""Puts the judged stages, sweeps, problems and warnings of a run together into its result."""

from collections.abc import Iterable, Sequence

from infercheck.load.bottleneck.naming import Observed, name_bottlenecks
from infercheck.load.records.format import RunEnd, RunHeader
from infercheck.load.verdict.canaries import garbage_before_the_load, unchecked_content, unmet_request_to_check
from infercheck.load.verdict.capacity import JudgedSweep, judge_capacity_gate, judge_sweep
from infercheck.load.verdict.stage import JudgedStage
from infercheck.results.base import Notice
from infercheck.results.gates import parse_gate
from infercheck.results.load import LoadResult, LoadTarget, Overhead
from infercheck.results.load_verdict import run_verdict
from infercheck.results.metrics import CAPACITY
from infercheck.results.notice_codes import NoticeCode

_OUTAGES = (NoticeCode.SERVER_OUTAGE, NoticeCode.PARTIAL_OUTAGE)
_SAY_NOT_RECOVERED = (NoticeCode.SERVER_GONE, NoticeCode.STAGES_NOT_RUN)
_MOST_OUTAGES = 10
"""How many outages get a warning of their own."""

_INTERRUPTED = Notice(
    code=NoticeCode.INTERRUPTED,
    message="The run was interrupted; the figures cover what was measured until then.",
    remedy="Let it run to the end for a verdict.",
)
_NOTHING_MEASURED = Notice(code=NoticeCode.TOO_FEW_SAMPLES, message="No stage was measured.")
_NOT_RECOVERED = Notice(
    code=NoticeCode.NOT_RECOVERED,
    message="After the load, the server no longer answered a small request.",
    remedy="It may be stuck, restarting, or still working on abandoned requests. Look at its log.",
)
_USER_SPACE_TIMES = Notice(
    code=NoticeCode.USER_SPACE_TIMESTAMPS,
    message="Replies were timed when they were read, not when they arrived, so the latencies include the load "
    "generator's own delays.",
    remedy="Kernel timestamps need Linux and a direct HTTP or HTTPS connection.",
)


def build_result(header: RunHeader, judged: Sequence[JudgedStage], overhead: Overhead, end: RunEnd) -> LoadResult:
    result = LoadResult(
        verdict="pass",
        infercheck_version=header.infercheck_version,
        definitions=header.definitions,
        started_at=header.started_at,
        duration_s=end.duration_s,
        interrupted=end.interrupted,
        name=header.name,
        tags=header.tags,
        gpus=header.gpus,
        gpu_hour_price=header.gpu_hour_price,
        targets=targets_of(header),
        scenario=header.scenario,
        workload=header.workload,
        slo_ms=header.slo_ms,
        seed=header.seed,
        workers=header.workers,
        waited_s=header.waited_s,
        recovered=end.recovered,
        overhead=overhead.model_copy(),
        unchecked_content=unchecked_content(header.parts, [each.stage for each in judged if not each.stage.superseded]),
        stages=[each.stage for each in judged],
        gates=[gate for each in judged for gate in each.gates],
        problems=[*([_INTERRUPTED] if end.interrupted else []), *(Notice(**problem) for problem in end.problems)],
    )
    if not judged and not result.problems:
        result.problems.append(_NOTHING_MEASURED)
    result.problems += garbage_before_the_load(header.parts)
    if header.requires_canaries and result.unchecked_content and not end.interrupted:
        result.problems.append(unmet_request_to_check(result.unchecked_content))
    for each in judged:
        if each.stage.sweep is None:
            result.problems += each.problems
    name_bottlenecks([Observed(each.stage, each.occupancy, each.missed) for each in judged], result.targets)
    sweeps = _sweeps(judged)
    for sweep in sweeps:
        result.capacity.append(sweep.capacity)
        result.problems += sweep.problems
    _add_capacity_gates(result, header, sweeps)
    result.warnings = _warnings(judged, sweeps, end)
    if end.recovered is False and not any(problem.code in _SAY_NOT_RECOVERED for problem in result.problems):
        # An interrupt abandons requests that the server may still be working on.
        (result.warnings if end.interrupted else result.problems).append(_NOT_RECOVERED)
    result.verdict = run_verdict(result)
    return result


def targets_of(header: RunHeader) -> list[LoadTarget]:
    return [
        LoadTarget(
            url=p.url,
            server=p.server,
            version=p.version,
            protocol=p.protocol,
            model=p.model,
            template_tokens=p.template_tokens,
            answers_canaries=p.answers_canaries,
        )
        for p in header.parts
    ]


def _sweeps(judged: Sequence[JudgedStage]) -> list[JudgedSweep]:
    steps: dict[int, dict[int, JudgedStage]] = {}
    for position, each in enumerate(judged):
        if each.stage.sweep is not None and not each.stage.superseded:
            steps.setdefault(each.stage.sweep, {})[position] = each
    several = len({each.stage.workload.name for each in judged if each.stage.workload}) > 1
    return [judge_sweep(number, its_steps, several) for number, its_steps in steps.items()]


def _add_capacity_gates(result: LoadResult, header: RunHeader, sweeps: list[JudgedSweep]) -> None:
    outcomes = [judge_capacity_gate(gate, sweep) for sweep in sweeps for gate in sweep.gates]
    if not sweeps:
        gates = map(parse_gate, header.gates)
        outcomes = [judge_capacity_gate(gate, None) for gate in gates if gate.metric == CAPACITY]
    for outcome in outcomes:
        if result.interrupted and not outcome.passed:
            outcome.note = "the run was interrupted"
        elif outcome.note:
            message = f"'{outcome.rule}' is undecided: {outcome.note}."
            result.problems.append(
                Notice(code=NoticeCode.TOO_FEW_SAMPLES, message=message, remedy="Sweep or search higher loads.")
            )
    result.gates += outcomes


def _warnings(judged: Sequence[JudgedStage], sweeps: list[JudgedSweep], end: RunEnd) -> list[Notice]:
    capacities = {sweep.capacity.stage for sweep in sweeps}
    of_stages = [
        warning
        for position, each in enumerate(judged)
        for warning in each.warnings
        if warning.code != NoticeCode.WIDE_BOUNDS or each.stage.sweep is None or position in capacities
    ]
    outages = [warning for warning in of_stages if warning.code in _OUTAGES]
    warnings = outages[:_MOST_OUTAGES] + _first_of_each_kind(outages[_MOST_OUTAGES:])
    warnings += _first_of_each_kind(warning for warning in of_stages if warning.code not in _OUTAGES)
    warnings += _first_of_each_kind(warning for sweep in sweeps for warning in sweep.warnings)
    if any(each.stage.generator.timestamps == "user-space" for each in judged):
        warnings.append(_USER_SPACE_TIMES)
    of_the_run = [Notice(**warning) for warning in end.warnings]
    warnings += _first_of_each_kind(warning for warning in of_the_run if warning.code == NoticeCode.REQUESTS_RESENT)
    return warnings + [warning for warning in of_the_run if warning.code != NoticeCode.REQUESTS_RESENT]


def _first_of_each_kind(notices: Iterable[Notice]) -> list[Notice]:
    """Keeps one notice for each code, since a sweep would otherwise repeat it for every step."""
    by_code: dict[str, list[Notice]] = {}
    for notice in notices:
        by_code.setdefault(notice.code, []).append(notice)
    return [
        first.model_copy(update={"message": f"{first.message} ({len(others)} more like this.)"}) if others else first
        for first, *others in by_code.values()
    ]
