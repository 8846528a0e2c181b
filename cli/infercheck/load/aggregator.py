"""Aggregates the records of a run, and logs them so that the result can be rebuilt."""

import logging
from collections.abc import Callable, Iterable, Sequence

import msgspec

from infercheck.load.plan import StagePlan, StepOutcome
from infercheck.load.records.cut_replies import CutReplies
from infercheck.load.records.format import (
    Aborted,
    CanaryMark,
    Mark,
    OverheadMark,
    Record,
    RunEnd,
    RunHeader,
    SampleMark,
    StageBegin,
    StageEnd,
)
from infercheck.load.records.suspect_replies import SuspectReplies
from infercheck.load.records.writer import RecordWriter
from infercheck.load.stats.progress import Progress
from infercheck.load.stats.table import RequestTable, output_tokens
from infercheck.load.verdict.run import build_result
from infercheck.load.verdict.stage import JudgedStage, StageJudge
from infercheck.protocols.core.reply import Reply
from infercheck.results.base import Notice
from infercheck.results.load import LoadResult, Overhead, ServerMetrics
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.outcomes import Outcome
from infercheck.results.redaction import redacting_logger

_log = redacting_logger(__name__)

StageObserver = Callable[[StagePlan, JudgedStage, RequestTable], None]
"""Is given each measured stage as it ends, while its requests are still at hand."""


class RunAggregator:
    def __init__(
        self, header: RunHeader, writer: RecordWriter | None = None, observe: StageObserver | None = None
    ) -> None:
        self._observe = observe
        self._header = header
        self._writer = writer
        self._overhead = Overhead()
        self._cut_replies = CutReplies()
        self._suspects = SuspectReplies()
        self._cached_repeats: set[int] = set()
        self._judged: list[JudgedStage] = []
        self._stage: StageJudge | None = None
        self._progress: Progress | None = None
        if writer:
            writer.write_mark(header)

    def begin_stage(self, plan: StagePlan, started_s: float) -> None:
        self.take(StageBegin(plan=plan, started_s=started_s))

    def add(self, records: Sequence[Record]) -> None:
        """Records of a warm-up, and any that come after their stage has ended, count as overhead."""
        self._add_decided(self._cut_replies.decided(self._suspects.decided(records)))

    def _add_decided(self, records: Sequence[Record]) -> None:
        if self._writer:
            self._writer.write_records(records)
        if self._progress:
            self._progress.add(records)
        if _log.isEnabledFor(logging.DEBUG):
            for record in records:
                _log_request(record)
        stage = self._stage
        for record in records:
            if stage and record.stage == stage.plan.index:
                stage.add(record)
            elif record.outcome != Outcome.DROPPED:
                tokens = output_tokens(record) if record.outcome == Outcome.OK else record.output_tokens
                self._spend(1, record.prompt_tokens or 0, tokens or 0)

    def add_overhead(self, replies: Iterable[Reply]) -> None:
        spent = OverheadMark(requests=0, prompt_tokens=0, output_tokens=0)
        for reply in replies:
            streamed = reply.ok and reply.document is None
            spent.requests += 1
            spent.prompt_tokens += reply.prompt_tokens or 0
            spent.output_tokens += reply.output_tokens or (len(reply.output_times) if streamed else 0)
        self.take(spent)

    def progress_line(self, elapsed_s: float) -> str:
        assert self._progress is not None, "no stage has begun"
        return self._progress.line(elapsed_s)

    def should_abort(self, elapsed_s: float) -> str | None:
        """Returns the gate marked `abort` that the stage can no longer meet, if there is one."""
        if self._stage is None:
            return None
        if self._stage.aborted_by is None and (rule := self._stage.lost_gate(elapsed_s)):
            self.take(Aborted(rule=rule))
        return self._stage.aborted_by

    def end_stage(self, end: StageEnd, server: ServerMetrics | None = None) -> StepOutcome:
        """Ends the stage, and returns whether a capacity search should try a higher load."""
        self._add_decided(self._cut_replies.decided(self._suspects.release()) + self._cut_replies.release())
        for sample in self._suspects.take_samples():
            self.take(sample)
        measured = self._stage is not None
        self.take(msgspec.structs.replace(end, server=server.model_dump()) if server else end)
        return not measured or self._judged[-1].outcome

    def result(
        self,
        duration_s: float | None = None,
        interrupted: bool = False,
        recovered: bool | None = None,
        problems: Iterable[Notice] = (),
        warnings: Iterable[Notice] = (),
    ) -> LoadResult:
        """Ends the run. With any of `problems`, it cannot pass."""
        if self._stage:
            self.end_stage(StageEnd(stopped_s=self._stage.stats.last_end_s))
        end = RunEnd(
            duration_s=duration_s,
            interrupted=interrupted,
            recovered=recovered,
            problems=[problem.model_dump() for problem in problems],
            warnings=[warning.model_dump() for warning in warnings],
        )
        self.take(end)
        if self._writer and self._writer.error:
            message = f"{self._writer.path.name} is incomplete: {self._writer.error}. The figures are whole."
            end.problems.append(
                {"code": NoticeCode.NOT_SAVED, "message": message, "remedy": "Free some space, or change --out."}
            )
        return build_result(self._header, self._judged, self._overhead, end)

    def take(self, mark: Mark) -> None:
        if self._writer:
            self._writer.write_mark(mark)
        match mark:
            case StageBegin(plan=plan, started_s=started_s):
                self._stage = (
                    None
                    if plan.warmup
                    else StageJudge(self._header.for_stage(plan), plan, started_s, self._cached_repeats)
                )
                self._progress = Progress(plan)
            case StageEnd() if self._stage:
                if self._stage.plan.is_repeat and self._judged:
                    self._judged[-1].stage.superseded = True
                self._judged.append(self._stage.close(mark, len(self._judged)))
                _log_decision(self._judged[-1])
                if self._observe:
                    self._observe(self._stage.plan, self._judged[-1], self._stage.stats.request_stats()[0].table)
                self._stage = None
            case Aborted(rule=rule) if self._stage:
                self._stage.aborted_by = rule
            case OverheadMark():
                self._spend(mark.requests, mark.prompt_tokens, mark.output_tokens)
            case CanaryMark() | SampleMark():
                if isinstance(mark, CanaryMark):
                    _log.debug("%s", mark)
                    self._spend(1, mark.prompt_tokens, mark.output_tokens)
                if self._stage:
                    self._stage.content.add(mark)

    def _spend(self, requests: int, prompt_tokens: int, output_tokens: int) -> None:
        self._overhead.requests += requests
        self._overhead.prompt_tokens += prompt_tokens
        self._overhead.output_tokens += output_tokens


def _log_request(record: Record) -> None:
    ending = " ".join(filter(None, (record.outcome, str(record.status or ""), record.message)))
    _log.debug("worker %d, request %d: %s in %.1f ms", record.worker, record.number, ending, record.e2e_ms)


def _log_decision(judged: JudgedStage) -> None:
    for gate in judged.gates:
        state = "met" if gate.passed else gate.note or "missed"
        _log.debug("%s: gate '%s' with %s: %s", judged.stage.name, gate.rule, gate.observed, state)
    _log.debug("%s: %s", judged.stage.name, judged.stage.verdict)
