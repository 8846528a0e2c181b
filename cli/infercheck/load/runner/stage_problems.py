"""Problems and warnings about how a stage ran, such as lost workers, which its records do not show."""

from collections.abc import Iterator

from infercheck.load.runner.live_outages import Unanswered
from infercheck.load.runner.stage_driver import StageDriver
from infercheck.load.verdict.generator_health import MORE_WORKERS
from infercheck.protocols.core.reply import Reply
from infercheck.results.base import Notice
from infercheck.results.notice_codes import NoticeCode
from infercheck.transport.renewed_key import EXPIRED_HINT

_READ_THE_LOG = "The server's log will say whether it crashed or restarted. A lower load may show where that begins."


def problems_of(driver: StageDriver) -> Iterator[Notice]:
    name = driver.plan.name
    if driver.failure:
        yield Notice(
            code=NoticeCode.WORKER_FAILED, message=f"{name}: {driver.failure.message}", remedy=driver.failure.hint
        )
    if lost := driver.lost_key:
        message = (
            f"{name}: {lost.url} stopped accepting the key after {lost.refused_s:.1f} s ({lost.answer}), so the run "
            "ended there. The refused requests are not counted against the server."
        )
        yield Notice(code=NoticeCode.KEY_REFUSED, message=message, remedy=lost.hint)
    if driver.lost and driver.plan.warmup:
        yield Notice(code=NoticeCode.WORKER_LOST, message=f"{name}: a worker was lost.", remedy="Run again.")
    if any(health.gave_up for health in driver.healths):
        message = f"{name}: the load generator fell so far behind the schedule that it stopped."
        yield Notice(code=NoticeCode.GENERATOR_BEHIND, message=message, remedy=MORE_WORKERS)


def warnings_of(driver: StageDriver) -> Iterator[Notice]:
    name = driver.plan.name
    if resent := sum(health.resent for health in driver.healths):
        yield Notice(
            code=NoticeCode.REQUESTS_RESENT,
            message=f"{name}: the server closed a kept-alive connection just as a request was sent on it. "
            f"{resent:,} such requests were sent again on a new connection, and timed from then.",
            remedy="Set reuse_connections: false if the server cannot keep connections open.",
        )
    if resent := sum(health.resent_with_new_key for health in driver.healths):
        yield Notice(
            code=NoticeCode.REQUESTS_RESENT,
            message=f"{name}: the key was refused before it had been renewed. {resent:,} of the requests waited for "
            "a new key and were sent again, and timed from then.",
            remedy="The load dips during that wait. To avoid it, have the file or command give a new key sooner.",
        )


def key_lost_after_the_load(refusal: Reply) -> Notice:
    answer = f"{refusal.status}: {refusal.message}" if refusal.message else refusal.status
    message = f"After the load, the key was no longer accepted ({answer}), so the server's recovery is unknown."
    return Notice(code=NoticeCode.KEY_REFUSED, message=message, remedy=EXPIRED_HINT)


def server_gone(stage: str, outage: Unanswered, came_back: bool) -> Notice:
    sequel = "came back only after the stage was stopped" if came_back else "did not come back, so the run ended there"
    message = f"{stage}: the server stopped answering after {outage.began_s:.1f} s ({outage.message}) and {sequel}."
    remedy = f"{_READ_THE_LOG} To wait out a planned restart, give the stage a longer `outage_timeout`."
    return Notice(code=NoticeCode.SERVER_GONE, message=message, remedy=remedy)


RECOVERY_UNKNOWN = Notice(
    code=NoticeCode.COULD_NOT_TELL,
    message="After the load, the server still refused a small request with status 429.",
    remedy="This is expected under a rate limit. Otherwise, the server may have lost track of its free slots.",
)


def not_run(stage: str, after: str) -> Notice:
    message = f"The server did not recover from {after}, so the run ended before {stage}."
    return Notice(code=NoticeCode.STAGES_NOT_RUN, message=message, remedy=_READ_THE_LOG)
