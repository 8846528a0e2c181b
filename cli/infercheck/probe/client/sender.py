"""Sends a probe's requests: few at a time, backing off when told to, and counting what they cost."""

import re
import threading
import time
import uuid
from contextlib import AbstractContextManager
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz
from typing import NoReturn

from infercheck.discovery.diagnosis import no_response
from infercheck.discovery.server import Server
from infercheck.errors import CouldNotTell
from infercheck.probe.client.cooldowns import Cooldowns, stated_wait_s
from infercheck.probe.client.observation import Attempt, Observation
from infercheck.probe.client.slots import Slots
from infercheck.probe.client.token_costs import OverBudget, billed_tokens, expense_of
from infercheck.probe.token_budget import TokenBudget
from infercheck.protocols.core.exchange import Ending, Exchange
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.judge import Judge, judge
from infercheck.protocols.core.protocol import Protocol
from infercheck.results.probe import ProbeCost
from infercheck.results.redaction import redacting_logger
from infercheck.transport.client import Transport
from infercheck.transport.http.client import Watcher

_OUR_ID = re.compile("[0-9a-f]{32}")
_REQUEST_ID = re.compile(rb'"id":"([0-9a-f]{32})"')
_RETRIES_WHEN_BUSY = 2
_FIRST_BACKOFF_S = 0.25
_COOLDOWN_PATIENCE_S = 35.0
_MOST_WAITING_S = 120.0
"""The total time that one target may make us back off."""
_MOST_RECEIVED_MIB = 512
"""The total that one target may send. Every exchange is kept, so that checks can share it."""


_log = redacting_logger(__name__)


class Stopped(Exception):
    """The probe of this target has ended; nothing more may be sent."""


class Sender:
    def __init__(self, server: Server, transport: Transport, tokens: TokenBudget) -> None:
        self.spent = ProbeCost()
        self.tokens = tokens if server.may_bill else None
        self.was_over_budget = False
        """A request was left out to save tokens."""
        self.cooldowns = Cooldowns(server.is_gateway)
        self.stopped = threading.Event()
        self.slots = Slots()
        self.shed_load = False
        """A request was turned away as overload, and taken when it was sent again."""
        self.gave_up: CouldNotTell | None = None
        self._received_bytes = 0
        self._resume_at = self._waited_s = 0.0
        self._ids: set[str] = set()
        self._server = server
        self._transport = transport
        self._counting = threading.Lock()
        self._in_flight = 0

    def alone(self) -> AbstractContextManager[None]:
        self.require_running()
        return self.slots.alone()

    def send_with_backoff(self, protocol: Protocol, attempt: Attempt, waits_out_503: bool = True) -> Observation:
        """Waits and sends again after a 429 or 503. A 503 that claims no overload can be returned at once."""
        turned_away = None
        for retry in range(_RETRIES_WHEN_BUSY + 1):
            while (wait_s := self._resume_at - time.monotonic()) > 0:
                self.pause(wait_s)
            observation = self._send_past_cooldown(protocol, attempt)
            if not observation.busy:
                self.shed_load |= retry > 0
                break
            if not (waits_out_503 or observation.overloaded):
                break
            turned_away = turned_away or observation
            if (asked_s := _retry_after_s(observation.exchange)) is not None:
                self._hold_all(asked_s, observation)
            elif retry < _RETRIES_WHEN_BUSY:
                self.pause(_FIRST_BACKOFF_S * 2**retry)
        return replace(observation, turned_away=turned_away)

    def _send_past_cooldown(self, protocol: Protocol, attempt: Attempt) -> Observation:
        """A cooldown of our own making says nothing about this request, nor about the server's load."""
        while not (earlier := self.cooldowns.earlier_answer(attempt.request)):
            observation = self.send(protocol, attempt)
            if not (cooldown := self.cooldowns.behind(observation)):
                return observation
            stated_s = _retry_after_s(cooldown.refusal.exchange) or stated_wait_s(cooldown.refusal)
            passed_s = time.monotonic() - cooldown.began
            if passed_s > min((stated_s or 0) + _COOLDOWN_PATIENCE_S, _MOST_WAITING_S):
                self.cooldowns.forget(cooldown)
                return observation
            self.pause(min(max((stated_s or 0) - passed_s, _FIRST_BACKOFF_S, passed_s / 8), _MOST_WAITING_S))
        return replace(earlier, attempt=attempt)

    def give_up_as_busy(self, refusal: Observation) -> NoReturn:
        hint = "Try again later, raise the key's rate limit, or use --level gentle."
        self.give_up(f"is too busy to be probed to the end ({refusal.summary})", hint)

    def give_up(self, reason: str, hint: str, kind: type[CouldNotTell] = CouldNotTell) -> NoReturn:
        self.gave_up = self.gave_up or kind(f"{self._server.endpoint.url} {reason}", hint)
        self.stopped.set()
        raise Stopped

    def _hold_all(self, seconds: float, refusal: Observation) -> None:
        with self._counting:
            now = time.monotonic()
            self._waited_s += max(now + seconds - max(now, self._resume_at), 0)
            self._resume_at = max(self._resume_at, now + seconds)
        if self._waited_s > _MOST_WAITING_S:
            self.give_up_as_busy(refusal)

    def send(self, protocol: Protocol, attempt: Attempt) -> Observation:
        self.require_running()
        if self._received_bytes > _MOST_RECEIVED_MIB << 20:
            hint = "If answers this large are normal, narrow the probe with --model, --protocol or --level gentle."
            self.give_up(f"has sent more than {_MOST_RECEIVED_MIB} MiB in answer to small requests", hint)
        endpoint = attempt.endpoint or self._server.endpoint
        reserved = self._reserve(attempt)
        with self._counting:
            attempt = self._with_unused_id(attempt)
            self.spent.requests += 1
            self._in_flight += 1
            number, crowded = self.spent.requests, self._in_flight > 1
        watch = (
            _disconnect_after(protocol, attempt.disconnect_after)
            if attempt.disconnect_after and attempt.request.stream
            else None
        )
        exchange = self._transport.send(endpoint, attempt.request, attempt.timeout_s or endpoint.timeout_s, watch)
        reply = judge(protocol, exchange)
        _log.debug("%s, %s: judged %s %s", protocol.label, attempt.case, reply.outcome, reply.message)
        with self._counting:
            self._in_flight -= 1
            self._received_bytes += sum(len(data) for _, data in exchange.chunks)
            overlapped = crowded or self.spent.requests != number
            self.spent.prompt_tokens += max(reply.prompt_tokens or 0, 0)
            # TGI reports a failed backend with 424. TEI does too, but also for the wrong kind of model.
            observation = Observation(attempt, exchange, reply, overlapped, 424 if self._server.kind == "tgi" else None)
            self.spent.output_tokens += observation.generated_tokens
        if self.tokens:
            self.tokens.settle(reserved, billed_tokens(observation))
        self.cooldowns.observe(observation)
        if exchange.ending is Ending.LOCAL_FAULT:
            raise no_response(endpoint, exchange)
        return observation

    def affords(self, tokens: int) -> bool:
        """For a check that can choose a smaller request. Any other may just send, and let OverBudget end it."""
        is_affordable = self.tokens is None or self.tokens.affords(tokens)
        self.was_over_budget |= not is_affordable
        return is_affordable

    def _reserve(self, attempt: Attempt) -> int:
        if self.tokens is None:
            return 0
        expense = expense_of(attempt)
        if (reserved := self.tokens.reserve(expense)) is not None:
            return reserved
        self.was_over_budget = True
        if self.tokens.is_spent:
            reason = f"may bill for tokens, and the {self.tokens.limit:,} that this run had for it are spent"
            self.give_up(reason, "Allow more with --prompt-budget N, or probe fewer models or targets at a time.")
        raise OverBudget(expense.tokens)

    def _with_unused_id(self, attempt: Attempt) -> Attempt:
        """Gives a repeated request a new id, since some servers match answers to requests by it."""
        request = attempt.request
        found = _REQUEST_ID.search(request.content()) if isinstance(request.body, bytes) else None
        used = found[1].decode() if found else get_field(request.body, "id")
        if not (isinstance(used, str) and _OUR_ID.fullmatch(used)):
            return attempt
        if used not in self._ids:
            self._ids.add(used)
            return attempt
        fresh = uuid.uuid4().hex
        body = request.body.replace(used.encode(), fresh.encode()) if found else request.body | {"id": fresh}
        return replace(attempt, request=replace(request, body=body))

    def require_running(self) -> None:
        if self.stopped.is_set():
            raise Stopped

    def pause(self, seconds: float) -> None:
        if self.stopped.wait(seconds):
            raise Stopped


def _retry_after_s(exchange: Exchange) -> float | None:
    asked = exchange.headers.get("retry-after", "").strip()
    if asked.replace(".", "", 1).isdecimal():
        return float(asked)
    date = parsedate_tz(asked)
    return mktime_tz(date) - time.time() if date and 1970 < date[0] < 9999 else None


def _disconnect_after(protocol: Protocol, events: int) -> Watcher:
    reader: Judge | None = None

    def watch(exchange: Exchange) -> bool:
        nonlocal reader
        reader = reader or Judge(protocol, exchange.request, exchange.status, exchange.headers)
        reader.feed(*exchange.chunks[-1])
        return len(reader.reply.output_times) >= events and not reader.reply.ended

    return watch
