"""A real gateway's log is replayed against llama.cpp, and real drift is found on a file of prompts."""

import json
import queue
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from infercheck import api
from tests.inputs.made_up_logs import FERRY, lines, says
from tests.real import servers
from tests.real.install import gguf, installed

ASKED = [
    {"messages": [says("system", "You sell ferry tickets."), says("user", "One to Skerry.")], "temperature": 0.25},
    {
        "messages": [says("user", "Is it windy?"), says("assistant", "A little."), says("user", "Will it sail?")],
        "stream": True,
    },
    {"messages": [says("user", "When is the last boat?")], "tools": [FERRY], "temperature": 0},
    {"messages": [says("user", "Name a fish, in JSON.")], "response_format": {"type": "json_object"}, "temperature": 0},
]
PROMPTS = [
    *(f"Write one line of an advert for {thing}." for thing in ("a bakery", "rain boots", "a night train")),
    *(f"A customer asks: {text} Reply kindly." for text in ("where is my parcel?", "can I pay later?", "is it vegan?")),
    *(f"Suggest a name for {thing}." for thing in ("a grey cat", "a fishing boat")),
]


@pytest.fixture
def collector():
    """Takes what LiteLLM's generic logger posts."""
    batches = queue.Queue()

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            batches.put(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", batches
        server.shutdown()


def test_what_litellm_logged_is_replayed_with_the_same_token_counts(collector, tmp_path):
    url, batches = collector
    config = {
        "litellm_settings": {"callbacks": ["generic_api"]},
        "environment_variables": {"GENERIC_LOGGER_ENDPOINT": url},
    }
    with servers.llamacpp("b9222", "--alias", "toy") as engine:
        with servers.litellm(engine.url, config=config) as gateway:
            headers, rows = {"authorization": f"Bearer {gateway.api_key}"}, []
            for number, body in enumerate(ASKED):
                body = body | {"model": "toy", "max_tokens": 8 + number}
                httpx.post(
                    f"{gateway.url}/v1/chat/completions", json=body, headers=headers, timeout=120
                ).raise_for_status()
                time.sleep(0.2)
            with (tmp_path / "litellm.jsonl").open("wb") as log:
                while len(rows) < len(ASKED):
                    log.write((batch := batches.get(timeout=60)) + b"\n")
                    rows += json.loads(batch)
        result = api.load(engine.url, replay=tmp_path / "litellm.jsonl", set={"canaries": False}, out=tmp_path / "out")
    saved = map(json.loads, (tmp_path / "out/requests.jsonl").read_text().splitlines())
    records = sorted((each for each in saved if "outcome" in each), key=lambda each: each["number"])
    rows.sort(key=lambda row: row["startTime"])
    assert [each["outcome"] for each in records] == ["ok"] * len(ASKED)
    assert [each["scheduled_s"] for each in records] == pytest.approx(
        [row["startTime"] - rows[0]["startTime"] for row in rows], abs=1e-4
    )
    for sent, logged in (("prompt_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens")):
        assert [each[sent] for each in records] == [row[logged] for row in rows]
    assert {name: each.count for name, each in result.stages[0].logged.items()} == {"ttft_ms": 1, "e2e_ms": 4}


def test_4_bit_weights_are_found_on_the_users_prompts_and_a_restart_is_not(tmp_path):
    # F16 is slow on a CPU, and a few tokens are enough for log probabilities.
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text(lines({"messages": [says("user", prompt)], "max_tokens": 3} for prompt in PROMPTS))
    quantize = [installed("llamacpp-b9222") / "bin/llama-quantize", gguf("f16"), tmp_path / "Q4_0", "Q4_0", "1"]
    subprocess.run(quantize, check=True, capture_output=True)

    def probe(model, reference):
        with servers.llamacpp("b9222", "-m", model) as server:
            keywords = {"only": "drift.reference", "protocol": "openai-chat", "timeout": 300, "prompt_budget": 0}
            result = api.probe(server.url, input=prompts, reference=reference, **keywords)
        target = result.targets[0]
        print([run.note for run in target.surfaces[0].checks], [(each.observed, each.rows) for each in target.findings])
        return result

    with servers.llamacpp("b9222", "-m", gguf("f16")) as first_start:
        restarted = probe(gguf("f16"), first_start.url)
    assert (restarted.verdict, restarted.targets[0].findings) == ("pass", [])
    assert f"on {len(PROMPTS)} of your requests" in restarted.targets[0].surfaces[0].checks[0].note
    findings = probe(tmp_path / "Q4_0", restarted).targets[0].findings
    (own,) = (each for each in findings if each.rows)
    assert own.severity == "error" and len(own.rows) >= len(PROMPTS) / 2
