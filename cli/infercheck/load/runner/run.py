"""Runs the stages in order, and returns the result."""

import time
from collections.abc import Generator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from infercheck.load.aggregator import RunAggregator, StageObserver
from infercheck.load.engine.worker_pool import WorkerPool
from infercheck.load.plan import StagePlan, StepOutcome
from infercheck.load.records.writer import RecordWriter
from infercheck.load.runner import stage_problems
from infercheck.load.runner.canaries import lasting_damage
from infercheck.load.runner.interrupts import Interrupts
from infercheck.load.runner.live_outages import outage_timeout_s
from infercheck.load.runner.preflight import Preflight
from infercheck.load.runner.stage_driver import StageDriver
from infercheck.load.server_metrics import Scraper
from infercheck.load.stages import plans
from infercheck.protocols.prometheus.selection import Selection
from infercheck.results.base import Notice
from infercheck.results.events import Listener, Status
from infercheck.results.load import LoadResult
from infercheck.results.series_queries import parse_series_query
from infercheck.transport.renewed_key import KEY_REFUSALS

_BACKLOG_S = 60.0
"""How long a busy server gets to finish the requests that we abandoned. Not every server drops them."""


class Run:
    def __init__(self, ready: Preflight, pool: WorkerPool, interrupts: Interrupts, emit: Listener) -> None:
        self._scenario, self._targets, self._header = ready.scenario, ready.targets, ready.header
        self._tls, self._began = ready.tls, ready.began
        self._pool, self._interrupts, self._emit = pool, interrupts, emit
        self._canaries = ready.canaries
        self._problems: list[Notice] = []
        self._warnings = ready.preparation.warnings
        self._whole_traces = ready.preparation.whole_traces
        self._recovered: bool | None = None
        self._checked_recovery = self._lost_key = False

    def measure(
        self,
        records_path: Path | None,
        stages: Generator[StagePlan, StepOutcome, None] | None = None,
        observe: StageObserver | None = None,
    ) -> LoadResult:
        """`stages` replaces those of the scenario."""
        with RecordWriter(records_path) if records_path else nullcontext() as writer, self._scraper() as scraper:
            aggregator = RunAggregator(self._header, writer, observe)
            aggregator.add_overhead(self._targets.take_overhead())
            with suppress(StopIteration):
                plan = next(unrolled := stages or plans(self._scenario, self._whole_traces))
                while (met := self._run_stage(plan, aggregator, scraper)) is not None:
                    plan = unrolled.send(met)
                if self._recovered is False and not self._problems:
                    self._problems.append(stage_problems.not_run(unrolled.send(False).name, after=plan.name))
            if not self._checked_recovery:
                self._check_recovery(aggregator)
            if self._targets.rate_limited:
                self._warnings.append(stage_problems.RECOVERY_UNKNOWN)
            if self._recovered:
                self._check_for_damage(aggregator)
            return aggregator.result(
                duration_s=round(time.monotonic() - self._began, 3),
                interrupted=self._interrupts.count > 0,
                recovered=self._recovered,
                problems=self._problems,
                warnings=[*self._warnings, *scraper.warnings()],
            )

    def _scraper(self) -> Scraper:
        if self._scenario.metrics == []:
            return Scraper({})
        endpoints = [found.server.endpoint for found in self._targets.resolved]
        guessed = {f"{endpoint.url}/metrics": endpoint.tls for endpoint in endpoints if not endpoint.is_grpc}
        named = {url: guessed.get(url, self._tls) for url in self._scenario.metrics or ()}
        selection = Selection({part.model for part in self._header.parts}, self._scenario.metrics_labels)
        gated = (gate.metric.removeprefix("server.") for _, gate in self._scenario.all_gates() if not gate.statistic)
        queries = {text: query for text in gated if (query := parse_series_query(text))}
        return Scraper(named, guessed, selection=selection, queries=queries)

    def _run_stage(self, plan: StagePlan, aggregator: RunAggregator, scraper: Scraper) -> StepOutcome | None:
        """Returns whether a capacity search should try a higher load, or None if the run cannot go on."""
        scraper.sample()
        if self._interrupts.count:
            return None
        self._recovered, self._checked_recovery = None, False
        timeout_s = outage_timeout_s(plan, self._header.gates)
        driver = StageDriver(plan, self._pool, aggregator, self._interrupts, timeout_s)
        if any(found.server.endpoint.uses_tls for found in self._targets.resolved):
            driver.connect()
        aggregator.begin_stage(plan, round(driver.began - self._began, 3))
        driver.run(self._emit)
        ended = time.monotonic()
        if self._interrupts.count < 2:
            scraper.sample()
        met = aggregator.end_stage(driver.end(), scraper.window(driver.began, ended))
        self._problems += stage_problems.problems_of(driver)
        self._warnings += stage_problems.warnings_of(driver)
        if driver.lost_key:
            self._checked_recovery = True
            return None
        outages = driver.outages.unanswered
        # A server that is down, or that still works on abandoned requests, would spoil the next stage.
        if driver.unanswered:
            self._check_recovery(aggregator)
        elif outages or driver.symptom:
            self._check_recovery(aggregator, timeout_s)
        elif driver.abandoned_requests:
            self._check_recovery(aggregator, _BACKLOG_S)
        elif driver.aborted:
            self._check_recovery(aggregator)
        if outages and (driver.unanswered or self._recovered is False):
            # A sweep is meant to overload the server, which need only get over it.
            told = self._warnings if self._recovered is not False and plan.sweep is not None else self._problems
            told.append(stage_problems.server_gone(plan.name, outages[0], self._recovered is not False))
        broken = driver.lost or driver.failure or self._recovered is False or self._lost_key
        return None if broken or (driver.aborted and plan.sweep is None) else met

    def _check_for_damage(self, aggregator: RunAggregator) -> None:
        if not self._interrupts.count:
            find = partial(lasting_damage, self._scenario, self._targets, self._canaries)
            self._problems += self._interrupts.unless_interrupted(find) or []
        aggregator.add_overhead(self._targets.take_overhead())

    def _check_recovery(self, aggregator: RunAggregator, patience_s: float = 0) -> None:
        self._checked_recovery = True
        if not self._interrupts.count:
            self._emit(Status("Checking that the server has recovered"))
            self._recovered = self._interrupts.unless_interrupted(partial(self._targets.have_recovered, patience_s))
        replies = self._targets.take_overhead()
        has_key = any(found.server.endpoint.has_credentials for found in self._targets.resolved)
        if self._recovered is False and has_key and replies[-1].status in KEY_REFUSALS:
            self._recovered, self._lost_key = None, True
            self._problems.append(stage_problems.key_lost_after_the_load(replies[-1]))
        aggregator.add_overhead(replies)
