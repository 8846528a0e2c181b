"""One worker's part in checking content during a stage: it checks replies, samples them, and sends the canaries."""

from collections.abc import Callable

import gevent

from infercheck.load.content import samples
from infercheck.load.content.canary import Canary, Miss, computed_tokens, find_miss, is_answer, mark_of
from infercheck.load.content.pacing import CanaryPacer
from infercheck.load.content.reply_checks import check_reply
from infercheck.load.engine.worker_setup import WorkerSetup
from infercheck.load.plan import StagePlan
from infercheck.load.records.format import CanaryMark, SampleMark
from infercheck.load.stats.content import SampleQuota
from infercheck.load.workload.call import Call
from infercheck.protocols.core.exchange import Ending
from infercheck.protocols.core.privacy import without_private_text
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Reply
from infercheck.results.outcomes import Outcome
from infercheck.transport.timed.request import TimedRequest

_MOST_UNEARNED = 4
"""In a mix, this many models may get their first canary before their traffic has earned it."""

_ANSWERED = (Outcome.OK, Outcome.INVALID_OUTPUT, Outcome.UNEXPECTED)


class StageContent:
    def __init__(self, plan: StagePlan, setup: WorkerSetup, worker: int, now: Callable[[], float]) -> None:
        self._marks: list[CanaryMark | SampleMark] = []
        self._setup, self._now = setup, now
        self._samples = SampleQuota() if setup.scenario.save_replies is not False and not plan.warmup else None
        self._pacers = {
            part: CanaryPacer(chosen.canaries, open_loop=plan.users is None, first=plan.index + worker)
            for part, chosen in enumerate(setup.canaries)
            if chosen.canaries and not plan.warmup
        }
        self._busy: set[int] = set()
        """The parts that have a canary in flight."""
        self._saw_empty_reply = False

    @property
    def parts_with_canaries(self) -> list[int]:
        return list(self._pacers)

    def take_marks(self) -> list[CanaryMark | SampleMark]:
        marks, self._marks = self._marks, []
        return marks

    def check(self, call: Call, reply: Reply, elapsed_s: float) -> None:
        """Takes an ordinary reply before it is recorded, and may change its outcome."""
        was_ok = reply.ok
        wanted = check_reply(call, reply, self._setup.models[call.part].name)
        if was_ok and not reply.ok:
            reply.message = without_private_text(reply.message, call.request, reply)
        self._saw_empty_reply = self._saw_empty_reply or reply.outcome is Outcome.EMPTY
        if reply.outcome in _ANSWERED and (pacer := self._pacers.get(call.part)):
            pacer.earn(elapsed_s, computed_tokens(reply))
        if self._setup.scenario.save_replies is False:
            samples.withhold_message(reply)
        elif self._samples and reply.outcome is not Outcome.CANCELLED:
            self._sample(call, reply, wanted)

    def has_canary(self, part: int, unearned: bool) -> bool:
        """With `unearned`, a model's first canary of the stage is due at once."""
        pacer = self._pacers.get(part)
        if pacer is None or part in self._busy:
            return False
        if unearned and not pacer.sent and sum(bool(each.sent) for each in self._pacers.values()) < _MOST_UNEARNED:
            return True
        return pacer.is_confirming or pacer.is_due

    def send_canary(self, part: int) -> None:
        setup, canary, protocol = self._setup, self._pacers[part].next, self._setup.protocols[part]
        workload = setup.scenario.parts[part].workload
        request = canary.request(protocol, setup.models[part], workload.stream, workload.extra)
        timed, sent_s = TimedRequest(protocol, request, setup.deadlines, None), self._now()
        self._busy.add(part)
        try:
            reply = setup.clients[part].send(timed)
        except gevent.GreenletExit:
            self._judge(part, protocol.task, canary, timed.finish(Ending.DISCONNECTED), sent_s)
            raise
        finally:
            self._busy.discard(part)
        self._judge(part, protocol.task, canary, reply, sent_s)

    def _judge(self, part: int, task: Task, canary: Canary, reply: Reply, sent_s: float) -> None:
        chosen = self._setup.canaries[part]
        # Empty replies are the error rate's business, unless forced lengths hide them from ordinary requests.
        answered = is_answer(task, canary, reply) and (reply.ok or not self._saw_empty_reply)
        miss = find_miss(task, canary, reply, chosen.canaries) if answered else None
        mark = mark_of(part, chosen, canary, reply, answered, miss)
        mark.sent_s, mark.e2e_ms = round(sent_s, 6), round((self._now() - sent_s) * 1000, 3)
        self._marks.append(mark)
        self._pacers[part].spend(mark, computed_tokens(reply))
        if miss:
            self._sample_canary(part, canary, reply, miss)

    def _sample(self, call: Call, reply: Reply, wanted: str | None) -> None:
        if self._samples and self._samples.admits("good" if reply.ok else "failed", reply.outcome, call.part):
            private = call.request.private
            self._marks.append(
                SampleMark(
                    kind="good" if reply.ok else "failed",
                    part=call.part,
                    number=call.number,
                    outcome=reply.outcome,
                    message=reply.message,
                    prompt=f"({private})" if private else samples.prompt_text(call.request.body),
                    reply=samples.NOT_SHOWN if private else samples.reply_text(reply),
                    expected=None if private else wanted and samples.shortened(wanted),
                )
            )

    def _sample_canary(self, part: int, canary: Canary, reply: Reply, miss: Miss) -> None:
        if self._samples and self._samples.admits("canary", miss.defect, part):
            self._marks.append(
                SampleMark(
                    kind="canary",
                    part=part,
                    outcome=miss.defect,
                    message=samples.shortened(f"the reply {miss.detail}"),
                    prompt="\n".join((canary.prompt, *canary.texts)),
                    reply=samples.reply_text(reply),
                    expected=samples.shortened(samples.answer_text(canary.alone)),
                )
            )
