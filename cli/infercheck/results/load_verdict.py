"""The one place where a load run's verdict is decided. Other modules only report gates and problems."""

from collections.abc import Iterable, Iterator, Sequence

from infercheck.results.base import Notice, Verdict, worst
from infercheck.results.load import Capacity, GateResult, LoadResult, StageResult
from infercheck.results.notice_codes import NoticeCode

_SERVER_FAULTS = (
    NoticeCode.NO_CAPACITY,
    NoticeCode.NOT_READY,
    NoticeCode.NOT_RECOVERED,
    NoticeCode.REGRESSION,
    NoticeCode.SERVER_GONE,
    NoticeCode.STAGES_NOT_RUN,
    NoticeCode.STUCK_REQUESTS,
    NoticeCode.WRONG_ANSWERS,
)
"""Problems that fail a run. Any other problem means that we could not tell."""


def stage_verdict(stage: StageResult, gates: Sequence[GateResult], problems: Sequence[Notice]) -> Verdict:
    is_overloaded_step = stage.sweep is not None and stage.queue_growth_ms_per_s
    own: Verdict = "fail" if is_overloaded_step else "invalid" if stage.stopped_early else "pass"
    return worst([own, *map(_of_gate, gates), *map(verdict_of_problem, problems)])


def run_verdict(result: LoadResult) -> Verdict:
    """A sweep is meant to overload the server, so its failed steps count only through its capacity."""
    # An interrupted search might still have found a load that passes.
    problems = [each for each in result.problems if not (result.interrupted and each.code == NoticeCode.NO_CAPACITY)]
    return worst(
        [
            *map(verdict_of_problem, problems),
            *(stage.verdict for stage in result.stages if stage.sweep is None),
            *(verdict for capacity in result.capacity for verdict in _of_capacity(capacity, result.stages)),
            *(_of_gate(gate) for gate in result.gates if gate.stage is None),
        ]
    )


def compared_verdict(alone: Verdict, comparison_problems: Iterable[Notice]) -> Verdict:
    return worst([alone, *map(verdict_of_problem, comparison_problems)])


def _of_gate(gate: GateResult) -> Verdict:
    return "pass" if gate.passed else "fail" if gate.missed else "invalid"


def verdict_of_problem(problem: Notice) -> Verdict:
    return "fail" if problem.code in _SERVER_FAULTS else "invalid"


def _of_capacity(capacity: Capacity, stages: Sequence[StageResult]) -> Iterator[Verdict]:
    """The capacity is undecided if the step just above it is."""
    steps = [stage for stage in stages if stage.is_step_of(capacity.sweep)]
    higher = [step for step in steps if capacity.value is None or step.load > capacity.value]
    if higher and min(higher, key=lambda step: step.load).verdict == "invalid":
        yield "invalid"
