"""Probes one target: discovery, the survey, then the checks phase by phase."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from infercheck.discovery.diagnosis import answer_of
from infercheck.discovery.health import says_ready
from infercheck.discovery.identify import identify
from infercheck.discovery.resolve import resolve
from infercheck.discovery.server import WAIT_HINT, KeyRefused, Unready
from infercheck.discovery.waiting import wait_for
from infercheck.errors import CouldNotTell, InfercheckError, InputError, NotReady, own_failure
from infercheck.probe.check import Check, Fault, Phase
from infercheck.probe.config import Expectation
from infercheck.probe.expectations import surfaces_for
from infercheck.probe.findings import findings_of, unready_finding
from infercheck.probe.selection import choose_models
from infercheck.probe.session import Session
from infercheck.probe.settings import Settings, Target
from infercheck.probe.surface import ProbedModel, Surface
from infercheck.probe.surface_results import surface_result, worth_listing
from infercheck.probe.survey import is_silent, survey
from infercheck.probe.traffic import WIDTH, Stopped, in_parallel
from infercheck.probe.trial import Declined, Inconclusive
from infercheck.protocols.exchange import Exchange
from infercheck.results.base import Notice, notice_of
from infercheck.results.probe import CheckRun, TargetResult
from infercheck.transport.client import Transport, open_transport

Say = Callable[[str], None]


@dataclass
class TargetProbe:
    """`result()` gives what has been found so far, however `run()` ended."""

    target: Target
    settings: Settings
    checks: Sequence[Check]
    say: Say
    error: InfercheckError | None = None
    _session: Session | None = None
    _waited_s: float | None = None
    _started: float = field(default_factory=time.monotonic)
    _runs: dict[tuple[Surface, str], tuple[CheckRun, list[Fault]]] = field(default_factory=dict)

    def run(self) -> None:
        with closing(open_transport(self.target.endpoint)) as transport:
            try:
                self._probe(transport)
            except InfercheckError as error:
                self.error = error
            except Exception as error:
                self.error = own_failure(error)
            finally:
                if self._session:
                    self._session.traffic.stopped.set()

    def review(self) -> None:
        """Judge what was sent before an interrupt."""
        if self._session:
            self._session.interrupted = True
        self._run_phase(Phase.REVIEW)

    def can_try(self, expectation: Expectation) -> bool:
        """Whether the target has a model and protocol for this expectation."""
        return bool(self._session and surfaces_for(expectation, self._session.surfaces()))

    def _probe(self, transport: Transport) -> None:
        target, url = self.target, self.target.endpoint.url
        if self.settings.wait_s:
            self.say(f"{url}: waiting for the model")
            self._waited_s = self._wait(transport, self.settings.wait_s)
            self._started = time.monotonic()
        self.say(f"{url}: identifying the server")
        named = target.models or [each.model for each in target.expectations if each.model]
        server = identify(target.endpoint, transport, named)
        session = self._session = Session(server, transport, target, self.settings)
        with suppress(Stopped):
            for listed in choose_models(server, target, self.settings.all_models):
                self.say(f"{url}: trying each protocol on {listed.model.name}")
                session.models.append(ProbedModel(listed))
                survey(session, session.models[-1])
                if is_silent(session) and not (named or self.settings.all_models):
                    break
        for phase in Phase:
            self._run_phase(phase)
        self._require_something_probed(session)

    def _wait(self, transport: Transport, wait_s: float) -> float:
        endpoint, sample, started = self.target.endpoint, self.target.sample, time.monotonic()

        def left_s() -> float:
            return max(round(started + wait_s - time.monotonic(), 1), min(wait_s, 1.0))

        for model in self.target.models or (None,):
            server = resolve(endpoint, transport, model=model, sample=sample, wait_s=left_s()).server
        # One model may answer while the next still loads. If the wait expires, `health.not-ready` reports it.
        if server.ready is False and (health := server.health):
            with suppress(NotReady):
                wait_for(lambda timeout_s: _require_ready(transport.send(server.endpoint, health, timeout_s)), left_s())
        return round(time.monotonic() - started, 3)

    def _run_phase(self, phase: Phase) -> None:
        if self._session is None or (self._session.traffic.stopped.is_set() and phase is not Phase.REVIEW):
            return
        checks = [check for check in self.checks if check.phase is phase]
        pending = ((surface, check) for surface in self._session.surfaces() for check in checks)
        jobs = [(surface, check) for surface, check in pending if (surface, check.id) not in self._runs]
        # Wider than the traffic, since some checks only wait for a request that another has sent.
        width = 2 * WIDTH if phase is Phase.VALID else 1
        in_parallel(lambda job: self._run_check(*job), jobs, width)

    def _run_check(self, surface: Surface, check: Check) -> None:
        if not check.applies(surface):
            return
        session, faults, notes = surface.session, [], []
        where = f"{session.server.endpoint.url}: {surface.model.name}, {surface.protocol.name}"
        self.say(f"{where}, {check.family} ({session.traffic.spent.requests} requests)")
        decided = True
        try:
            for outcome in check.run(surface):
                if isinstance(outcome, Fault):
                    faults.append(outcome)
                else:
                    notes.append(outcome.text)
        except (Inconclusive, Stopped) as reason:
            decided, notes = isinstance(reason, Declined), [str(reason) or "the probe stopped early"]
        note = "; ".join(dict.fromkeys(notes)) or None
        run = CheckRun(check=check.id, status="found" if faults else "passed" if decided else "inconclusive", note=note)
        self._runs[surface, check.id] = run, faults

    def _require_something_probed(self, session: Session) -> None:
        surfaces = session.surfaces()
        if session.traffic.gave_up:
            raise session.traffic.gave_up
        if session.death or any(each.state in ("working", "broken") or each.needs_sample for each in surfaces):
            return
        url = session.server.endpoint.url
        if not surfaces:
            raise InputError(f"none of the chosen protocols fits {url}", "gRPC needs a grpc:// URL, the rest http://.")
        told = next((each for each in surfaces if each.note and (each.baseline or each.busy_status)), surfaces[0])
        answer = told.note or (told.baseline.summary if told.baseline else "nothing")
        message = f"{url} answers no protocol for {told.model.name!r} ({told.protocol.route(told.model)}: {answer})"
        if any(each.busy_status == 503 for each in surfaces):
            raise NotReady(message, WAIT_HINT)
        raise CouldNotTell(message, "Check the model's name, the path prefix and --protocol.")

    def result(self) -> TargetResult:
        """The verdict is provisional: findings count only after waivers are applied."""
        error, session = self.error, self._session
        result = TargetResult(
            url=self.target.endpoint.url,
            verdict="pass" if error is None else "fail" if error.exit_code == 1 else "invalid",
            waited_s=self._waited_s,
            duration_s=round(time.monotonic() - self._started, 3),
        )
        if error:
            result.problem = notice_of(_problem_code(error), error)
        if isinstance(error, Unready):
            result.findings.append(unready_finding(error))
        if session:
            self._describe(session, result)
        return result

    def _describe(self, session: Session, result: TargetResult) -> None:
        server, runs = session.server, dict(self._runs)
        result.url, result.server, result.server_version = server.endpoint.url, server.kind, server.version
        result.spent = session.traffic.spent
        if _problem_code(self.error) in ("key-refused", "input") and not runs:
            return
        probed = {each.listed.model.name for each in session.models}
        result.models_left_out = [each.model.name for each in server.models if each.model.name not in probed]
        for surface in worth_listing(session.surfaces()):
            checks = [runs[surface, check.id][0] for check in self.checks if (surface, check.id) in runs]
            result.surfaces.append(surface_result(surface, checks))
        for check in self.checks:
            ran = (surface for surface in session.surfaces() if (surface, check.id) in runs)
            result.findings += findings_of(check, [(each, fault) for each in ran for fault in runs[each, check.id][1]])
        if session.death and not any(finding.check == "health.died" for finding in result.findings):
            result.verdict = "fail"
            message = f"{result.url} stopped answering after: {session.death.suspects[0].case}."
            result.problem = Notice(code="died", message=message, remedy="Restart it and read its log.")


def _require_ready(health: Exchange) -> None:
    if not says_ready(health):
        raise NotReady(answer_of(health))


def _problem_code(error: InfercheckError | None) -> str:
    kinds = {KeyRefused: "key-refused", InputError: "input", NotReady: "not-ready"}
    return next((code for kind, code in kinds.items() if isinstance(error, kind)), "could-not-tell")
