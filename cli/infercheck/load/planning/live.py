"""Plans against a server: runs the stages that the course chooses, and answers from them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from infercheck.errors import CouldNotTell, InputError, NotReady
from infercheck.load.engine.messages import ProcessConfig
from infercheck.load.engine.worker_pool import WorkerPool
from infercheck.load.planning.answer import answer, measured_stages
from infercheck.load.planning.course import Course
from infercheck.load.planning.question import Question
from infercheck.load.planning.workloads import stages_for, too_long
from infercheck.load.runner.interrupts import Interrupts
from infercheck.load.runner.preflight import preflight, result_before_first_stage
from infercheck.load.runner.run import Run
from infercheck.load.runner.targets import ResolvedTargets
from infercheck.load.scenario import read_scenario
from infercheck.load.verdict.run import targets_of
from infercheck.protocols.core.protocol import Task
from infercheck.results.base import Notice, worst
from infercheck.results.events import Listener
from infercheck.results.load import LoadResult
from infercheck.results.load_verdict import verdict_of_problem
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.plan import PlanResult

_ENDS_THE_RUN = (
    *(NoticeCode.INTERRUPTED, NoticeCode.KEY_REFUSED, NoticeCode.NOT_RECOVERED, NoticeCode.NOT_SAVED),
    *(NoticeCode.SERVER_GONE, NoticeCode.STAGES_NOT_RUN, NoticeCode.WORKER_FAILED, NoticeCode.WORKER_LOST),
)
_MATTER_TO_A_PLAN = (
    *(NoticeCode.BUFFERED_STREAM, NoticeCode.HIDDEN_REASONING, NoticeCode.LENGTH_NOT_FORCED, NoticeCode.SHORT_OUTPUTS),
    *(NoticeCode.MODEL_NOT_LISTED, NoticeCode.NOT_CALIBRATED, NoticeCode.SERVER_OUTAGE, NoticeCode.TOKENS_ESTIMATED),
)
"""The other warnings of a load run are about single stages, which here are short and overloaded on purpose."""


def plan_live(
    question: Question,
    settings: Mapping[str, Any],
    pool: WorkerPool,
    config: ProcessConfig,
    most_users: int,
    wait_s: float | None,
    records: Path | None,
    emit: Listener,
) -> PlanResult:
    traffic = question.traffic.planned
    loaded = read_scenario({"stages": stages_for(traffic)}, settings)
    announcement = f"Adding users until the server is full, up to {most_users:,}, and then testing the plan."
    try:
        # The workloads depend on the model's context, and the workers must know them before the run looks it up.
        (found,) = ResolvedTargets(loaded.value, config.connection, wait_s, emit).resolved
        if found.protocol.task is not Task.GENERATE:
            hint = "For any other, `infercheck load` with `search: rate` measures the capacity."
            raise InputError("a plan is for a model that generates text", hint)
        # Canaries would be requests that the model knows nothing of.
        loaded = read_scenario({"stages": stages_for(traffic, found.limit), "canaries": False}, settings)
        ready = preflight(loaded, pool, config, emit, wait_s, None, announcement)
    except (CouldNotTell, NotReady, KeyboardInterrupt) as error:
        return _without_a_plan(question, result_before_first_stage(loaded, error))
    course, interrupts = Course(question, ready.scenario, targets_of(ready.header), most_users, emit), Interrupts()

    def measure() -> PlanResult:
        run = Run(ready, pool, interrupts, emit).measure(records, course.stages(), course.observe)
        pool.dismiss()
        measured = measured_stages(course.measurements, course.fit, question.measured_replicas)
        if any(problem.code in _ENDS_THE_RUN for problem in run.problems):
            run.problems = [problem for problem in run.problems if problem.code in _ENDS_THE_RUN]
            return _without_a_plan(question, run).model_copy(update={"measured": measured})
        result = answer(question, course.fit, course.sizing, measured, run.targets, course.confirmations)
        result.warnings += [warning for warning in run.warnings if warning.code in _MATTER_TO_A_PLAN]
        if found.limit and (share := too_long(traffic, found.limit)):
            message = (
                f"About {max(share, 0.01):.0%} of the requests do not fit the context of {found.limit.tokens:,} "
                "tokens. The plan counts them whole, but the runs sent them shortened."
            )
            result.warnings.append(Notice(code=NoticeCode.PROMPTS_TOO_LONG, message=message))
        return result

    return interrupts.shield(measure)


def _without_a_plan(question: Question, run: LoadResult) -> PlanResult:
    result = answer(question, None, None, [], run.targets)
    result.problems, result.interrupted = run.problems, run.interrupted
    result.verdict = worst(["invalid", *map(verdict_of_problem, run.problems)])
    return result
