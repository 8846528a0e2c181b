"""Decides when one model's next canary is due, in one worker's share of one stage."""

from itertools import cycle

from infercheck.load.content.canary import Canary
from infercheck.load.records.format import CanaryMark
from infercheck.load.stats.content import WINDOW, CanaryEvidence

# A server's cost lies between these two measures, since prompt tokens take compute and output tokens take time.
_SHARE_OF_TIME = 0.006
_SHARE_OF_TOKENS = 0.008
_OPEN_LOOP_FACTOR = 0.5
"""In an open loop a canary is extra load, whose effect on latency a queue magnifies."""
_PATH_FACTOR = 0.25
"""Canaries along the workload's path get this share of the allowance, besides that of the plain ones."""
_REPLIES_BEFORE_FIRST_ON_PATH = 32
"""One costs as much as an ordinary prompt, which would show in the figures of a shorter stage."""


class CanaryPacer:
    """Ordinary replies earn an allowance of time and tokens, and canaries spend it.

    A wrong answer is followed at once by further canaries, until it is clear whether it was chance.
    """

    def __init__(self, canaries: list[Canary], open_loop: bool, first: int = 0) -> None:
        first %= len(canaries)
        self._rotation = cycle(canaries[first:] + canaries[:first])
        self._along_path = canaries[0].padding_words is not None
        self._factor = (_OPEN_LOOP_FACTOR if open_loop else 1.0) * (_PATH_FACTOR if self._along_path else 1.0)
        self._replies = 0
        self._seconds = self._tokens = 0.0
        self._evidence = CanaryEvidence()
        self._missed: set[int] = set()
        self._to_confirm = 0
        self._latest_s = 0.0
        self.next = next(self._rotation)
        self.sent = self.answered = 0

    @property
    def is_confirming(self) -> bool:
        return self._to_confirm > 0 and not self._evidence.broken

    @property
    def is_due(self) -> bool:
        if self._along_path and not self.sent and self._replies >= _REPLIES_BEFORE_FIRST_ON_PATH:
            return True
        return self._seconds >= max(self._latest_s, self.next.alone_s) and self._tokens >= self.next.tokens

    def earn(self, seconds: float, tokens: int) -> None:
        self._replies += 1
        self._seconds += seconds * _SHARE_OF_TIME * self._factor
        self._tokens += tokens * _SHARE_OF_TOKENS * self._factor

    def spend(self, mark: CanaryMark, tokens: int) -> None:
        if self.is_confirming:
            self._to_confirm = self._to_confirm - 1 if mark.answered else 0
        else:
            self._latest_s = mark.e2e_ms / 1000
            self._seconds -= self._latest_s
            self._tokens -= tokens
        if self._along_path:
            # These are costly, and sampling makes them miss, so the first right answer ends the matter.
            self._to_confirm = int(mark.defect is not None)
        # Only a question's first miss is followed up, or one that a healthy model often misses would flood the stage.
        elif mark.defect and mark.question not in self._missed:
            self._missed.add(mark.question)
            self._to_confirm = WINDOW - 1
        self._evidence.add(mark)
        self.sent += 1
        self.answered += mark.answered
        self.next = next(self._rotation)
