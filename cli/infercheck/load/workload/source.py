"""Builds a run's requests. Each depends only on the seed, the run and its position, so workers need no coordination."""

from collections.abc import Iterator
from itertools import chain, islice

from infercheck.load.plan import StagePlan
from infercheck.load.scenario.cells import expand
from infercheck.load.scenario.model import Scenario
from infercheck.load.workload.arrivals import arrival_offsets
from infercheck.load.workload.call import Call
from infercheck.load.workload.mix import Mix
from infercheck.load.workload.prepared import Preparation
from infercheck.load.workload.prompts import RequestPosition
from infercheck.load.workload.replay import Destination, Replay
from infercheck.load.workload.requests import PartCalls

__all__ = ["Call", "Workload"]


class Workload:
    def __init__(self, scenario: Scenario, preparation: Preparation) -> None:
        self._scenario = scenario
        self._replay = Replay(
            scenario, [Destination(p.wire_protocol, p.model.name, p.limit) for p in preparation.parts]
        )
        self._mix = Mix(scenario)
        self._parts = [
            [PartCalls(workload, index, part, preparation.run_id) for index, part in enumerate(parts)]
            for workload, parts in zip(expand(scenario).workloads, preparation.workloads, strict=True)
        ]
        # The first call builds the stock of text and any tensors, which is too slow to leave to a stage.
        for part in chain(*self._parts):
            part.call(RequestPosition(0, 0))

    def call(self, stage: StagePlan, number: int) -> Call:
        return self._parts[stage.workload][self._mix.part_of(number)].call(RequestPosition(stage.index, number))

    def schedule(self, stage: StagePlan, worker: int = 0, workers: int = 1) -> Iterator[tuple[float, Call]]:
        """This worker's share of an open loop or a trace, with seconds from the start of the stage."""
        source = self._scenario.stages[stage.source]
        if source.trace is None:
            offsets = enumerate(arrival_offsets(stage, self._scenario.seed))
            for number, offset_s in islice(offsets, worker, None, workers):
                yield offset_s, self.call(stage, number)
            return
        for number, (offset_s, part, entry) in islice(enumerate(self._replay.rows(source)), worker, None, workers):
            yield (
                offset_s,
                self._parts[stage.workload][part].replayed(RequestPosition(stage.index, number), entry, source.trace),
            )
