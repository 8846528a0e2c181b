"""Tells the listener how far the checks of one target have come, and what they have found so far."""

import math
import threading
import time
from collections.abc import Iterable

from infercheck.probe.check import Fault, Phase
from infercheck.probe.impact import judge_by_clients
from infercheck.probe.schedule import Job
from infercheck.results.events import FindingSeen, Listener, ProbeProgress

# How long a check of each phase takes beside a typical one. A review sends almost nothing of its own.
_WEIGHTS = {Phase.CONTEXT_LIMIT: 2.0, Phase.REVIEW: 0.05}
_LEAST_SHARE_FOR_AN_ESTIMATE = 0.02


class Progress:
    def __init__(self, emit: Listener, jobs: Iterable[Job]) -> None:
        self._emit = emit
        self._pending = set(jobs)
        self._total = len(self._pending)
        self._total_weight = self._pending_weight = sum(map(_weight, self._pending))
        self._started = time.monotonic()
        self._running: dict[Job, None] = {}
        self._seen: set[str] = set()
        self._lock = threading.Lock()

    def starting(self, job: Job) -> None:
        with self._lock:
            self._running[job] = None
        self._announce(job)

    def _announce(self, job: Job) -> None:
        session, model, protocol = job.route.session, job.route.model.name, job.route.protocol.name
        url, done, left_s = session.server.endpoint.url, self._total - len(self._pending), self._estimate_s()
        if session.budget.is_limited:
            left_s = min(math.inf if left_s is None else left_s, session.budget.left_s)
        estimate = "" if left_s is None else f", about {_rounded(left_s)} left"
        self._emit(
            ProbeProgress(
                f"{done} of {self._total} checks{estimate}: {job.check.family} on {protocol}, {model}, {url}",
                url=url,
                model=model,
                protocol=protocol,
                check=job.check.id,
                requests=session.sender.spent.requests,
                done=done,
                total=self._total,
                remaining_s=left_s,
            )
        )

    def finished(self, job: Job, faults: list[Fault]) -> None:
        with self._lock:
            self._running.pop(job, None)
            still_running = next(reversed(self._running), None)
            if job in self._pending:
                self._pending.remove(job)
                self._pending_weight -= _weight(job)
            is_news = bool(faults) and job.check.id not in self._seen
            if is_news:
                self._seen.add(job.check.id)
        # Checks that run side by side all start at once, and on a slow server the count would then stand for minutes.
        if still_running:
            self._announce(still_running)
        if is_news:
            self._announce_finding(job, faults)

    def _announce_finding(self, job: Job, faults: list[Fault]) -> None:
        found = {job.check: [(job.route, fault) for fault in faults]}
        finding = judge_by_clients(found, [job.route], job.route.session.settings.clients)[0][0]
        self._emit(
            FindingSeen(
                f"Found: {finding.title} ({finding.check}, {finding.severity})",
                url=job.route.session.server.endpoint.url,
                check=finding.check,
                severity=finding.severity,
                title=finding.title,
            )
        )

    def _estimate_s(self) -> float | None:
        done = self._total_weight - self._pending_weight
        if done <= _LEAST_SHARE_FOR_AN_ESTIMATE * self._total_weight:
            return None
        return (time.monotonic() - self._started) * max(self._pending_weight, 0) / done


def _weight(job: Job) -> float:
    return _WEIGHTS.get(job.check.phase, 1.0)


def _rounded(seconds: float) -> str:
    return f"{max(5, 5 * math.ceil(seconds / 5))} s" if seconds < 90 else f"{round(seconds / 60)} min"
