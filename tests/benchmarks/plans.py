"""Holds `infercheck plan` against long runs on Dynamo's mocker, and prints the table of docs/measurements.md.

python -m tests.benchmarks.plans [--search] [--at-once 3] [WORKLOAD ...]
"""

import argparse
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.real.dynamo import URL, dynamo
from tests.real.process import scratch_folder

LONG_RUN = "120s"
SEARCH = {"search": "rate", "start": 2, "max": 200, "duration": "1m"}
"""As in the guide."""
STEP = 1.06
MOST_LONG_RUNS = 8


class Workload(NamedTuple):
    prompt_tokens: int | dict
    output_tokens: int | dict
    gate: str
    flags: str = ""
    """The mocker's."""


def _lognormal(mean):
    return {"distribution": "lognormal", "mean": mean, "stddev": mean / 2}


WORKLOADS = {
    "slots": Workload(512, 128, "ttft.p95 < 800ms", "--max-num-seqs 8"),
    "kv-cache": Workload(1000, 200, "ttft.p95 < 1s", "--num-gpu-blocks-override 750"),
    "prefill": Workload(4000, 32, "ttft.p95 < 800ms"),
    "decode": Workload(1024, 128, "tpot.p95 < 30ms", "--speedup-ratio 0.5"),
    "varied": Workload(_lognormal(800), _lognormal(150), "e2e.p95 < 6s", "--max-num-seqs 16 --speedup-ratio 0.5"),
    "short": Workload(64, 128, "tpot.p95 < 42ms", "--speedup-ratio 0.2"),
}


def _timed(server, *words):
    with scratch_folder() as out:
        started = time.monotonic()
        _, result = server.infercheck(*words, "--out", out)
        return result, time.monotonic() - started


def _load(server, workload, stage):
    lengths = {"prompt_tokens": workload.prompt_tokens, "output_tokens": workload.output_tokens}
    scenario = {"target": URL, "workload": lengths, "stages": [stage], "gates": [workload.gate], "canaries": False}
    with scratch_folder() as folder:
        (folder / "scenario.yaml").write_text(json.dumps(scenario))
        return _timed(server, "load", folder / "scenario.yaml")


def _true_capacity(server, workload, rate):
    """Interpolates between the long runs on either side of the gate. NaN if they do not reach it."""
    before = None
    for _ in range(MOST_LONG_RUNS):
        result, _ = _load(server, workload, {"rate": rate, "duration": LONG_RUN})
        gate = next(each for each in result["gates"] if not each["rule"].startswith("error_rate"))
        excess = math.log(gate["observed"] / gate["threshold"])
        print(f"  {workload.gate} at {rate:.3g} a second: {gate['observed']:,.1f} ms, {result['verdict']}", flush=True)
        if before and (excess > 0) != (before[1] > 0):
            return rate * (before[0] / rate) ** (excess / (excess - before[1]))
        before, rate = (rate, excess), rate / STEP if excess > 0 else rate * STEP
    return math.nan


def measure(name, with_search):
    workload = WORKLOADS[name]
    lengths = ("--prompt-tokens", json.dumps(workload.prompt_tokens))
    lengths += ("--output-tokens", json.dumps(workload.output_tokens))
    with dynamo(*workload.flags.split()) as server:
        plan, plan_s = _timed(server, "plan", URL, *lengths, "--gate", workload.gate)
        if not (rates := plan["rate_per_replica"]):
            return f"| {name} | {plan['problems']} |"
        cells = [name, f"`{workload.gate}`", "{estimate} ({low} to {high})".format(**rates)]
        print(f"  {name}: planned {cells[-1]} in {plan_s:.0f} s", flush=True)
        true = _true_capacity(server, workload, rates["estimate"])
        cells += [f"{true:.2f}", f"{rates['estimate'] / true - 1:+.0%}", plan["bottleneck"]["kind"], plan["confirmed"]]
        cells += [f"{plan_s:.0f} s"]
        if with_search:
            _, search_s = _load(server, workload, SEARCH)
            cells += [f"{search_s:.0f} s"]
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.plans", description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--search", action="store_true", help="also time a search for the same capacity")
    parser.add_argument("--at-once", type=int, default=3, help="how many mockers run side by side (default: 3)")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    with ThreadPoolExecutor(arguments.at_once) as pool:
        rows = list(pool.map(lambda name: measure(name, arguments.search), arguments.names or WORKLOADS))
    print("| Workload | Gate | Planned (interval) | True | Error | Bottleneck | Confirmed | Plan | Search |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
