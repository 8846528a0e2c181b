"""Runs one target's checks in the order of the schedule, and keeps the outcome of each."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from infercheck.errors import InfercheckError, own_failure
from infercheck.probe.check import Check, Fault, Phase
from infercheck.probe.client.batching import learn_width
from infercheck.probe.client.evidence import Evidence, collecting_evidence
from infercheck.probe.client.observation import Declined, Inconclusive, Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.sender import Stopped
from infercheck.probe.client.session import Session
from infercheck.probe.client.slots import MAX_IN_FLIGHT
from infercheck.probe.progress import Progress
from infercheck.probe.schedule import Job, Schedule, is_small
from infercheck.results.base import Notice
from infercheck.results.events import Listener
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.probe import CheckRun
from infercheck.results.redaction import excerpt, redacting_logger
from infercheck.threads import Background, all_in_parallel, in_parallel

_log = redacting_logger(__name__)

_STOPPED = "the probe stopped early"
_LEFT_OUT = "left out by --budget"
_MOST_CHECKS_AT_ONCE = 128
"""Far more than the requests in flight, since most checks only wait for a request that another has sent."""
_MOST_CONFIRMATIONS = 8


class CheckOutcome(NamedTuple):
    run: CheckRun
    faults: list[Fault]


class CheckRuns:
    def __init__(self, session: Session, routes: list[ModelRoute], checks: Sequence[Check], emit: Listener) -> None:
        self.outcomes: dict[tuple[ModelRoute, str], CheckOutcome] = {}
        self.failed_checks: dict[str, Notice] = {}
        """The checks that raised an unexpected exception, by id."""
        self._session = session
        self._forgotten: set[Observation] = set()
        self._schedule = Schedule(routes, checks)
        self._progress = Progress(emit, filter(_applies, (Job(route, check) for route in routes for check in checks)))

    def run(self) -> None:
        session, schedule = self._session, self._schedule
        self._run_jobs(schedule.first_reviews(), is_early=True)
        with suppress(Stopped):
            for route in schedule.main_routes() if session.settings.reaches("standard") else ():
                learn_width(route)
        for overlaps, jobs in groupby(schedule.opening(session.budget.is_limited), key=_is_in_a_batch):
            if not overlaps:
                self._run_jobs(list(jobs), is_early=True)
            elif session.budget.is_limited:
                self._run_side_by_side(list(jobs), is_early=True)
        with suppress(Stopped):
            session.finish_sampling_replicas()
        self._run_jobs(schedule.costly_overflows(), is_early=True)
        self._run_side_by_side([job for job in schedule.before_the_others() if job.route.overlaps])
        overlapping = [job for phase in Phase for job in schedule.in_phase(phase) if job.route.overlaps]
        ahead = [job for job in overlapping if job.check.ahead and _applies(job) and not session.budget.is_limited]
        sending = Background(lambda: all_in_parallel(_send_ahead, ahead, _MOST_CHECKS_AT_ONCE))
        self._run_side_by_side(list(filter(is_small, overlapping)), meanwhile=sending)
        for phase in Phase:
            self.run_phase(phase)

    def run_phase(self, phase: Phase) -> None:
        # Wider than the traffic, since some checks only wait for a request that another has sent.
        self._run_jobs(self._schedule.in_phase(phase), 2 * MAX_IN_FLIGHT if phase is Phase.VALID else 1)

    def essentials_left_out(self) -> list[str]:
        outcomes = (self.outcomes.get((route, check.id)) for route, check in self._schedule.essential())
        runs = (each.run for each in outcomes if each)
        return list(dict.fromkeys(run.check for run in runs if run.left_out))

    def _run_jobs(self, jobs: list[Job], width: int = 1, is_early: bool = False) -> None:
        is_review = not is_early and any(job.check.phase is Phase.REVIEW for job in jobs)
        if is_review or self._session.is_out_of_time or not self._session.sender.stopped.is_set():
            in_parallel(lambda job: self._run_job(job, is_early), jobs, width)

    def _run_side_by_side(
        self, jobs: list[Job], is_early: bool = False, meanwhile: Background[Any] | None = None
    ) -> None:
        """Runs the jobs at once. A fault in a reply that had company counts only if the request shows it alone too."""
        session, jobs = self._session, [job for job in jobs if self._is_due(job, is_early)]
        jobs = [] if session.sender.stopped.is_set() else jobs

        def run(job: Job) -> CheckOutcome:
            if not _is_in_doubt(outcome := self._outcome_of(job)):
                self._record(job, outcome, is_early)
            return outcome

        outcomes = in_parallel(run, jobs, _MOST_CHECKS_AT_ONCE)
        if meanwhile:
            meanwhile.result()
        session.is_confirming = True
        for job, outcome in zip(jobs, outcomes, strict=True):
            if _is_in_doubt(outcome):
                self._record(job, self._confirmed(job, outcome), is_early)
        session.is_confirming = False

    def _confirmed(self, job: Job, outcome: CheckOutcome) -> CheckOutcome:
        for _ in range(_MOST_CONFIRMATIONS):
            if not _is_in_doubt(outcome) or self._session.sender.stopped.is_set():
                break
            blamed, routes = outcome.faults[0].observation, job.route.probed.routes
            is_shared = blamed in self._forgotten or any(route.shares(blamed) for route in routes)
            # Any other would cost a whole conversation again, and its failure has been repeated alone already.
            if not (is_shared or job.check.phase is Phase.ANSWERS):
                break
            self._forgotten.add(blamed)
            for route in routes:
                route.forget(blamed)
            again = self._outcome_of(job)
            # A probe that stopped halfway has disproved nothing.
            outcome = outcome if self._session.sender.stopped.is_set() and not again.faults else again
        return outcome

    def _is_due(self, job: Job, is_early: bool) -> bool:
        session, earlier = self._session, self.outcomes.get((job.route, job.check.id))
        is_over = is_early and (session.sender.stopped.is_set() or session.is_out_of_time)
        return (earlier is None or earlier.run.partial) and _applies(job) and not is_over

    def _run_job(self, job: Job, is_early: bool) -> None:
        if self._is_due(job, is_early):
            self._record(job, self._outcome_of(job), is_early)

    def _record(self, job: Job, outcome: CheckOutcome, is_early: bool) -> None:
        """A review that runs early gives a partial outcome, which the review at the end replaces."""
        route, check = job
        session, earlier = self._session, self.outcomes.get((route, check.id))
        # Once the time is up a check can send nothing, but it may find a fault in the requests that it shares.
        run, faults = outcome
        if not session.is_out_of_time:
            run.partial = is_early and check.phase is Phase.REVIEW
        elif faults:
            run.partial = True
        else:
            run, faults = earlier if earlier and not earlier.faults else _left_out(check)
        where = f"{session.server.endpoint.url}: {route.model.name}, {route.protocol.name}"
        _log.debug("%s: %s %s%s", where, check.id, run.status, f" ({run.note})" if run.note else "")
        self.outcomes[route, check.id] = CheckOutcome(run, faults)
        route.found.update([check.id] if faults else ())
        self._progress.finished(job, faults)

    def _outcome_of(self, job: Job) -> CheckOutcome:
        route, check = job
        faults, notes = [], []
        decided, is_refused, evidence = True, False, Evidence()
        self._progress.starting(job)
        try:
            with collecting_evidence() as evidence:
                for outcome in check.run(route):
                    if isinstance(outcome, Fault):
                        faults.append(outcome)
                        if check.phase is not Phase.REVIEW:
                            route.note_reported(outcome.observation)
                    else:
                        notes.append(outcome.text)
        except (Inconclusive, Stopped) as reason:
            # All that a `parameter` check asks is that the parameter is honoured or refused.
            is_refused, notes = isinstance(reason, Declined), [str(reason) or _STOPPED]
            decided = is_refused and check.family == "parameter"
            route.declined.update([check.id] if is_refused else ())
        except InfercheckError:
            raise
        except Exception as error:
            _log.debug("%s raised on %s", check.id, route.protocol.name, exc_info=True)
            failure = own_failure(error)
            message = f"The check {check.id} could not run: {excerpt(failure.message)}."
            self.failed_checks[check.id] = Notice(code=NoticeCode.CHECK_FAILED, message=message, remedy=failure.hint)
            decided, notes = False, [f"infercheck itself failed ({excerpt(failure.message)})"]
        timeouts = [each for each in evidence if each.hung]
        if decided and not faults and (timeouts or self._session.sender.stopped.is_set()):
            decided, notes = False, [f"{timeouts[0].case} timed out" if timeouts else _STOPPED, *notes]
        note = "; ".join(dict.fromkeys(notes)) or None
        run = CheckRun(check=check.id, status="found" if faults else "passed" if decided else "inconclusive", note=note)
        run.refused = is_refused and run.status == "inconclusive"
        return CheckOutcome(run, faults)


def _applies(job: Job) -> bool:
    return job.check.applies(job.route)


def _is_in_a_batch(job: Job) -> bool:
    return job.route.overlaps and is_small(job)


def _send_ahead(job: Job) -> None:
    """Whatever goes wrong here does so again in the check itself, which reports it."""
    assert job.check.ahead
    with suppress(Exception):
        job.check.ahead(job.route)


def _is_in_doubt(outcome: CheckOutcome) -> bool:
    """One fault in a reply that had no company vouches for the check's others, which saves repeating them all."""
    return bool(outcome.faults) and all(fault.observation.overlapped for fault in outcome.faults)


def _left_out(check: Check) -> CheckOutcome:
    return CheckOutcome(CheckRun(check=check.id, status="inconclusive", note=_LEFT_OUT, left_out=True), [])
