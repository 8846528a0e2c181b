"""How to ask each tool for the same closed loop, and how to read what it reports."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks.bench import OUTPUT_TOKENS, PROMPT_TOKENS, Timing

WORKLOAD = {"prompt_tokens": PROMPT_TOKENS, "output_tokens": OUTPUT_TOKENS}
INFERCHECK = Path(sys.executable).with_name("infercheck")


def read_json(folder, name):
    if not (folder / name).exists():
        raise SystemExit(f"No {name} was written. The output ends:\n{(folder / 'output.txt').read_text()[-2000:]}")
    return json.loads((folder / name).read_text())


class Infercheck:
    is_slow = False

    def __init__(self, name="infercheck", **scenario):
        self.name, self._scenario = name, scenario

    def command(self, url, streams, requests, folder):
        return self.command_for(folder, target=url, stages={"users": streams, "requests": requests})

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


class VllmRust(_Peer):
    name, is_slow = "vLLM, Rust client", False

    def command(self, url, streams, requests, folder):
        flags = f"""bench serve --backend openai-chat --endpoint /v1/chat/completions --base-url {url} --model metronome
            --dataset-name random --random-input-len {PROMPT_TOKENS} --random-output-len {OUTPUT_TOKENS} --ignore-eos
            --num-prompts {requests} --max-concurrency {streams} --ready-check-timeout-sec 0
            --save-result --result-filename result.json"""
        return [self.program, *flags.split(), "--tokenizer", self.tokenizer]

    def timing(self, folder):
        result = read_json(folder, "result.json")
        keys = "median_ttft_ms", "p99_ttft_ms", "median_tpot_ms", "output_throughput", "median_itl_ms", "p99_itl_ms"
        return Timing(*(result[key] for key in keys))

    def failures(self, folder):
        return read_json(folder, "result.json")["failed"]


class Aiperf(_Peer):
    name, is_slow = "AIPerf", True

    def command(self, url, streams, requests, folder):
        flags = f"""profile --model metronome --url {url} --endpoint-type chat --streaming --isl {PROMPT_TOKENS}
            --osl {OUTPUT_TOKENS} --concurrency {streams} --request-count {requests} --ui-type none --artifact-dir out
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

    def command(self, url, streams, requests, folder):
        flags = f"""run --backend kind=openai_http,target={url},model=metronome
            --profile kind=concurrent,streams={streams} --constraint kind=max_requests,count={requests}
            --data kind=synthetic_text,prompt_tokens={PROMPT_TOKENS},output_tokens={OUTPUT_TOKENS}"""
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


PEERS = {"vllm-rs": VllmRust, "aiperf": Aiperf, "guidellm": Guidellm}
