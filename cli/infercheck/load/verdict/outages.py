"""Says what the outages and stuck requests of a stage mean."""

from collections.abc import Iterator, Sequence

from infercheck.results.base import Notice
from infercheck.results.gates import Gate
from infercheck.results.load import StageResult
from infercheck.results.metrics import LONGEST_OUTAGE
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.outages import Outage
from infercheck.results.outcomes import Outcome

_WHAT_HAPPENED = {
    "errors": "every request failed",
    "silent": "the server could not be reached",
    "stalled": "the server held its requests and sent no output",
}
_GATE_IT = "To fail the run on this, add a gate such as `longest_outage < 5s`."
_DRAIN_REPLICAS = (
    "This is how the restart of one replica looks. Take a replica out of the balancer, and let its requests finish, "
    "before it stops."
)


def outage_warnings(stage: StageResult, gates: Sequence[Gate]) -> Iterator[Notice]:
    remedy = "The server's log for that time will show whether it restarted or froze."
    if not _limits_outages(gates):
        remedy += f" {_GATE_IT}"
    for outage in stage.outages:
        where = f"{stage.name} ({', '.join(outage.parts)})" if outage.parts else stage.name
        if outage.kind == "partial":
            message = (
                f"{where}: {outage.requests_lost:,} requests failed together, {outage.start_s:.1f} s into the stage, "
                f"while others succeeded{_cause(outage)}."
            )
            yield Notice(code=NoticeCode.PARTIAL_OUTAGE, message=message, remedy=_DRAIN_REPLICAS)
        else:
            length = f"{outage.duration_s:.1f} s" if outage.ended else f"the last {outage.duration_s:.1f} s"
            message = (
                f"{where}: {_WHAT_HAPPENED[outage.kind]} for {length}, "
                f"starting {outage.start_s:.1f} s into the stage{_cause(outage)}."
            )
            yield Notice(code=NoticeCode.SERVER_OUTAGE, message=message, remedy=remedy)


def stuck_problems(stage: StageResult, gates: Sequence[Gate]) -> Iterator[Notice]:
    """A scenario can accept stuck requests, but only with a gate that is about them."""
    accepted = {gate.metric.removeprefix("failed.") for gate in gates}
    if _limits_outages(gates) and stage.outages and all(outage.ended for outage in stage.outages):
        stalls = sum(outage.requests_lost for outage in stage.outages if outage.kind != "partial")
        if stalls >= stage.stuck.get(Outcome.TIMEOUT, 0):
            accepted.add(Outcome.TIMEOUT)
    if stuck := sum(count for outcome, count in stage.stuck.items() if outcome not in accepted):
        requests = "1 request was" if stuck == 1 else f"{stuck:,} requests were"
        yield Notice(
            code=NoticeCode.STUCK_REQUESTS,
            message=f"{stage.name}: {requests} stuck, with no output for several times as long as any successful "
            "request had to wait.",
            remedy="Look for a deadlock or a hung replica in the server's log. If such waits are normal here, raise "
            "`drain` and `timeouts`, or allow them with a gate on `failed.unfinished` or `failed.timeout`.",
        )


def _limits_outages(gates: Sequence[Gate]) -> bool:
    return any(gate.metric == LONGEST_OUTAGE for gate in gates)


def _cause(outage: Outage) -> str:
    status = f"status {outage.status}" if outage.status and str(outage.status) not in outage.message else ""
    cause = ": ".join(filter(None, (status, " ".join(outage.message.split())[:120].rstrip("."))))
    return f" ({cause})" if cause else ""
