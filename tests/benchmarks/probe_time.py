"""How long a probe of a model that reasons takes: `python -m tests.benchmarks.probe_time [--program FILE] [FLAG ...]`.

The mock batches, and sleeps to a fixed schedule, so the time hardly depends on the machine.
Give another release's command as --program to compare. Other flags, such as --client, go to the probe.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.mock import MockServer

TOKENS_PER_S = 50
REASONING_TOKENS = 300


def measure(program, flags, slots):
    pace = {"ttft": 0.05, "itl": 1 / TOKENS_PER_S, "reasoning": True, "reasoning_tokens": REASONING_TOKENS}
    with MockServer("vllm", context=32768, slots=slots, **pace) as server, tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        done = subprocess.run([program, "probe", server.url, "--json", "--out", out, *flags], capture_output=True)
        seconds = time.monotonic() - started
    (target,) = json.loads(done.stdout)["targets"]
    runs = [run for route in target["surfaces"] for run in route["checks"]]
    undecided = sum(run["status"] == "inconclusive" for run in runs)
    return (
        f"{seconds:.0f} s, {target['spent']['requests']} requests, {server.engine.output_tokens:,} tokens, "
        f"at most {server.engine.peak_running} at once; {len(runs)} checks, {undecided} inconclusive; "
        f"findings: {sorted(finding['check'] for finding in target['findings'])}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.probe_time", description=__doc__.splitlines()[0])
    parser.add_argument("--program", default=Path(sys.executable).with_name("infercheck"), metavar="FILE")
    parser.add_argument("--slots", type=int, default=64, help="the requests that the server runs at once")
    arguments, flags = parser.parse_known_args()
    print(measure(arguments.program, flags, arguments.slots))
