"""Probes the targets of a run: one after another, or a few servers at a time."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from infercheck.discovery.roots import possible_roots
from infercheck.probe.settings import ProbeTarget
from infercheck.probe.target_probe import TargetProbe
from infercheck.results.probe import TargetResult
from infercheck.threads import Background

LISTED_AT_ONCE = 4
"""How many servers of a --targets list are probed at a time."""


class Fleet:
    """`new_probe` is given a target and its share of `budget_s`."""

    def __init__(
        self,
        targets: Sequence[ProbeTarget],
        new_probe: Callable[[ProbeTarget, float | None], TargetProbe],
        at_once: int,
        budget_s: float | None,
    ) -> None:
        self._at_once, self._budget_s, self._started = at_once, budget_s, time.monotonic()
        self.interrupted = self._is_stopped = False
        self._targets, self._new_probe = targets, new_probe
        self._begun: dict[int, TargetProbe] = {}
        self._finished: dict[int, TargetResult] = {}

    def run(self) -> None:
        try:
            if self._at_once == 1:
                self._probe_in_turn(range(len(self._targets)))
            else:
                self._probe_servers()
        except KeyboardInterrupt:
            self.interrupted = True
        finally:
            unfinished = self._stop()
        for each in unfinished:
            each.review()

    def so_far(self) -> list[tuple[TargetProbe, TargetResult]]:
        """The targets that have been begun, in the order given. Any thread may call it."""
        found = []
        for position, probe in sorted(dict(self._begun).items()):
            result = self._finished.get(position) or probe.result().model_copy(update={"verdict": "invalid"})
            found.append((probe, result.model_copy(update={"name": probe.target.name}, deep=True)))
        return found

    def _probe_servers(self) -> None:
        # Two probes of one server would be blamed for each other's traffic, so they take turns.
        by_server = defaultdict(list)
        for position, target in enumerate(self._targets):
            by_server[target.endpoint.url and possible_roots(target.endpoint)[0].endpoint.url].append(position)
        waiting = deque(by_server.values())

        def work() -> None:
            while True:
                try:
                    positions = waiting.popleft()
                except IndexError:
                    return
                self._probe_in_turn(positions)

        for thread in [Background(work) for _ in range(min(self._at_once, len(waiting)))]:
            thread.result()

    def _probe_in_turn(self, positions: Sequence[int]) -> None:
        for done, position in enumerate(positions):
            if self._is_stopped:
                return
            share_s = self._share_of_budget(len(positions) - done)
            probe = self._begun[position] = self._new_probe(self._targets[position], share_s)
            probe.error = probe.target.obstacle
            if probe.error is None:
                probe.run()
            if not self._is_stopped:
                self._finished[position] = probe.result()

    def _share_of_budget(self, left_on_this_server: int) -> float | None:
        """An equal share of the time that is left. Waiting for a model to become ready does not count."""
        if self._budget_s is None:
            return None
        waited_s = sum(each.waited_s or 0 for each in list(self._finished.values())) / self._at_once
        left_s = self._budget_s - (time.monotonic() - self._started - waited_s)
        rounds = math.ceil((len(self._targets) - len(self._begun)) / self._at_once)
        return max(left_s, 0) / max(rounds, left_on_this_server)

    def _stop(self) -> list[TargetProbe]:
        self._is_stopped = True
        unfinished = [probe for position, probe in dict(self._begun).items() if position not in self._finished]
        for probe in unfinished:
            probe.stop()
        return unfinished
