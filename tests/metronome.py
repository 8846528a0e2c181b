"""Builds and runs benchmarks/metronome.c, whose header lists the options and the log's columns."""

import csv
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from bisect import bisect_left
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

SOURCE = Path(__file__).parent / "benchmarks" / "metronome.c"


@dataclass
class Metronome:
    url: str
    process: subprocess.Popen
    log: Path

    def stop(self):
        """Ends the server and returns its log: a dict for each request, all integers but `outcome`."""
        self.process.terminate()
        self.process.wait(timeout=30)
        with self.log.open(newline="") as rows:
            return [
                {column: value if column == "outcome" else int(value) for column, value in row.items()}
                for row in csv.DictReader(rows)
            ]

    def itl_ms(self, percent):
        """A percentile of the gaps between the chunks of all streams. Call `stop` first."""
        with self.log.with_suffix(".gaps").open(newline="") as rows:
            gaps_us, counts = zip(
                *((int(row["gap_us"]), int(row["count"])) for row in csv.DictReader(rows)), strict=True
            )
        ranks = list(accumulate(counts))
        return gaps_us[bisect_left(ranks, ranks[-1] * percent / 100)] / 1000


def available():
    return sys.platform == "linux" and shutil.which("cc") is not None


@contextmanager
def metronome(tmp_dir, cpu=None, **options):
    """Serves on a free port, pinned to core `cpu` if given. `ttft_ms=50` stands for `--ttft-ms 50`."""
    log = Path(tmp_dir) / f"metronome-{uuid.uuid4().hex[:8]}.csv"
    command = [_binary(), "--log", log, "--gap-log", log.with_suffix(".gaps")]
    for name, value in {"port": 0, **options}.items():
        command += [f"--{name.replace('_', '-')}", str(int(value))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            first_line = process.stdout.readline().strip()
            if not first_line.startswith("http://"):
                raise RuntimeError(f"The metronome did not start: {first_line}")
            if cpu is not None:
                os.sched_setaffinity(process.pid, {cpu})
            yield Metronome(first_line, process, log)
        finally:
            process.terminate()


def _binary():
    digest = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:16]
    binary = Path(tempfile.gettempdir()) / f"infercheck-metronome-{os.getuid()}-{digest}"
    if not binary.exists():
        # Parallel test processes may all be building: each renames a whole file into place.
        partial = binary.with_suffix(f".{uuid.uuid4().hex}")
        subprocess.run(["cc", "-O2", "-o", partial, SOURCE, "-lm"], check=True)
        partial.replace(binary)
    return binary
