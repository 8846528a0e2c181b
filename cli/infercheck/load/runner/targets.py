"""Sends the requests outside the stages: discovery, calibration, the choice of canaries and the recovery check."""

import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from infercheck.discovery.resolve import Resolved, resolve
from infercheck.discovery.sample_requests import small_request
from infercheck.load.engine.endpoints import endpoint_of
from infercheck.load.engine.messages import ConnectionFlags
from infercheck.load.scenario import Scenario
from infercheck.load.scenario.cells import expand
from infercheck.load.scenario.own_traffic import logged_model, protocol_for
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.judge import judge
from infercheck.protocols.core.reply import Reply
from infercheck.results.events import Listener, Status
from infercheck.transport.client import open_transport

_PREFLIGHT_TIMEOUT_S = 30.0
_RECOVERY_S = 10.0
_RETRY_PAUSE_S = 0.5


class ResolvedTargets:
    def __init__(self, scenario: Scenario, connection: ConnectionFlags, wait_s: float | None, emit: Listener) -> None:
        self.resolved: list[Resolved] = []
        self.rate_limited = False
        """The last recovery check ended with status 429."""
        self._overhead: list[Reply] = []
        self._timeout_s = min(scenario.timeouts.request, scenario.timeouts.first_output)
        self._connection, self._wait_s, self._emit = connection, wait_s, emit
        self._resolve(scenario)

    def resolve_again(self, scenario: Scenario) -> None:
        """For a scenario whose file has just become its workload, and may ask for another protocol or model."""
        asked = [(protocol_for(scenario, part), logged_model(scenario, part)) for part in scenario.parts]
        if any(
            protocol not in (None, found.protocol.name)
            or (model != found.model.name and found.server.lists(model or ""))
            for (protocol, model), found in zip(asked, self.resolved, strict=True)
        ):
            self.resolved = []
            self._resolve(scenario)

    def _resolve(self, scenario: Scenario) -> None:
        connection, wait_s, emit = self._connection, self._wait_s, self._emit
        # The first workload has any `extra` that only the stages give.
        workload = expand(scenario).workloads[0]
        for part in workload.parts:
            target = part.target
            endpoint = endpoint_of(target, connection, min(self._timeout_s, _PREFLIGHT_TIMEOUT_S))
            endpoint = replace(endpoint, own_texts=() if scenario.save_replies else target.own_texts)
            emit(Status(f"{'Waiting for' if wait_s else 'Checking'} {endpoint.url}"))
            with closing(open_transport(endpoint)) as transport:
                find = partial(
                    resolve,
                    endpoint,
                    transport,
                    protocol=protocol_for(workload, part),
                    variant=target.variant,
                    sample=target.sample,
                    template=target.template,
                    extra=part.workload.extra,
                    wait_s=wait_s and max(wait_s - (self.waited_s or 0), 1),
                )
                found = find(model=target.model)
                logged = None if target.model else logged_model(workload, part)
                if (
                    logged
                    and logged != found.model.name
                    and any(each.model.name == logged for each in found.server.candidates())
                ):
                    self._overhead += found.replies
                    found = replace(find(model=logged), waited_s=found.waited_s)
            self.resolved.append(found)
            self._overhead += found.replies

    @property
    def waited_s(self) -> float | None:
        waits = [found.waited_s for found in self.resolved if found.waited_s is not None]
        return sum(waits) if waits else None

    def call(self, part: int, request: Request, timeout_s: float | None = None) -> Reply:
        found = self.resolved[part]
        with closing(open_transport(found.server.endpoint)) as transport:
            exchange = transport.send(
                found.server.endpoint, request, min(timeout_s or self._timeout_s, self._timeout_s)
            )
        self._overhead.append(reply := judge(found.protocol, exchange))
        return reply

    def take_overhead(self) -> list[Reply]:
        replies, self._overhead = self._overhead, []
        return replies

    def have_recovered(self, patience_s: float = 0) -> bool | None:
        """None if it cannot be told. `patience_s` is for a server that is known to need longer than usual."""
        self.rate_limited = False
        answers = []
        for part in range(len(self.resolved)):
            answers.append(self._answers_again(part, max(patience_s, _RECOVERY_S)))
            if answers[-1] is False:
                return False
        return all(answers) or None

    def _answers_again(self, part: int, patience_s: float) -> bool | None:
        found = self.resolved[part]
        spec = replace(small_request(found.protocol, max_tokens=1), extra=found.extra)
        request = found.protocol.build(found.model, spec)
        worked_before = any(reply.ok for reply in found.replies)
        give_up = time.monotonic() + patience_s
        while not (reply := self.call(part, request, _PREFLIGHT_TIMEOUT_S)).ok:
            if reply.status is not None and not worked_before:
                # The server refused this request before the load too, so its refusal shows nothing.
                return None
            if time.monotonic() > give_up:
                self.rate_limited = reply.status == HTTPStatus.TOO_MANY_REQUESTS
                return None if self.rate_limited else False
            time.sleep(_RETRY_PAUSE_S)
        return True
