"""vLLM's and SGLang's own API servers, configured as their makers say, before a scripted Qwen3."""

import pytest

from infercheck import api
from tests.probe.probing import found, run, states
from tests.real import servers
from tests.real.clients.cells import cells_of_setup
from tests.real.clients.setups import SETUPS

MODEL = SETUPS["vllm-qwen3"].model

# Every one is true of the server as it comes.
ERRORS = {
    "vllm": {"hidden.stream-error", "client.refused"},
    "sglang": {
        *("status.server-error", "hidden.stream-error", "hidden.cut-short", "context.server-error"),
        *("template.lost-message", "tools.choice-ignored", "tools.response-format"),
        *("response.server-error", "combination.failure"),  # Its Ollama routes crash on a seed.
        *("client.refused", "client.unreadable-reply"),
    },
}


@pytest.fixture(scope="module", params=ERRORS)
def front_end(request):
    with SETUPS[f"{request.param}-qwen3"].start() as server:
        yield request.param, server


def test_the_rows_are_the_real_libraries_outcomes_and_every_error_is_known(front_end, real_libraries):
    kind, server = front_end
    cells, target = cells_of_setup(real_libraries, SETUPS[f"{kind}-qwen3"], server)
    assert [str(cell) for cell in cells if not cell.agrees] == []
    assert {cell.client for cell in cells if cell.real == "breaks"} == {"vercel-ai"}
    assert target.server == kind
    assert {"hidden.stream-error", "client.refused"} <= found(target, "error") <= ERRORS[kind]
    assert states(target)[MODEL, "decisions"] == states(target)[MODEL, "systemone"] == "working"


@pytest.mark.parametrize("protocol", ["decisions", "systemone"])
def test_decisions_succeed_under_load(front_end, protocol):
    result = api.load(url=front_end[1].url, protocol=protocol, users=2, requests=20, prompt_tokens=32)
    assert result.verdict == "pass"
    assert result.stages[0].requests.ok == 20


def test_the_flag_that_the_advice_names_lets_vllm_call_a_tool_beside_a_format(front_end):
    kind, server = front_end
    (finding,) = run(server.url, "tools.response-format", protocols=["openai-chat"], timeout_s=120).findings
    assert ("--tool-strict-level function" in finding.fix) == (kind == "vllm")
    if kind == "vllm":
        with servers.vllm("qwen3", "--tool-strict-level", "function") as advised:
            result = run(advised.url, "tools.response-format", protocols=["openai-chat"], timeout_s=120)
        assert [each.status for surface in result.surfaces for each in surface.checks] == ["passed"]
