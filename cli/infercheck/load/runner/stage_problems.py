"""Problems and warnings about how a stage ran, such as lost workers, which its records do not show."""

from collections.abc import Iterator

from infercheck.load.runner.outages import Outage
from infercheck.load.runner.stage_driver import StageDriver
from infercheck.load.verdict.generator_health import MORE_WORKERS
from infercheck.results.base import Notice
from infercheck.results.notice_codes import NoticeCode

_READ_THE_LOG = "Its log will say whether it crashed or was restarted. Lower the load to find where that begins."


def problems_of(driver: StageDriver) -> Iterator[Notice]:
    name = driver.plan.name
    if driver.failure:
        yield Notice(
            code=NoticeCode.WORKER_FAILED, message=f"{name}: {driver.failure.message}", remedy=driver.failure.hint
        )
    if driver.lost and driver.plan.warmup:
        yield Notice(code=NoticeCode.WORKER_LOST, message=f"{name}: a worker was lost.", remedy="Run again.")
    if any(health.gave_up for health in driver.healths):
        message = f"{name}: the load generator fell so far behind the schedule that it stopped."
        yield Notice(code=NoticeCode.GENERATOR_BEHIND, message=message, remedy=MORE_WORKERS)


def warnings_of(driver: StageDriver) -> Iterator[Notice]:
    name = driver.plan.name
    for outage in filter(None, (watch.longest_past for watch in driver.outages.values())):
        span = f"from {outage.began_s:.1f} s to {outage.latest_s:.1f} s"
        message = f"{name}: the server answered nothing {span} ({outage.message}), then came back."
        yield Notice(code=NoticeCode.SERVER_OUTAGE, message=message, remedy=_READ_THE_LOG)
    if resent := sum(health.resent for health in driver.healths):
        yield Notice(
            code=NoticeCode.REQUESTS_RESENT,
            message=f"{name}: the server closed a kept-alive connection just as a request was sent on it. "
            f"Requests sent again on a new one, and measured from there: {resent:,}.",
            remedy="Set reuse_connections: false if the server cannot keep connections open.",
        )


def server_gone(stage: str, outage: Outage, came_back: bool) -> Notice:
    sequel = "came back only after the stage was stopped" if came_back else "did not come back, so the run ended there"
    message = f"{stage}: the server stopped answering after {outage.began_s:.1f} s ({outage.message}) and {sequel}."
    return Notice(code=NoticeCode.SERVER_GONE, message=message, remedy=_READ_THE_LOG)


def not_run(stage: str, after: str) -> Notice:
    message = f"The server did not recover from {after}, so the run ended before {stage}."
    return Notice(code=NoticeCode.STAGES_NOT_RUN, message=message, remedy=_READ_THE_LOG)
