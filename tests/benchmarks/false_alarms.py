"""How often chance alone earns a warning, an outage or a regression.

`python -m tests.benchmarks.false_alarms [RUNS]`
"""

import random
import sys
from collections import Counter

from infercheck.results.compare import against_baseline
from tests.load.figures.fleet import STEADY, fleet
from tests.load.figures.runs import failure, run, stream
from tests.results.test_compare_load import simulated


def main(runs):
    for name, settings in STEADY.items():
        found = Counter(
            code for seed in range(runs) for code, on in fleet(seed, **settings).stages[0].warned.items() if on
        )
        print(f"{name}: {dict(found) or 'no warning'} in {runs} runs", flush=True)
    for share in (0.01, 0.1, 0.5):
        outages = sum(bool(scattered(seed, share).stages[0].outages) for seed in range(runs))
        print(f"{share:.0%} of 200 requests fail at random: an outage in {outages} of {runs} runs", flush=True)
    for rate in (8, 13):
        results = [simulated(seed, rate, jitter=0.3) for seed in range(runs + 1)]
        verdicts = Counter(against_baseline(*results[seed : seed + 2]).verdict for seed in range(runs))
        print(f"identical runs at {rate / 16:.0%} of capacity: {dict(verdicts)}", flush=True)


def scattered(seed, share):
    rng = random.Random(seed)
    return run([failure(at=n / 2, status=503) if rng.random() < share else stream(n / 2) for n in range(200)])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
