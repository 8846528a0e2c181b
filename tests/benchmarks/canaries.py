"""What canaries cost: `python -m tests.benchmarks.canaries`.

The metronome cannot answer them, so this uses the mock, which sleeps to a fixed schedule and has slots.
"""

from infercheck.api import load
from tests.mock import MockServer, on

WORKLOAD = {"prompt_tokens": 128, "output_tokens": 100}
CASES = [
    ("16 users, 16 slots, 40 s", 16, {"users": 16, "duration": "40s"}),
    ("16 users, 16 slots, 64 requests", 16, {"users": 16, "requests": 64}),
    ("32 users, 16 slots, 320 requests", 16, {"users": 32, "requests": 320}),
    ("6 requests/s, 16 slots, 40 s", 16, {"rate": 6, "duration": "40s"}),
]


@on("/chat/completions")
def answers_in_a_sentence(request, answer):
    """The mock answers a canary in one token, and SmolLM2 in nine."""
    if not request.json.get("ignore_eos") and request.json.get("max_tokens", 0) > 9:
        request.json["min_tokens"] = 9
    return answer(request)


def measure(slots, stage, canaries):
    with MockServer("vllm", context=1024, ttft=0.05, itl=0.02, slots=slots, faults=[answers_in_a_sentence]) as server:
        scenario = {"target": server.url, "workload": WORKLOAD, "stages": [stage], "canaries": canaries}
        return load(scenario | {"metrics": False}).stages[0]


def figures(stage):
    latencies = {f"{name} p50": getattr(stage, f"{name}_ms").p50 for name in ("ttft", "tpot", "e2e")}
    return {"tokens/s": stage.output_tokens_per_s, "requests/s": stage.requests_per_s} | latencies


if __name__ == "__main__":
    for name, slots, stage in CASES:
        without, with_them = (measure(slots, stage, canaries) for canaries in (False, True))
        changes = [f"{key} {value / figures(without)[key] - 1:+.2%}" for key, value in figures(with_them).items()]
        print(
            f"{name}: {with_them.canaries.sent} canaries among {with_them.requests.total}; {', '.join(changes)}",
            flush=True,
        )
