"""A continuous-batching engine that takes one step at a time. It shares no code and no formula with the planner."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field


def dense(running, held, read):
    """Milliseconds: the weights and the cache are read from memory, unless the arithmetic takes longer."""
    return max(7 + held * 4e-5, (running + read) * 0.035) + 0.02 * running


def experts(running, held, read):
    """Each further request wakes fewer new experts."""
    return 8 + 30 * (1 - math.exp(-running / 24)) + held * 1e-5 + 0.05 * read


def padded(running, held, read):
    """Batches are padded to the next power of two."""
    return 12 + 0.25 * 2 ** math.ceil(math.log2(max(running, 1))) + 0.08 * read + 5 * bool(read)


def cpu(running, held, read):
    return 40 + 14 * running + 4 * read


@dataclass(frozen=True)
class Settings:
    step_ms: Callable = dense
    slots: int = 256
    kv_tokens: int = 10**9
    reserves: bool = False
    """Otherwise the cache is taken as the answers grow, and the newest request is preempted when it runs out."""
    chunk: int = 2048
    prefill_first: bool = False
    refuses_over_rate: float | None = None
    """A bucket that holds one second of requests."""
    refuses_over_in_flight: int | None = None


@dataclass(eq=False)
class Job:
    sent: float
    prompt: int
    output: int
    times: list[float] = field(default_factory=list)
    unread: int = 0

    @property
    def size(self):
        return self.prompt + len(self.times)


class Batcher:
    def __init__(self, settings):
        self.settings, self.waiting, self.running, self.preemptions = settings, deque(), [], 0
        self._bucket, self._bucket_at = settings.refuses_over_rate, 0

    @property
    def is_idle(self):
        return not (self.waiting or self.running)

    @property
    def used(self):
        return sum(map(self._room, self.running))

    def _room(self, job):
        return job.prompt + job.output if self.settings.reserves else job.size + 1

    def offer(self, job):
        """Returns whether it was taken."""
        if len(self.waiting) + len(self.running) >= (self.settings.refuses_over_in_flight or math.inf):
            return False
        if rate := self.settings.refuses_over_rate:
            self._bucket, self._bucket_at = min(rate, self._bucket + (job.sent - self._bucket_at) * rate), job.sent
            if self._bucket < 1:
                return False
            self._bucket -= 1
        self.waiting.append(job)
        return True

    def begin_step(self):
        """Returns the step's seconds, and the jobs that get a token from it."""
        settings, used = self.settings, self.used
        while used > settings.kv_tokens and len(self.running) > 1:
            self.waiting.appendleft(job := self.running.pop())
            used, self.preemptions = used - self._room(job), self.preemptions + 1
        decoding, budget = [job for job in self.running if not job.unread], settings.chunk
        unread = sum(job.unread for job in self.running)
        while self.waiting and unread < budget and len(self.running) < settings.slots:
            if self.running and used + self._room(self.waiting[0]) > settings.kv_tokens:
                break
            self.running.append(job := self.waiting.popleft())
            job.unread = job.size
            used, unread = used + self._room(job), unread + job.unread
        starting = []
        for job in self.running if unread else ():
            if taken := min(job.unread, budget):
                job.unread, budget = job.unread - taken, budget - taken
                starting += [job] * (not job.unread)
        if unread and settings.prefill_first:
            decoding = []
        ms = settings.step_ms(len(decoding), sum(job.size for job in decoding), settings.chunk - budget)
        return ms / 1000, decoding + starting

    def end_step(self, jobs, now):
        """Returns those that have ended."""
        for job in jobs:
            job.times.append(now)
        ended = [job for job in jobs if len(job.times) == job.output]
        for job in ended:
            self.running.remove(job)
        return ended
