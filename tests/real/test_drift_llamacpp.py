"""Real misconfigurations that leave every reply fluent, held against the F16 file.

INFERCHECK_TEST_RESTARTS sets how often one configuration is started again (default: 2). With `-s`, the tests print
the distances.
"""

import os
import subprocess
from contextlib import ExitStack

import pytest

from infercheck import api
from tests.real import servers
from tests.real.install import gguf, installed
from tests.real.reproducing import rerun

RESTARTS = int(os.environ.get("INFERCHECK_TEST_RESTARTS", "2"))


def probe(url, only="drift.reference", **keywords):
    result = api.probe(url, only=only, protocol="openai-chat", timeout=300, **keywords)
    target = result.targets[0]
    assert 0 < target.spent.prompt_tokens < 5000
    print([run.note for run in target.surfaces[0].checks], [each.observed for each in target.findings], target.spent)
    return result


@pytest.fixture(scope="module")
def reference():
    with servers.llamacpp("b9222", "-m", gguf("f16")) as server:
        result = probe(server.url, only="drift")
    assert result.targets[0].findings == []
    return result


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    for kind in ("Q4_0", "Q8_0"):
        command = [installed("llamacpp-b9222") / "bin/llama-quantize", gguf("f16"), folder / kind, kind, "1"]
        subprocess.run(command, check=True, capture_output=True)
    return folder


def against(reference, *flags, **keywords):
    with servers.llamacpp("b9222", *flags) as server:
        return probe(server.url, reference=reference, **keywords)


def assert_no_drift(result):
    target = result.targets[0]
    assert (result.verdict, target.findings) == ("pass", [])
    assert {run.status for run in target.surfaces[0].checks} == {"passed"}


@pytest.mark.parametrize(
    ("flags", "title"),
    [
        ("-ctk q4_0 -ctv q4_0", "different probabilities"),
        ("--rope-freq-base 10000", "different probabilities"),
        ("--chat-template llama2 --no-jinja", "a different prompt"),
    ],
)
def test_a_wrong_setting_is_an_error(reference, flags, title):
    # Without long prompts, which take most of the time and make the fault easier to see.
    result = against(reference, *flags.split(), prompt_budget=0)
    (finding,) = result.targets[0].findings
    assert (result.verdict, finding.severity) == ("fail", "error")
    assert title in finding.title


def test_4_bit_weights_are_an_error_that_its_command_shows(reference, quantized):
    with servers.llamacpp("b9222", "-m", quantized / "Q4_0", "--alias", "renamed") as server:
        (finding,) = probe(server.url, reference=reference, prompt_budget=0).targets[0].findings
        status, output = rerun(finding.model_dump())
    assert (finding.severity, finding.model, status) == ("error", "renamed", "200")
    assert "top_logprobs" in output


def test_8_bit_weights_are_reported_and_their_noise_is_not_taken_for_replicas(reference, quantized):
    (finding,) = against(reference, "-m", quantized / "Q8_0", only="drift").targets[0].findings
    assert (finding.check, finding.severity) == ("drift.reference", "warning")


def test_other_kernels_raise_nothing(reference):
    assert_no_drift(against(reference, "-fa", "off", "-ub", "16"))


@pytest.fixture(scope="module")
def first_start():
    with servers.llamacpp("b9222") as server:
        return probe(server.url, only="drift", prompt_budget=0)


@pytest.mark.parametrize("restart", range(RESTARTS))
def test_a_restart_raises_nothing(first_start, restart):
    assert_no_drift(against(first_start, prompt_budget=0))


def test_one_4_bit_replica_of_three_is_found_with_no_reference(quantized):
    with ExitStack() as stack:
        pool = [
            stack.enter_context(servers.llamacpp("b9222", *flags)) for flags in ((), (), ("-m", quantized / "Q4_0"))
        ]
        members = " ".join(f"server {each.url.removeprefix('http://')};" for each in pool)
        proxy = stack.enter_context(servers.nginx("http://pool", http_directives=f"upstream pool {{ {members} }}"))
        (finding,) = probe(proxy.url, only="drift", prompt_budget=0).targets[0].findings
    assert (finding.check, finding.severity) == ("drift.replicas", "error")
    assert "67% (16), 33% (8)" in finding.observed
