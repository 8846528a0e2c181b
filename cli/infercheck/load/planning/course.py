"""Chooses the stages of a live plan, each from what the ones before it showed.

One user shows the engine's own pace. More and more users then fill it, and requests of other lengths show whether
their number or their tokens are limited. The last stage is the planned rate, which the model has not yet seen.
"""

import math
from collections.abc import Generator, Iterator
from itertools import count
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from infercheck.load.bottleneck.naming import Observed, name_bottlenecks
from infercheck.load.plan import StagePlan, StepOutcome
from infercheck.load.planning.fitting import fit
from infercheck.load.planning.measurement import Measurement, from_requests, refused
from infercheck.load.planning.prediction import Prediction
from infercheck.load.planning.question import Question
from infercheck.load.planning.rate_limits import rate_limit_of
from infercheck.load.planning.simulator import simulate
from infercheck.load.planning.sizing import Sizing, size
from infercheck.load.planning.workloads import Workload
from infercheck.load.scenario import Scenario
from infercheck.load.scenario.cells import expand
from infercheck.load.stats.table import RequestTable
from infercheck.load.verdict.stage import JudgedStage
from infercheck.load.workload.arrivals import arrival_offsets
from infercheck.load.workload.draws import draws
from infercheck.results.base import Verdict
from infercheck.results.events import Listener, Status
from infercheck.results.load import LoadTarget
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.plan import Confirmation, Fit, Interval, Lengths

_LABELS = {Workload.SHORTER: ", shorter", Workload.LONGER: ", longer"}
_ALONE_REQUESTS = 5
_STAGE_S = 5.0
_DRAIN_S = 600.0
_SATURATED = 4.0
"""A request takes this many times as long as alone."""
_FAR_PAST_A_GATE = 1.4
_LIMITER_S = 10.0
_CONFIRMING_S = 20.0
_CONFIRMING_REPLIES = 5
"""An open loop takes a few replies' time to fill the engine."""
_CANDIDATES = 9
_MOST_CONFIRMATIONS = 2
_STILL_TIGHT = 1.3
"""A confirmed rate stays the plan unless the refitted model allows this many times more."""
_SENT_IN_TIME = 0.97
_STEP_DOWN = 0.92


class Course:
    def __init__(
        self, question: Question, scenario: Scenario, targets: list[LoadTarget], most_users: int, emit: Listener
    ) -> None:
        self.measurements: list[Measurement] = []
        self.confirmations: list[Confirmation] = []
        self.fit: Fit | None = None
        self.sizing: Sizing | None = None
        self._question, self._scenario, self._targets = question, scenario, targets
        self._most_users, self._emit = most_users, emit
        self._expansion, self._indexes = expand(scenario), count()
        self._judged: list[JudgedStage] = []

    def observe(self, plan: StagePlan, judged: JudgedStage, table: RequestTable) -> None:
        self._judged.append(judged)
        self.measurements.append(from_requests(judged.stage, table, plan))

    def stages(self) -> Generator[StagePlan, StepOutcome, None]:
        # The outcome that the runner sends is not needed, since `observe` has had the whole stage.
        for plan in self._stages():  # noqa: UP028
            yield plan

    def _stages(self) -> Iterator[StagePlan]:
        yield self._plan(Workload.ALONE, "warm-up", users=1, requests=1, warmup=True)
        yield self._plan(Workload.ALONE, "1 user, shorter", users=1, requests=_ALONE_REQUESTS)
        if not self.measurements[-1].lengths:
            return
        yield from self._fill_the_engine()
        if any(refused(each.stage) for each in self.measurements):
            yield from self._measure_the_limiter()
        else:
            yield from self._other_lengths()
        yield from self._confirm()

    def _plan(self, source: Workload, name: str, **load: Any) -> StagePlan:
        workload = next(cell.workload for cell in self._expansion.cells if cell.source == source)
        index = next(self._indexes)
        return StagePlan(index=index, name=name, source=int(source), workload=workload, drain_s=_DRAIN_S, **load)

    def _closed(self, source: Workload, users: int, reply_s: float) -> StagePlan:
        """It takes one reply's time, or a few seconds if replies are short. The users start a little apart, so that the
        server's front end is not what is measured."""
        requests = round(users * min(max(_STAGE_S / reply_s, 1), 20))
        name = f"{users:,} user{'s' * (users > 1)}{_LABELS.get(source, '')}"
        return self._plan(source, name, users=users, requests=requests, ramp_s=min(reply_s / 2, _STAGE_S / 2))

    def _reply_alone_s(self) -> float:
        alone, lengths = self.measurements[0], self._question.traffic.planned.lengths
        longer = fmean(prompt for prompt, _, _ in lengths) / fmean(prompt for prompt, _, _ in alone.lengths)
        writing_ms = (alone.latencies.tpot or 0) * (self._question.traffic.mean_output_tokens - 1)
        return max(((alone.latencies.ttft or 0) * longer + writing_ms) / 1000, 1e-3)

    def _fill_the_engine(self) -> Iterator[StagePlan]:
        users = min(4 * self._question.measured_replicas, self._most_users)
        reply_s = alone_s = self._reply_alone_s()
        while True:
            yield self._closed(Workload.PLANNED, users, reply_s)
            last = self.measurements[-1]
            if users >= self._most_users or not last.lengths or refused(last.stage) or _queued_for_room(last):
                return
            reply_s = (last.latencies.e2e or 0) / 1000
            if reply_s > _SATURATED * alone_s or self._is_far_past_a_gate(last):
                return
            factor = 4 if reply_s < 1.8 * alone_s else 2
            users, reply_s = min(users * factor, self._most_users), alone_s + factor * max(reply_s - alone_s, 0)

    def _is_far_past_a_gate(self, last: Measurement) -> bool:
        """Users who start together wait longer for a first token than the same load at random would."""
        means = {"tpot": last.latencies.tpot, "e2e": last.latencies.e2e}
        return any((means.get(each.metric) or 0) > _FAR_PAST_A_GATE * each.threshold for each in self._question.gates)

    def _other_lengths(self) -> Iterator[StagePlan]:
        last = next(each for each in reversed(self.measurements) if each.occupancy)
        assert last.occupancy
        users, reply_s = last.stage.users or 1, max((last.latencies.e2e or 0) / 1000, 1e-3)
        shorter, longer = math.ceil(users / 2), math.ceil(users / 4)
        if _queued_for_room(last):
            # The shorter requests are about half as long, so twice as many may fit.
            shorter, longer = 2 * last.occupancy.most_running + 4, last.occupancy.most_running + 2
        for workload, users in ((Workload.SHORTER, shorter), (Workload.LONGER, longer)):
            if workload < len(self._scenario.stages):
                plan = self._closed(workload, min(users, self._most_users), reply_s)
                yield replace(plan, requests=max(plan.requests or 0, round(1.5 * (plan.users or 1))))

    def _measure_the_limiter(self) -> Iterator[StagePlan]:
        """Users who are refused ask again at once, so their stage is over before it shows the limiter's rate."""
        served = max(each.stage.requests_per_s or 0 for each in self.measurements[1:])
        rate = max(1.5 * served, 1)
        for _ in range(3):
            yield self._plan(
                Workload.PLANNED, f"{rate:.3g} req/s", rate=rate, duration_s=_LIMITER_S, arrivals="constant"
            )
            limit = rate_limit_of([each.attempts for each in self.measurements])
            if (limit and (limit.rate or limit.in_flight)) or not self.measurements[-1].stage.requests.ok:
                return
            rate *= 1.5

    def _refit(self) -> Interval | None:
        self._emit(Status("Fitting the model"))
        question = self._question
        name_bottlenecks([Observed(each.stage, each.occupancy, each.missed) for each in self._judged], self._targets)
        self.fit = fit(self.measurements, question.measured_replicas, self.fit.engine if self.fit else None)
        self.sizing = None
        if self.fit and self.fit.can_plan:
            self.sizing = size(self.fit, question.traffic, question.gates, question.measured_replicas)
        return self.sizing.rates if self.sizing else None

    def _confirm(self) -> Iterator[StagePlan]:
        """The run also joins the fit. If it shows the plan to be wrong, the corrected plan gets a run of its own."""
        rates = self._refit()
        while rates and self.sizing:
            planned = rates.low
            plan, prediction = self._typical_run(planned)
            yield plan
            self.confirmations.append(confirmation := self._confirmation(planned, prediction))
            if not (rates := self._refit()):
                return
            is_last = len(self.confirmations) == _MOST_CONFIRMATIONS
            if confirmation.verdict == "pass":
                if is_last or rates.low < _STILL_TIGHT * planned:
                    rates.low, rates.estimate = planned, max(rates.estimate, planned)
                    rates.high = max(rates.high, rates.estimate)
                    return
                continue
            rates.low = min(rates.low, float(f"{planned * (_STEP_DOWN if confirmation.verdict == 'fail' else 1):.3g}"))
            if is_last:
                return

    def _typical_run(self, rate_per_replica: float) -> tuple[StagePlan, Prediction]:
        """A short run is much easier or harder by the luck of its arrivals. Of several draws, this is the one that the
        model finds of middling difficulty, so that the run tests the model and not the draw."""
        assert self.fit and self.sizing
        question, replicas = self._question, self._question.measured_replicas
        rate, shape = rate_per_replica * replicas, question.traffic.planned.burstiness
        samples = 1.5 * max(gate.fewest_samples for gate in question.gates)
        reply_s = self.sizing.replica.at(rate_per_replica).mean_e2e_s
        duration_s = max(question.duration_s or max(_CONFIRMING_S, _CONFIRMING_REPLIES * reply_s), samples / rate)
        runs = []
        for _ in range(_CANDIDATES):
            plan = self._plan(
                Workload.PLANNED,
                f"{rate:.3g} req/s, as planned",
                rate=rate,
                duration_s=round(duration_s, 1),
                arrivals="poisson" if shape == 1 else "gamma",
                burstiness=shape,
                gates=tuple(gate.rule for gate in question.gates),
            )
            arrivals = list(arrival_offsets(plan, self._scenario.seed))
            lengths = [self._lengths_of(plan, number) for number in range(len(arrivals))]
            limit = self.fit.rate_limit if replicas == 1 else None
            runs.append(
                (plan, Prediction(simulate(self.fit.engine, lengths[::replicas], arrivals[::replicas], 0, limit)))
            )
        return sorted(runs, key=lambda run: (run[1].strain(question.gates), run[1].mean_e2e_s))[_CANDIDATES // 2]

    def _lengths_of(self, plan: StagePlan, number: int) -> Lengths:
        workload = self._expansion.workloads[plan.workload].workload
        drawn = draws(self._scenario.seed, plan.index, number)
        return workload.prompt_length.at(drawn.prompt), 0, workload.output_length.at(drawn.output)

    def _confirmation(self, rate_per_replica: float, prediction: Prediction) -> Confirmation:
        judged = self._judged[-1]
        stage, note = judged.stage, None
        verdict: Verdict = stage.verdict
        # Requests that we sent late came closer together, which is no easier for the server.
        was_all_sent = (stage.sent_per_s or 0) >= _SENT_IN_TIME * stage.load and not stage.stopped_early
        only_late = all(problem.code == NoticeCode.GENERATOR_BEHIND for problem in judged.problems)
        if was_all_sent and only_late and all(gate.passed for gate in judged.gates):
            verdict = "pass"
        # Even a sound queue grows at first, so growth counts only where the model did not expect it.
        if (
            verdict == "pass"
            and stage.queue_growth_ms_per_s
            and (stage.e2e_ms.mean or 0) > 1500 * prediction.mean_e2e_s
        ):
            verdict, note = "fail", "The queue kept growing."
        elif verdict != "pass" and not judged.missed:
            note = next((problem.message for problem in judged.problems), None)
        predicted = {gate.rule: prediction.figure(gate.name) for gate in self._question.gates}
        return Confirmation(
            rate_per_replica=rate_per_replica,
            requests=stage.requests.total,
            duration_s=stage.duration_s,
            verdict=verdict,
            gates=[gate.model_copy(update={"stage": len(self._judged) - 1}) for gate in judged.gates],
            predicted={rule: value for rule, value in predicted.items() if value is not None},
            note=note,
        )


def _queued_for_room(measurement: Measurement) -> bool:
    queue = measurement.occupancy.queue if measurement.occupancy else None
    return queue is not None and queue.is_for_room and queue.share >= 0.2
