"""Probes one target: discovery, protocol detection, then the checks."""

import time
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from infercheck.discovery.diagnosis import answer_of
from infercheck.discovery.health import says_ready
from infercheck.discovery.identify import identify
from infercheck.discovery.resolve import resolve
from infercheck.discovery.server import WAIT_HINT, KeyRefused, Server, Unready
from infercheck.discovery.waiting import wait_for
from infercheck.errors import CouldNotTell, InfercheckError, InputError, NotReady, own_failure
from infercheck.probe.cases.expectations import routes_for
from infercheck.probe.check import Check, Phase
from infercheck.probe.check_runs import CheckRuns
from infercheck.probe.client.route import ModelRoute, ProbedModel, all_routes
from infercheck.probe.client.sender import Stopped
from infercheck.probe.client.session import Session
from infercheck.probe.client.time_budget import BudgetedTransport, TimeBudget
from infercheck.probe.detection import choose_models, detect_protocols, is_silent, own_request
from infercheck.probe.dialect_notes import dialect_notes
from infercheck.probe.expectation import Expectation
from infercheck.probe.findings import unready_finding
from infercheck.probe.impact import judge_by_clients
from infercheck.probe.own.routing import for_server, hashes_of, own_notes, why_unused
from infercheck.probe.settings import ProbeTarget, Settings
from infercheck.probe.token_budget import left_out_note
from infercheck.protocols.core.exchange import Exchange
from infercheck.results.base import Notice, notice_of
from infercheck.results.events import Listener, Status
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.probe import CheckRun, RouteResult, TargetResult
from infercheck.results.redaction import redacting_logger
from infercheck.threads import repeated
from infercheck.transport.client import Transport, open_transport

_log = redacting_logger(__name__)


class BudgetTooSmall(CouldNotTell):
    def __init__(self, url: str, unfinished: str) -> None:
        super().__init__(f"the --budget for {url} ran out before {unfinished}", "Raise --budget, or name one --model.")


@dataclass
class TargetProbe:
    """`result()` gives what has been found so far, however `run()` ended."""

    target: ProbeTarget
    settings: Settings
    checks: Sequence[Check]
    emit: Listener
    budget_s: float | None = None
    targets_left: int = 1
    """With this one. They share what is left of the run's tokens."""
    error: InfercheckError | None = None
    _budget: TimeBudget = field(default_factory=TimeBudget)
    _session: Session | None = None
    _models: list[ProbedModel] = field(default_factory=list)
    _waited_s: float | None = None
    _started: float = field(default_factory=time.monotonic)
    _runs: CheckRuns | None = None

    @property
    def failed_checks(self) -> dict[str, Notice]:
        """The checks that raised an unexpected exception, by id."""
        return self._runs.failed_checks if self._runs else {}

    def run(self) -> None:
        transport = BudgetedTransport(open_transport(self.target.endpoint, allow_http2=True), self._budget)
        run_tokens = self.settings.tokens
        self.settings = replace(self.settings, tokens=run_tokens.share(self.targets_left))
        with closing(transport):
            try:
                self._probe(transport)
            except InfercheckError as error:
                self.error = error
            except Stopped:
                if not self._budget.is_cancelled:
                    self.error = BudgetTooSmall(self.target.endpoint.url, "the server was identified")
            except Exception as error:
                _log.debug("the probe of %s raised", self.target.endpoint.url, exc_info=True)
                self.error = own_failure(error)
            finally:
                run_tokens.take_back(self.settings.tokens)
                if self._session:
                    self._session.sender.stopped.set()
                    self._session.resources.close()

    def stop(self) -> None:
        """Makes a `run()` in another thread send nothing more."""
        self._budget.is_cancelled = True
        if self._session:
            self._session.sender.stopped.set()

    def review(self) -> None:
        """Judge what was sent before an interrupt."""
        if self._session:
            self._session.interrupted = True
            self._check_runs(self._session).run_phase(Phase.REVIEW)

    def can_try(self, expectation: Expectation) -> bool:
        """Whether the target has a model and protocol for this expectation."""
        return bool(routes_for(expectation, all_routes(self._models)))

    @property
    def routes(self) -> list[ModelRoute]:
        return all_routes(self._models)

    def _probe(self, transport: Transport) -> None:
        target, url = self.target, self.target.endpoint.url
        if self.settings.wait_s:
            self.emit(Status(f"{url}: waiting for the model"))
            self._waited_s = self._wait(transport, self.settings.wait_s)
            self._started = time.monotonic()
        self._budget.start(self.budget_s)
        self.emit(Status(f"{url}: identifying the server"))
        named = target.models or [each.model for each in target.expectations if each.model]
        server = identify(target.endpoint, transport, named, own_request(target, self.settings))
        _log.debug("%s is %s, with %d models", url, server.kind, len(server.models))
        target = self.target = for_server(target, server)
        session = self._session = Session(server, transport, target, self.settings, self._budget)
        # Stopping the sender also wakes the checks that are pausing.
        with repeated(lambda: self._stop_if_out_of_time(session), 0.1) if self._budget.is_limited else nullcontext():
            self._detect(session, tries_every_model=bool(named) or self.settings.all_models)
            unused = target.own_file and not session.is_out_of_time and why_unused(target.own_file, self._models)
            if unused and target.must_use_own_file:
                raise unused
            unfinished = "every protocol was tried" if session.is_out_of_time else None
            runs = self._check_runs(session)
            runs.run()
        if left_out := runs.essentials_left_out():
            unfinished = unfinished or f"the main checks had ended, beginning with {left_out[0]}"
        if unfinished:
            raise BudgetTooSmall(url, unfinished)
        self._require_something_probed(session)

    def _stop_if_out_of_time(self, session: Session) -> None:
        if self._budget.is_spent:
            session.sender.stopped.set()

    def _detect(self, session: Session, tries_every_model: bool) -> None:
        server, target, url = session.server, self.target, self.target.endpoint.url
        with suppress(Stopped):
            for listed in choose_models(server, target, self.settings.all_models):
                self.emit(Status(f"{url}: trying each protocol on {listed.model.name}"))
                self._models.append(ProbedModel(listed, self._models))
                detect_protocols(session, self._models[-1])
                if not server.lists(listed.model.name):
                    self._drop_unless_it_answers(server)
                if is_silent(session, self._models) and not tries_every_model:
                    break

    def _check_runs(self, session: Session) -> CheckRuns:
        self._runs = self._runs or CheckRuns(session, all_routes(self._models), self.checks, self.emit)
        return self._runs

    def _drop_unless_it_answers(self, server: Server) -> None:
        """The last model is not listed. A route whose requests name no model shows nothing about it."""
        if not any(each.works and each.protocol.names_model for each in self._models[-1].routes):
            name = self._models.pop().listed.model.name
            if name in self.target.models:
                raise server.no_such_model(name)

    def _wait(self, transport: Transport, wait_s: float) -> float:
        target, started = self.target, time.monotonic()
        ask = partial(resolve, sample=target.sample, template=target.template, extra=target.extra)

        def left_s() -> float:
            return max(round(started + wait_s - time.monotonic(), 1), min(wait_s, 1.0))

        for model in self.target.models or (None,):
            server = ask(target.endpoint, transport, model=model, wait_s=left_s()).server
        # One model may answer while the next still loads. If the wait expires, `health.not-ready` reports it.
        if server.ready is False and (health := server.health):
            with suppress(NotReady):
                wait_for(lambda timeout_s: _require_ready(transport.send(server.endpoint, health, timeout_s)), left_s())
        return round(time.monotonic() - started, 3)

    def _require_something_probed(self, session: Session) -> None:
        routes = all_routes(self._models)
        if session.sender.gave_up:
            raise session.sender.gave_up
        if session.death or any(each.state in ("working", "broken") or each.needs_sample for each in routes):
            return
        url = session.server.endpoint.url
        if not routes:
            raise InputError(f"none of the chosen protocols fits {url}", "gRPC needs a grpc:// URL, the rest http://.")
        told = next((each for each in routes if each.note and (each.baseline or each.turned_away)), routes[0])
        answer = told.note or (told.baseline.summary if told.baseline else "nothing")
        message = f"{url} answers no protocol for {told.model.name!r} ({told.protocol.route(told.model)}: {answer})"
        if any(each.turned_away and each.turned_away.status == 503 for each in routes):
            raise NotReady(message, WAIT_HINT)
        raise CouldNotTell(message, session.server.hint or "Check the model's name, the path prefix and --protocol.")

    def result(self) -> TargetResult:
        """The verdict is provisional: findings count only after waivers are applied."""
        error, session = self.error, self._session
        result = TargetResult(
            url=self.target.endpoint.url,
            verdict="pass" if error is None else "fail" if error.exit_code == 1 else "invalid",
            waited_s=self._waited_s,
            duration_s=round(time.monotonic() - self._started, 3),
        )
        if self.failed_checks and error is None:
            result.verdict = "invalid"
        if error:
            result.problem = notice_of(_problem_code(error), error)
        if isinstance(error, Unready):
            result.findings.append(unready_finding(error))
        if session:
            self._describe(session, result)
        return result

    def _describe(self, session: Session, result: TargetResult) -> None:
        server, runs = session.server, dict(self._runs.outcomes) if self._runs else {}
        result.url, result.server, result.server_version = server.endpoint.url, server.kind, server.version
        result.spent = session.sender.spent
        if _problem_code(self.error) in (NoticeCode.KEY_REFUSED, NoticeCode.INPUT) and not runs:
            return
        probed = {each.listed.model.name for each in self._models}
        result.models_left_out = [each.model.name for each in server.models if each.model.name not in probed]
        result.fingerprints = [each for probed in self._models for each in probed.fingerprints]
        result.own_fingerprints = [each for probed in self._models for each in list(probed.own_fingerprints.values())]
        result.reference_engine = self.settings.reference.engine if self.settings.reference else None
        result.own_requests = hashes_of(self.target.own_file)
        result.notes += own_notes(self.target.own_file, self._models, self.settings)
        result.notes += dialect_notes(server, self._models)
        if session.sender.was_over_budget:
            result.notes.append(left_out_note(each.run for each in runs.values()))
        for route in routes_to_report(all_routes(self._models)):
            checks = [runs[route, check.id].run for check in self.checks if (route, check.id) in runs]
            result.surfaces.append(route_result(route, checks))
        routes = all_routes(self._models)
        faults = {
            check: [
                (each, fault) for each in routes if (each, check.id) in runs for fault in runs[each, check.id].faults
            ]
            for check in self.checks
        }
        findings, result.clients = judge_by_clients(faults, routes, self.settings.clients)
        result.findings += findings
        if session.death and not any(finding.check == "health.died" for finding in result.findings):
            result.verdict = "fail"
            message = f"{result.url} stopped answering after: {session.death.suspects[0].case}."
            result.problem = Notice(code=NoticeCode.DIED, message=message, remedy="Restart it and read its log.")


def _require_ready(health: Exchange) -> None:
    if not says_ready(health):
        raise NotReady(answer_of(health))


def _problem_code(error: InfercheckError | None) -> NoticeCode:
    kinds = {
        KeyRefused: NoticeCode.KEY_REFUSED,
        InputError: NoticeCode.INPUT,
        NotReady: NoticeCode.NOT_READY,
        BudgetTooSmall: NoticeCode.BUDGET_TOO_SMALL,
    }
    return next((code for kind, code in kinds.items() if isinstance(error, kind)), NoticeCode.COULD_NOT_TELL)


def routes_to_report(routes: list[ModelRoute]) -> list[ModelRoute]:
    """Leaves out the variants of a protocol that are not offered, once another variant is listed."""
    telling = {(each.model.name, each.protocol.name) for each in routes if each.state != "not-offered"}
    listed = []
    for route in routes:
        key = (route.model.name, route.protocol.name)
        if route.state != "not-offered" or route.wrong_protocol or key not in telling:
            telling.add(key)
            listed.append(route)
    return listed


def route_result(route: ModelRoute, checks: list[CheckRun]) -> RouteResult:
    limit = route.probed.limit if route.works else None
    return RouteResult(
        protocol=route.protocol.name,
        model=route.model.name,
        state=route.state,
        variant=route.protocol.variant,
        route=route.protocol.route(route.model),
        note=route.note,
        context_limit=limit.tokens if limit else None,
        context_limit_source=limit.source if limit else None,
        checks=checks,
    )
