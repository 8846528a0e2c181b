"""Synthetic prompts have the length asked for, by a real tokenizer's and chat template's count."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("server", ["llamacpp_b9222", "ollama"])
def test_the_server_counts_what_was_asked_for(server, request, tmp_path):
    scenario = tmp_path / "lengths.yaml"
    scenario.write_text(
        f"target: {request.getfixturevalue(server).url}\n"
        "workload: {prompt_tokens: {min: 48, max: 120}, output_tokens: 2}\n"
        "stages: [{users: 1, requests: 3}]\n"
    )
    command = [Path(sys.executable).with_name("infercheck"), "load", scenario, "--out", tmp_path]
    subprocess.run(command, check=True, timeout=170)
    lines = map(json.loads, (tmp_path / "requests.jsonl").read_text().splitlines())
    lengths = [(line["asked_prompt_tokens"], line["prompt_tokens"]) for line in lines if "outcome" in line]
    assert len(lengths) == 3
    assert all(counted == pytest.approx(asked, abs=2) for asked, counted in lengths)
