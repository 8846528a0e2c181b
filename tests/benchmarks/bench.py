"""Runs a command on one core beside the metronome on another, and says what it cost and what really happened."""

import math
import os
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.metronome import metronome

PROMPT_TOKENS, OUTPUT_TOKENS = 128, 100

_SAMPLE_INTERVAL_S = 0.5
_LONGEST_RUN_S = 900


@dataclass
class Cost:
    """Of a command and all its descendants. Times are on the monotonic clock, as in the metronome's log."""

    launched: float
    cpu_s: float = 0.0
    memory_mb: float = 0.0
    cpu_by_time: list = field(default_factory=list)

    def cpu_at(self, moment):
        before = (self.launched, 0.0)
        for after in self.cpu_by_time:
            if after[0] >= moment:
                return before[1] + (after[1] - before[1]) * (moment - before[0]) / (after[0] - before[0])
            before = after
        return self.cpu_s


@dataclass
class Timing:
    ttft_p50_ms: float
    ttft_p99_ms: float
    tpot_ms: float
    tokens_per_s: float
    itl_p50_ms: float = math.nan
    itl_p99_ms: float = math.nan

    @classmethod
    def of_server(cls, server, output_tokens=OUTPUT_TOKENS):
        """Stops the metronome, and reads its logs."""
        rows = measured_rows(server.stop(), output_tokens)
        ttfts = [(row["first_token_ns"] - row["arrived_ns"]) / 1e6 for row in rows]
        tpots = [(row["last_token_ns"] - row["first_token_ns"]) / 1e6 / (row["output_tokens"] - 1) for row in rows]
        span_s = (max(row["last_token_ns"] for row in rows) - min(row["arrived_ns"] for row in rows)) / 1e9
        tokens = sum(row["output_tokens"] for row in rows)
        itls = server.itl_ms(50), server.itl_ms(99)
        return cls(percentile(ttfts, 50), percentile(ttfts, 99), percentile(tpots, 50), tokens / span_s, *itls)


def percentile(values, rank):
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]


def measured_rows(log, output_tokens=OUTPUT_TOKENS):
    """Without the requests that come before and after a stage. With no one length, its prompts tell them apart."""
    if output_tokens is None:
        answered = (row for row in log if row["outcome"] == "ok" and row["max_tokens"] > 1)
        return [row for row in answered if abs(row["prompt_tokens"] - PROMPT_TOKENS) < 4]
    return [row for row in log if row["max_tokens"] == output_tokens and row["outcome"] == "ok"]


@dataclass
class Bench:
    folder: Path
    client_core: int
    server_core: int
    runs: int
    peers: list

    def __post_init__(self):
        # Whatever is started from here on, nginx included, stays off the client's core.
        os.sched_setaffinity(0, {self.server_core})

    def server(self, **options):
        return metronome(self.folder, cpu=self.server_core, seconds=_LONGEST_RUN_S, **options)

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def run(self, command, folder, **variables):
        cost, ended = Cost(time.monotonic()), threading.Event()
        with (folder / "output.txt").open("w") as output:
            process = subprocess.Popen(
                ["timeout", str(_LONGEST_RUN_S), "taskset", "-c", str(self.client_core), *map(str, command)],
                cwd=folder,
                stdout=output,
                stderr=output,
                env=os.environ
                | {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": ""}
                | variables,
            )
        sampler = threading.Thread(target=_sample, args=(psutil.Process(process.pid), cost, ended))
        sampler.start()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        ended.set()
        sampler.join()
        # The kernel's sum leaves out descendants that nobody waited for.
        cost.cpu_s = max(cost.cpu_s, usage.ru_utime + usage.ru_stime)
        return cost


def _sample(root, cost, ended):
    cpu_by_process = {}
    while not ended.wait(_SAMPLE_INTERVAL_S):
        resident = 0
        with suppress(psutil.NoSuchProcess):
            for process in root.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    cpu_by_process[process.pid] = sum(process.cpu_times()[:2])
                    resident += process.memory_info().rss
        cost.cpu_s, cost.memory_mb = sum(cpu_by_process.values()), max(cost.memory_mb, resident / 1e6)
        cost.cpu_by_time.append((time.monotonic(), cost.cpu_s))
