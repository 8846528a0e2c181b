"""Runs stages against the batching engine on a virtual clock, and judges them as a real run would."""

import heapq
import itertools
from random import Random

from infercheck.discovery.server import ContextLimit
from infercheck.load.aggregator import RunAggregator
from infercheck.load.plan import StagePlan, WorkloadIdentity
from infercheck.load.planning.answer import answer, measured_stages
from infercheck.load.planning.asking import read_flags
from infercheck.load.planning.course import Course
from infercheck.load.planning.workloads import stages_for
from infercheck.load.records.format import Record, RecordedPart, RecordedWorkload, RunHeader, StageEnd
from infercheck.load.scenario import read_scenario
from infercheck.load.scenario.cells import expand
from infercheck.load.verdict.run import targets_of
from infercheck.load.workload.arrivals import arrival_offsets
from infercheck.load.workload.draws import draws
from infercheck.results.outcomes import Outcome
from tests.load.planning.batching import Batcher, Job

NETWORK_S = 0.004


def serve(settings, plan, lengths, replicas=1):
    """Returns the stage's records. `lengths` gives a request's prompt and output tokens from its number."""
    if plan.users:
        due = [(plan.ramp_s or 0) * user / plan.users for user in range(plan.users)]
    else:
        due = list(arrival_offsets(plan, 0))
    left, jobs = plan.requests - len(due) if plan.users else 0, []
    engines, steps, turn = [Batcher(settings) for _ in range(replicas)], {}, itertools.count()
    while due or steps:
        ending = min(steps, key=lambda index: steps[index][0], default=None)
        if due and (ending is None or due[0] < steps[ending][0]):
            now, index = heapq.heappop(due), next(turn) % replicas
            jobs.append(job := Job(now, *lengths(len(jobs))))
            freed = 0 if engines[index].offer(job) else 1
        else:
            index, (now, served) = ending, steps.pop(ending)
            freed = len(engines[index].end_step(served, now))
        for _ in range(min(freed, left)):
            heapq.heappush(due, now + NETWORK_S)
            left -= 1
        if index not in steps and not engines[index].is_idle:
            seconds, served = engines[index].begin_step()
            steps[index] = now + seconds, served
    random = Random(plan.index)
    return [_record(plan, number, job, random) for number, job in enumerate(jobs)]


def _record(plan, number, job, random):
    common = {"stage": plan.index, "number": number, "scheduled_s": job.sent, "sent_s": job.sent}
    if not job.times:
        return Record(**common, outcome=Outcome.HTTP_ERROR, status=429, e2e_ms=NETWORK_S * 1000)
    ttft_ms = (job.times[0] - job.sent + NETWORK_S * random.uniform(0.8, 1.2)) * 1000
    gaps_us = [round((later - earlier) * 1e6) for earlier, later in itertools.pairwise(job.times)]
    tokens = {"prompt_tokens": job.prompt, "output_tokens": job.output}
    e2e_ms = ttft_ms + sum(gaps_us) / 1000
    return Record(**common, **tokens, outcome=Outcome.OK, status=200, ttft_ms=ttft_ms, gaps_us=gaps_us, e2e_ms=e2e_ms)


def header(server=None, workloads=1, gates=()):
    part = RecordedPart(name="m", url="http://engine.test", protocol="openai-chat", model="m", server=server)
    named = [RecordedWorkload(WorkloadIdentity(id=str(n), name=str(n)), [False], [True]) for n in range(workloads)]
    return RunHeader(parts=[part], workloads=named, gates=tuple(gates))


def between(prompt, output):
    """Each is a number, or the least and the most."""

    def lengths(number):
        random = Random(number)
        return tuple(each if isinstance(each, int) else random.randint(*each) for each in (prompt, output))

    return lengths


def load(settings, *stages, server=None, gates=(), metrics=None, writer=None):
    """Each stage is (users, prompt, output), or has a float for a rate. `metrics` are for the last."""
    workloads = list(dict.fromkeys(stage[1:] for stage in stages))
    aggregator = RunAggregator(header(server, len(workloads), gates), writer)
    for index, (amount, *lengths) in enumerate(stages):
        shape = (
            {"users": amount, "requests": 3 * amount} if isinstance(amount, int) else {"rate": amount, "duration_s": 20}
        )
        plan = StagePlan(index=index, name=str(amount), workload=workloads.index(tuple(lengths)), sweep=0, **shape)
        aggregator.begin_stage(plan, 0)
        aggregator.add(serve(settings, plan, between(*lengths)))
        aggregator.end_stage(StageEnd(), metrics if index == len(stages) - 1 else None)
    return aggregator.result()


def plan(settings, *gates, truly=None, most_users=1024, **flags):
    """The plan, and the seconds that its stages took. `truly` are the settings from the confirming run on."""
    question = read_flags(flags, gates, None, {}).about_a_server()
    stages = stages_for(question.traffic.planned, ContextLimit(16384, "a test"))
    scenario = read_scenario({"target": "http://engine.test", "stages": stages}).value
    workloads = [each.workload for each in expand(scenario).workloads]
    run = header(workloads=len(workloads))
    course = Course(question, scenario, targets_of(run), most_users, lambda _: None)
    aggregator, seconds, replicas = RunAggregator(run, observe=course.observe), 0, question.measured_replicas
    for stage in course.stages():

        def lengths(number, stage=stage):
            drawn, workload = draws(0, stage.index, number), workloads[stage.workload]
            return workload.prompt_length.at(drawn.prompt), workload.output_length.at(drawn.output)

        records = serve(truly(stage) if truly and stage.gates else settings, stage, lengths, replicas)
        seconds += max(each.sent_s + each.e2e_ms / 1000 for each in records)
        aggregator.begin_stage(stage, 0)
        aggregator.add(records)
        aggregator.end_stage(StageEnd())
    measured = measured_stages(course.measurements, course.fit, replicas)
    return answer(question, course.fit, course.sizing, measured, targets_of(run), course.confirmations), seconds


def carries(settings, rate, lengths, gates, requests=1200):
    """Whether a long run at this rate meets the gates."""
    stage = StagePlan(index=99, name="long", rate=rate, requests=requests, sweep=0)
    aggregator = RunAggregator(header(gates=gates))
    aggregator.begin_stage(stage, 0)
    aggregator.add(serve(settings, stage, lengths))
    aggregator.end_stage(StageEnd())
    return aggregator.result().stages[0].verdict == "pass"
