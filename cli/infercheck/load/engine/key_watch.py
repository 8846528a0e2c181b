"""Decides whether the 401s and 403s of a stage are the server's failures, or mean that our key stopped working."""

from collections.abc import Callable
from dataclasses import dataclass, field

from infercheck.discovery.sample_requests import small_request
from infercheck.load.engine.messages import LostKey
from infercheck.load.engine.worker_setup import WorkerSetup
from infercheck.load.records.format import Record
from infercheck.results.outcomes import Outcome
from infercheck.transport.renewed_key import KEY_REFUSALS, expired_hint
from infercheck.transport.timed.request import TimedRequest

_CONFIRMATIONS = 12
"""Requests in a row that reach every replica of ten under round robin."""
_PATIENCE_S = 10.0
"""How long refusals may last before the stage stops, unless it has an `outage_timeout`."""
_NO_STAGE = -1


@dataclass
class _Refusals:
    key: str | None
    records: list[Record] = field(default_factory=list)
    is_being_confirmed: bool = False


class KeyWatch:
    """Holds refusals back. They are the server's if it accepts the same key later, and otherwise ours."""

    def __init__(self, setup: WorkerSetup, keep: Callable[[Record], None], patience_s: float | None) -> None:
        self.lost: LostKey | None = None
        self._setup, self._keep, self._patience_s = setup, keep, patience_s or _PATIENCE_S
        self._held: dict[int, _Refusals] = {}

    def add(self, record: Record, key: str | None) -> None:
        """`key` is the one that the request was sent with."""
        held = self._held.get(record.part)
        if record.status in KEY_REFUSALS and self._setup.endpoints[record.part].has_credentials:
            self._held.setdefault(record.part, _Refusals(key)).records.append(record)
            return
        if held and (record.status or 0) // 100 == 2 and record.sent_s > _ended_s(held.records[0]):
            if key != held.key:
                self._lose(record.part)
            else:
                # The key may have expired since this request was sent, so later refusals stay in doubt.
                self._release(record.part, before_s=record.sent_s)
        self._keep(record)

    def should_stop(self, part: int) -> bool:
        """Called after a refusal. It may send requests, to see whether refusals that have lasted are all there is."""
        held = self._held.get(part)
        if held and not held.is_being_confirmed and held.records[-1].sent_s - held.records[0].sent_s > self._patience_s:
            held.is_being_confirmed = True
            if self._is_refused(part):
                return True
            self._release(part)
        return False

    def settle(self) -> None:
        """Decides the rest once the load has ended, since an overloaded gateway may refuse good keys too."""
        for part, held in list(self._held.items()):
            if self.lost or held.key != self._setup.endpoints[part].current_key or self._is_refused(part):
                self._lose(part)
            else:
                self._release(part)

    def _is_refused(self, part: int) -> bool:
        setup, protocol = self._setup, self._setup.protocols[part]
        request = protocol.build(setup.models[part], small_request(protocol, max_tokens=1))
        # An accepted request need not be waited for, and the master allows only a few seconds after the drain.
        for _ in range(_CONFIRMATIONS):
            setup.clients[part].send(timed := TimedRequest(protocol, request, setup.deadlines, leave_after_s=2))
            if timed.status not in KEY_REFUSALS:
                return False
        return True

    def _release(self, part: int, before_s: float = float("inf")) -> None:
        if held := self._held.pop(part, None):
            for record in held.records:
                if _ended_s(record) < before_s:
                    self._keep(record)
                else:
                    self._held.setdefault(part, _Refusals(held.key)).records.append(record)

    def _lose(self, part: int) -> None:
        records, endpoint = self._held.pop(part).records, self._setup.endpoints[part]
        first = records[0]
        answer = f"{first.status}: {first.message}" if first.message else str(first.status)
        self.lost = self.lost or LostKey(endpoint.url, first.sent_s, answer, expired_hint(endpoint.changing_key))
        for record in records:
            # It stays in the log of requests, but counts as overhead and in no figure.
            record.outcome, record.stage = Outcome.CLIENT, _NO_STAGE
            self._keep(record)


def _ended_s(record: Record) -> float:
    return record.sent_s + record.e2e_ms / 1000
