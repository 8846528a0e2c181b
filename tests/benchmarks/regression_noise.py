"""Counts false alarms and missed slowdowns of `infercheck compare` on the metronome.

python -m tests.benchmarks.regression_noise [ROUNDS]

A round is three short runs: a baseline, its twin, and one against a server that is 20% slower.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from infercheck.results.compare import against_baseline
from infercheck.results.load import LoadResult
from tests.metronome import metronome

SCENARIO = """
target: {url: "localhost:8000", protocol: openai-chat, model: metronome}
workload: {prompt_tokens: 32, output_tokens: 10}
stages: [{users: 16, requests: 128}]
"""
INFERCHECK = Path(sys.executable).with_name("infercheck")


def measure(scenario, ttft_ms, itl_ms):
    with tempfile.TemporaryDirectory() as out, metronome(out, ttft_ms=ttft_ms, itl_ms=itl_ms) as server:
        command = [INFERCHECK, "load", scenario, "--url", server.url, "--json", "--out", out]
        return LoadResult.model_validate_json(subprocess.run(command, stdout=subprocess.PIPE, timeout=120).stdout)


def main(rounds):
    alarms = caught = 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(3) as pool:
        scenario = Path(folder) / "scenario.yaml"
        scenario.write_text(SCENARIO)
        for number in range(1, rounds + 1):
            baseline, *others = pool.map(measure, [scenario] * 3, (50, 50, 60), (5, 5, 6))
            twin, slower = (against_baseline(baseline, result).verdict for result in others)
            alarms += twin == "fail"
            caught += slower == "fail"
            print(f"round {number}: identical {twin}, slower {slower}", flush=True)
    print(f"{alarms} of {rounds} identical pairs raised an alarm; {caught} of {rounds} slowdowns were caught")
    return 0 if alarms <= rounds // 20 and caught == rounds else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 20))
