"""One worker's part in checking content during a stage: it checks replies, samples them, and sends the canaries."""

from collections.abc import Callable
from typing import Literal
from zlib import crc32

import gevent

from infercheck.load.content import samples
from infercheck.load.content.canary import Canary, Miss, computed_tokens, find_miss, find_path_miss, is_answer, mark_of
from infercheck.load.content.pacing import CanaryPacer
from infercheck.load.content.reply_checks import Checked, check_reply, describe
from infercheck.load.engine.worker_setup import WorkerSetup
from infercheck.load.plan import StagePlan
from infercheck.load.records.format import CanaryMark, Record, SampleMark, Suspicion
from infercheck.load.stats.content import SampleQuota
from infercheck.load.workload.call import Call
from infercheck.protocols.core.exchange import Ending, Request
from infercheck.protocols.core.privacy import without_private_text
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
        self._workloads = [part.workload for part in setup.workloads[plan.workload].parts]
        self._shares_prefixes = setup.shares_prefixes[plan.workload]
        self._is_replay = plan.arrivals == "trace"
        self._pacers = {
            part: [
                CanaryPacer(canaries, open_loop=plan.users is None, first=plan.index + worker)
                for canaries in filter(None, (chosen.canaries, chosen.along_path))
            ]
            for part, chosen in enumerate(setup.canaries)
            if chosen.canaries and not plan.warmup
        }
        """For each part: that of the plain canaries, and then any for those along the workload's path."""
        self._busy: set[int] = set()
        """The parts that have a canary in flight."""
        self._saw_empty_reply = False

    @property
    def parts_with_canaries(self) -> list[int]:
        return list(self._pacers)

    def take_marks(self) -> list[CanaryMark | SampleMark]:
        marks, self._marks = self._marks, []
        return marks

    @property
    def unchecked_parts(self) -> list[int]:
        return [part for part, (plain, *_) in self._pacers.items() if not plain.answered and part not in self._busy]

    def check(self, call: Call, reply: Reply, elapsed_s: float) -> Checked:
        """Takes an ordinary reply before it is recorded, and may change its outcome."""
        setup, workload, was_ok = self._setup, self._workloads[call.part], reply.ok
        habits = setup.canaries[call.part].habits if setup.scenario.canaries else None
        own_prompt = bool(call.request.private or call.row or workload.file or (workload.audio and workload.audio.path))
        checked = check_reply(call, reply, setup.models[call.part].name, habits, own_prompt)
        if was_ok and not reply.ok:
            reply.message = without_private_text(reply.message, call.request, reply)
        self._saw_empty_reply = self._saw_empty_reply or reply.outcome is Outcome.EMPTY
        for pacer in self._pacers.get(call.part, ()) if reply.outcome in _ANSWERED else ():
            pacer.earn(elapsed_s, computed_tokens(reply))
        if setup.scenario.save_replies is False:
            samples.withhold_message(reply)
        elif self._samples and reply.outcome is not Outcome.CANCELLED and not checked.suspect:
            self._marks += filter(None, [self._sample(call, reply, reply.outcome, reply.message, checked.wanted)])
        return checked

    def describe(self, record: Record, call: Call, reply: Reply, checked: Checked, sent: float) -> None:
        """Adds to a record what `check` left open, and what its prompt had in common with earlier ones."""
        record.expect_undecided = checked.expect_undecided
        if checked.suspect:
            message = without_private_text(describe(checked.suspect), call.request, reply)
            sample = self._sample(call, reply, Outcome.INVALID_OUTPUT, message, None)
            record.suspicion = Suspicion(checked.suspect.kind, message, crc32(call.request.content()), sample)
        workload = self._workloads[call.part]
        if reply.ok and (self._shares_prefixes[call.part] or workload.file):
            route = f"{self._setup.endpoints[call.part].url} {self._setup.models[call.part].name}"
            ended = sent + record.e2e_ms / 1000
            if reuse := self._setup.prefixes.add(route, call.request.body, record.prompt_tokens, sent, ended):
                means_to_repeat = self._is_replay or not workload.file or "unique" in workload.model_fields_set
                record.is_repeat = reuse.is_repeat and not means_to_repeat
                record.reusable_tokens = None if reuse.is_repeat else reuse.tokens

    def has_canary(self, part: int, unearned: bool) -> bool:
        """With `unearned`, a model's first canary of the stage is due at once."""
        pacers = self._pacers.get(part)
        if pacers is None or part in self._busy:
            return False
        if (
            unearned
            and not pacers[0].sent
            and sum(bool(each[0].sent) for each in self._pacers.values()) < _MOST_UNEARNED
        ):
            return True
        return any(pacer.is_confirming or pacer.is_due for pacer in pacers)

    def is_confirming(self, part: int) -> bool:
        return self._pacers[part][0].is_confirming

    def send_canary(self, part: int) -> None:
        setup, protocol, pacers = self._setup, self._setup.protocols[part], self._pacers[part]
        pacer = next((each for each in pacers if each.is_confirming or each.is_due), pacers[0])
        request = pacer.next.request(protocol, setup.models[part], setup.scenario.parts[part].workload)
        timed, sent_s = TimedRequest(protocol, request, setup.deadlines, None), self._now()
        self._busy.add(part)
        try:
            setup.clients[part].send(timed)
        except gevent.GreenletExit:
            timed.end(Ending.DISCONNECTED)
            self._judge(part, pacer, request, timed.reply, sent_s)
            raise
        finally:
            self._busy.discard(part)
        self._judge(part, pacer, request, timed.reply, sent_s)

    def _judge(self, part: int, pacer: CanaryPacer, request: Request, reply: Reply, sent_s: float) -> None:
        chosen, canary, protocol = self._setup.canaries[part], pacer.next, self._setup.protocols[part]
        # Empty replies are the error rate's business, unless forced lengths hide them from ordinary requests.
        answered = is_answer(protocol.task, canary, reply) and (reply.ok or not self._saw_empty_reply)
        miss, is_plain = None, canary.padding_words is None
        if answered and is_plain:
            miss = find_miss(protocol.task, canary, reply, chosen.canaries)
        elif answered:
            miss = find_path_miss(canary, reply, request, protocol.takes_messages)
        is_second_miss = pacer.is_confirming
        mark = mark_of(part, chosen, canary, reply, answered, miss)
        mark.sent_s, mark.e2e_ms = round(sent_s, 6), round((self._now() - sent_s) * 1000, 3)
        self._marks.append(mark)
        pacer.spend(mark, computed_tokens(reply))
        # Along the path, only the miss that settles the matter is worth showing.
        if miss and (is_plain or (is_second_miss and not pacer.is_confirming)):
            self._sample_canary(part, canary, reply, miss)

    def _sample(
        self, call: Call, reply: Reply, outcome: Outcome, message: str, wanted: str | None
    ) -> SampleMark | None:
        kind: Literal["good", "failed"] = "good" if outcome is Outcome.OK else "failed"
        if not (self._samples and self._samples.admits(kind, outcome, call.part)):
            return None
        private = call.request.private
        return SampleMark(
            kind=kind,
            part=call.part,
            number=call.number,
            outcome=outcome,
            message=message,
            prompt=f"({private})" if private else samples.prompt_text(call.request.body),
            reply=samples.NOT_SHOWN if private else samples.reply_text(reply),
            expected=None if private else wanted and samples.shortened(wanted),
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
