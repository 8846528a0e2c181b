"""Takes a run as it happens, and gives its result. All that it is told goes to the journal, from which it can be
told again."""

from collections.abc import Iterable, Sequence

import msgspec

from infercheck.load.figures.journal import Journal
from infercheck.load.figures.live import Progress
from infercheck.load.figures.rows import output_tokens
from infercheck.load.figures.stage_tally import JudgedStage, StageTally
from infercheck.load.figures.verdict import conclude
from infercheck.load.plan import StagePlan
from infercheck.load.records import Aborted, Mark, Record, RunEnd, RunHeader, Spent, StageBegin, StageEnd
from infercheck.protocols.reply import Reply
from infercheck.results.base import Notice
from infercheck.results.load import LoadResult, Overhead, ServerMetrics


class Tally:
    def __init__(self, header: RunHeader, journal: Journal | None = None) -> None:
        self._header = header
        self._journal = journal
        self._overhead = Overhead()
        self._judged: list[JudgedStage] = []
        self._stage: StageTally | None = None
        self._progress: Progress | None = None
        if journal:
            journal.write_mark(header)

    def begin_stage(self, plan: StagePlan, started_s: float) -> None:
        self.take(StageBegin(plan=plan, started_s=started_s))

    def add(self, records: Sequence[Record]) -> None:
        """Records of a warm-up, and any that come after their stage has ended, count as overhead."""
        if self._journal:
            self._journal.write_records(records)
        if self._progress:
            self._progress.add(records)
        stage = self._stage
        for record in records:
            if stage and record.stage == stage.plan.index:
                stage.add(record)
            elif record.outcome != "dropped":
                tokens = output_tokens(record) if record.outcome == "ok" else record.output_tokens
                self._spend(1, record.prompt_tokens or 0, tokens or 0)

    def add_overhead(self, replies: Iterable[Reply]) -> None:
        spent = Spent(requests=0, prompt_tokens=0, output_tokens=0)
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
        """The gate marked `abort` that the stage can no longer meet."""
        if self._stage is None:
            return None
        if self._stage.aborted_by is None and (rule := self._stage.lost_gate(elapsed_s)):
            self.take(Aborted(rule=rule))
        return self._stage.aborted_by

    def end_stage(self, end: StageEnd, server: ServerMetrics | None = None) -> bool:
        """Whether a search should go on to a higher load."""
        measured = self._stage is not None
        self.take(msgspec.structs.replace(end, server=server.model_dump()) if server else end)
        return not measured or self._judged[-1].invites_more_load

    def result(
        self,
        duration_s: float | None = None,
        interrupted: bool = False,
        recovered: bool | None = None,
        problems: Iterable[Notice] = (),
        warnings: Iterable[Notice] = (),
    ) -> LoadResult:
        """Any of `problems` makes the run invalid at best."""
        if self._stage:
            self.end_stage(StageEnd(stopped_s=self._stage.last_end_s))
        end = RunEnd(
            duration_s=duration_s,
            interrupted=interrupted,
            recovered=recovered,
            problems=[problem.model_dump() for problem in problems],
            warnings=[warning.model_dump() for warning in warnings],
        )
        self.take(end)
        if self._journal and self._journal.error:
            message = f"{self._journal.path.name} is incomplete: {self._journal.error}. The figures are whole."
            end.problems.append(
                {"code": "not-saved", "message": message, "remedy": "Free some space, or change --out."}
            )
        return conclude(self._header, self._judged, self._overhead, end)

    def take(self, mark: Mark) -> None:
        if self._journal:
            self._journal.write_mark(mark)
        match mark:
            case StageBegin(plan=plan, started_s=started_s):
                self._stage = None if plan.warmup else StageTally(self._header, plan, started_s)
                self._progress = Progress(plan)
            case StageEnd() if self._stage:
                self._judged.append(self._stage.close(mark, len(self._judged)))
                self._stage = None
            case Aborted(rule=rule) if self._stage:
                self._stage.aborted_by = rule
            case Spent():
                self._spend(mark.requests, mark.prompt_tokens, mark.output_tokens)

    def _spend(self, requests: int, prompt_tokens: int, output_tokens: int) -> None:
        self._overhead.requests += requests
        self._overhead.prompt_tokens += prompt_tokens
        self._overhead.output_tokens += output_tokens
