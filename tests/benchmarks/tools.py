"""How to ask each tool for the same closed loop, and how to read what it reports."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.bench import OUTPUT_TOKENS, PROMPT_TOKENS, Timing

WORKLOAD = {"prompt_tokens": PROMPT_TOKENS, "output_tokens": OUTPUT_TOKENS}
_LOGNORMAL = {"distribution": "lognormal", "mean": 100, "stddev": 65, "min": 2}
"""As the metronome's with a median of 82."""
HIDDEN_CASE_REQUESTS = 32
INFERCHECK = Path(sys.executable).with_name("infercheck")


def read_json(folder, name):
    if not (folder / name).exists():
        raise SystemExit(f"No {name} was written. The output ends:\n{(folder / 'output.txt').read_text()[-2000:]}")
    return json.loads((folder / name).read_text())


class Load(NamedTuple):
    """A closed loop that every tool is asked for."""

    url: str
    streams: int
    requests: int
    max_tokens: int = OUTPUT_TOKENS
    """Above OUTPUT_TOKENS it is only a limit, and the server chooses each length."""
    ca_file: Path | None = None


class Infercheck:
    is_slow, trusts_local_ca = False, True

    def __init__(self, name="infercheck", draws_lengths=False, **scenario):
        self.name, self.draws_lengths, self._scenario = name, draws_lengths, scenario

    def command(self, load, folder):
        target = {"url": load.url, "ca_bundle": load.ca_file and str(load.ca_file)}
        scenario = {"target": target, "stages": {"users": load.streams, "requests": load.requests}}
        if self.draws_lengths:
            scenario["workload"] = WORKLOAD | {"output_tokens": _LOGNORMAL | {"max": load.max_tokens}}
        elif load.max_tokens != OUTPUT_TOKENS:
            scenario["workload"] = WORKLOAD | {"output_tokens": load.max_tokens, "force_length": False}
        return self.command_for(folder, **scenario)

    def command_for(self, folder, **scenario):
        scenario = {"workload": WORKLOAD} | self._scenario | scenario
        (folder / "scenario.yaml").write_text(json.dumps(scenario))
        return [INFERCHECK, "load", "scenario.yaml", "--out", "."]

    def timing(self, folder, part=None):
        stage = read_json(folder, "result.json")["stages"][0]
        figures = stage if part is None else stage["parts"][part]
        ttft, tpot, itl = (figures[key] for key in ("ttft_ms", "tpot_ms", "itl_ms"))
        return Timing(ttft["p50"], ttft["p99"], tpot["p50"], figures["output_tokens_per_s"], itl["p50"], itl["p99"])

    def failures(self, folder):
        return sum(read_json(folder, "result.json")["stages"][0]["requests"]["failed"].values())


@dataclass
class _Peer:
    program: Path
    tokenizer: Path
    trusts_local_ca, draws_lengths = True, False


class VllmRust(_Peer):
    name, is_slow = "vLLM, Rust client", False

    def command(self, load, folder):
        flags = f"""bench serve --backend openai-chat --endpoint /v1/chat/completions --base-url {load.url}
            --model metronome --dataset-name random --random-input-len {PROMPT_TOKENS}
            --random-output-len {load.max_tokens} --ignore-eos
            --num-prompts {load.requests} --max-concurrency {load.streams} --ready-check-timeout-sec 0
            --save-result --result-filename result.json"""
        return [self.program, *flags.split(), "--tokenizer", self.tokenizer]

    def timing(self, folder):
        result = read_json(folder, "result.json")
        keys = "median_ttft_ms", "p99_ttft_ms", "median_tpot_ms", "output_throughput", "median_itl_ms", "p99_itl_ms"
        return Timing(*(result[key] for key in keys))

    def failures(self, folder):
        return read_json(folder, "result.json")["failed"]


class SglangRust(VllmRust):
    """The client is a Python extension module, so `program` is the interpreter of an environment that has SGLang."""

    name = "SGLang, Rust client"
    trusts_local_ca = False

    def command(self, load, folder):
        (extension,) = self.program.parents[1].glob("lib/python*/site-packages/sglang/srt/rust_extensions")
        script = f"import sys; sys.path.insert(0, {str(extension)!r}); import _bench; _bench.run_argv(sys.argv)"
        flags = f"""--backend sglang-oai-chat --base-url {load.url} --model metronome --dataset-name random-ids
            --random-input-len {PROMPT_TOKENS} --random-output-len {load.max_tokens} --random-range-ratio 1
            --num-prompts {load.requests} --max-concurrency {load.streams} --warmup-requests 0 --disable-tqdm
            --disable-retokenize --output-file result.json"""
        return [self.program, "-S", "-c", script, *flags.split(), "--tokenizer", self.tokenizer]

    def failures(self, folder):
        return HIDDEN_CASE_REQUESTS - read_json(folder, "result.json")["completed"]


class Aiperf(_Peer):
    name, is_slow = "AIPerf", True

    def command(self, load, folder):
        flags = f"""profile --model metronome --url {load.url} --endpoint-type chat --streaming --isl {PROMPT_TOKENS}
            --osl {load.max_tokens} --concurrency {load.streams} --request-count {load.requests}
            --ui-type none --artifact-dir out
            --no-gpu-telemetry --no-server-metrics --use-server-token-count"""
        return [self.program, *flags.split(), "--tokenizer", self.tokenizer]

    def timing(self, folder):
        result = read_json(folder, "out/profile_export_aiperf.json")
        ttft, tpot = result["time_to_first_token"], result["inter_token_latency"]
        return Timing(ttft["p50"], ttft["p99"], tpot["p50"], result["output_token_throughput"]["avg"])

    def failures(self, folder):
        return int(read_json(folder, "out/profile_export_aiperf.json").get("error_request_count", {}).get("avg", 0))


class Guidellm(_Peer):
    name, is_slow = "GuideLLM", True

    def command(self, load, folder):
        flags = f"""run --backend kind=openai_http,target={load.url},model=metronome
            --profile kind=concurrent,streams={load.streams} --constraint kind=max_requests,count={load.requests}
            --data kind=synthetic_text,prompt_tokens={PROMPT_TOKENS},output_tokens={load.max_tokens}"""
        return [self.program, *flags.split(), "--tokenizer", f"kind=hf_auto,model={self.tokenizer}"]

    def timing(self, folder):
        metrics = self._metrics(folder)
        ttft, tpot, tokens = (
            metrics[key]["successful"]
            for key in ("time_to_first_token_ms", "inter_token_latency_ms", "output_tokens_per_second")
        )
        return Timing(ttft["median"], ttft["percentiles"]["p99"], tpot["median"], tokens["mean"])

    def failures(self, folder):
        return self._metrics(folder)["request_totals"]["errored"]

    def _metrics(self, folder):
        return read_json(folder, "benchmarks.json")["benchmarks"][0]["metrics"]


PEERS = {"vllm-rs": VllmRust, "sglang-python": SglangRust, "aiperf": Aiperf, "guidellm": Guidellm}
