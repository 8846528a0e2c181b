"""A whole run, from the preflight to the result."""

import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from infercheck import __version__
from infercheck.errors import InfercheckError, NotReady
from infercheck.inputs.yaml_file import Loaded
from infercheck.load.engine.access import tls_of
from infercheck.load.engine.fleet import Fleet
from infercheck.load.engine.messages import Job, Setup
from infercheck.load.figures.journal import Journal
from infercheck.load.figures.tally import Tally
from infercheck.load.plan import StagePlan
from infercheck.load.records import Part, RunHeader
from infercheck.load.runner import briefing, notices
from infercheck.load.runner.interrupts import Interrupts
from infercheck.load.runner.stage_driver import StageDriver
from infercheck.load.runner.targets import Targets
from infercheck.load.scenario import Scenario, fingerprint
from infercheck.load.server_metrics import Scraper
from infercheck.load.stages import plans
from infercheck.load.workload.preparation import Preparation, prepare
from infercheck.results.base import Notice
from infercheck.results.compare import against_baseline
from infercheck.results.compare_load import require_same_workload
from infercheck.results.load import LoadResult


@dataclass(frozen=True)
class Voice:
    say: Callable[[str], None]
    """For a status that the next one replaces."""
    announce: Callable[[str], None]


class Run:
    """Making one does all that comes before the stages, and raises if they cannot be run."""

    def __init__(
        self,
        loaded: Loaded[Scenario],
        fleet: Fleet,
        setup: Setup,
        voice: Voice,
        wait_s: float | None = None,
        baseline: LoadResult | None = None,
    ) -> None:
        self._scenario, self._fleet, self._say, self._baseline = loaded.value, fleet, voice.say, baseline
        self._began = time.monotonic()
        self._tls = tls_of(setup.access)
        fleet.set_up(msgspec.structs.replace(setup, scenario=pickle.dumps(loaded.value)))
        # A port that is taken should be found before any traffic. Otherwise the children start up meanwhile.
        if listens := fleet.remote or setup.web_port is not None:
            briefing.gather(fleet, setup, voice.announce, voice.say)
        self._targets = Targets(loaded.value, setup.access, wait_s, voice.say)
        preparation = prepare(loaded.value, self._targets.resolved, self._targets.call)
        self._header = _header(loaded, self._targets, preparation, fleet.size)
        if baseline:
            require_same_workload(baseline.workload, self._header.workload)
        if not listens:
            briefing.gather(fleet, setup, voice.announce, voice.say)
        briefing.brief(fleet, _job(loaded, self._targets, preparation))
        self._problems: list[Notice] = []
        self._warnings = preparation.warnings
        self._recovered: bool | None = None

    def measure(self, journal_path: Path, interrupts: Interrupts, say: Callable[[str], None]) -> LoadResult:
        self._say = say
        named = self._scenario.metrics_urls([])
        guessed = [url for url in self._scenario.metrics_urls([p.url for p in self._header.parts]) if url not in named]
        with Journal(journal_path) as journal, Scraper(named, self._tls, optional=guessed) as scraper:
            tally = Tally(self._header, journal)
            tally.add_overhead(self._targets.take_overhead())
            with suppress(StopIteration):
                plan = next(unrolled := plans(self._scenario))
                while (met := self._run_stage(plan, tally, scraper, interrupts)) is not None:
                    plan = unrolled.send(met)
            if self._recovered is None:
                self._check_recovery(tally, interrupts)
            result = tally.result(
                duration_s=round(time.monotonic() - self._began, 3),
                interrupted=interrupts.count > 0,
                recovered=self._recovered,
                problems=self._problems,
                warnings=[*self._warnings, *scraper.warnings()],
            )
        return against_baseline(self._baseline, result) if self._baseline and not result.interrupted else result

    def _run_stage(self, plan: StagePlan, tally: Tally, scraper: Scraper, interrupts: Interrupts) -> bool | None:
        """Whether the stage met its gates; None if the run cannot go on."""
        scraper.sample()
        if interrupts.count:
            return None
        self._recovered = None
        driver = StageDriver(plan, self._fleet, tally, interrupts)
        tally.begin_stage(plan, round(driver.began - self._began, 3))
        driver.run(self._say)
        ended = time.monotonic()
        if interrupts.count < 2:
            scraper.sample()
        met = tally.end_stage(driver.end(), scraper.window(driver.began, ended))
        self._problems += notices.problems_of(driver)
        self._warnings += notices.warnings_of(driver)
        outages = [watch.current for watch in driver.outages.values() if watch.current]
        # A server that still works on abandoned requests would spoil the next stage.
        if outages or driver.aborted:
            self._check_recovery(tally, interrupts)
        if outages and (driver.unanswered or self._recovered is False):
            # A sweep is meant to overload the server, which need only get over it.
            told = self._warnings if self._recovered and plan.sweep is not None else self._problems
            told.append(notices.server_gone(plan.name, outages[0], bool(self._recovered)))
        broken = driver.lost or driver.failure or self._recovered is False
        return None if broken or (driver.aborted and plan.sweep is None) else met

    def _check_recovery(self, tally: Tally, interrupts: Interrupts) -> None:
        with interrupts.breaking():
            if not interrupts.count:
                self._say("Checking that the server has recovered")
                self._recovered = self._targets.have_recovered()
        tally.add_overhead(self._targets.take_overhead())


def not_begun(loaded: Loaded[Scenario], error: InfercheckError) -> LoadResult:
    """A CI job's later steps look for the reports, whatever happened."""
    at_fault = isinstance(error, NotReady)
    problem = Notice(code="not-ready" if at_fault else "not-begun", message=error.message, remedy=error.hint)
    return LoadResult(verdict="fail" if at_fault else "invalid", scenario=loaded.written, problems=[problem])


def _header(loaded: Loaded[Scenario], targets: Targets, preparation: Preparation, workers: int) -> RunHeader:
    scenario = loaded.value
    parts = [
        Part(
            name=prepared.name,
            url=found.server.endpoint.url,
            protocol=prepared.protocol,
            model=prepared.model.name,
            server=found.server.kind,
            item_name=prepared.item_name,
            shares_prefixes=prepared.shares_prefixes,
            forces_length=prepared.forces_length,
        )
        for found, prepared in zip(targets.resolved, preparation.parts, strict=True)
    ]
    return RunHeader(
        parts=parts,
        gates=tuple(scenario.gates),
        slo_ms=scenario.slo.limits_ms,
        scenario=loaded.written,
        workload=fingerprint(scenario, preparation),
        seed=scenario.seed,
        workers=workers,
        waited_s=targets.waited_s,
    )


def _job(loaded: Loaded[Scenario], targets: Targets, preparation: Preparation) -> Job:
    endpoints = [found.server.endpoint for found in targets.resolved]
    return Job(
        version=__version__,
        scenario=loaded.written,
        folder=str(loaded.folder),
        preparation=msgspec.msgpack.encode(preparation),
        urls=[endpoint.url for endpoint in endpoints],
        need_credentials=[endpoint.has_credentials for endpoint in endpoints],
    )
