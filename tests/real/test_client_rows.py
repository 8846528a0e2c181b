"""The probe's row for a library says what happens to the real one. `make matrix` runs every fault and server."""

import pytest

from tests.real.clients.cells import cells_of_fault, cells_of_setup
from tests.real.clients.setups import SETUPS, vllm_that_stores_responses
from tests.real.clients.tasks import CHAT, MESSAGES, RESPONSES


@pytest.fixture(scope="module")
def healthy():
    with vllm_that_stores_responses() as server:
        yield server


def broken(cells):
    assert [str(cell) for cell in cells if not cell.agrees] == []
    return {cell.client for cell in cells if cell.real == "breaks"}


@pytest.mark.parametrize(
    ("protocol", "fault", "who_breaks"),
    [
        (CHAT, "role in every chunk", {"openai-python"}),
        (CHAT, "name in every call delta", {"openai-python", "langchain", "pydantic-ai"}),
        (CHAT, "strict refused", {"openai-python", "openai-agents", "pydantic-ai"}),
        (CHAT, "schema ignored", {"openai-python"}),
        (RESPONSES, "response id changes", {"openai-python"}),
        (RESPONSES, "summary delta without index", {"vercel-ai"}),
        (RESPONSES, "instructions dropped", {"openai-python", "openai-agents", "pydantic-ai"}),
        (MESSAGES, "thinking in a text block", {"pydantic-ai", "vercel-ai"}),
        (MESSAGES, "unnamed events", {"anthropic-python", "pydantic-ai"}),
    ],
)
def test_a_planted_fault_breaks_the_libraries_that_the_rows_name(real_libraries, healthy, protocol, fault, who_breaks):
    assert broken(cells_of_fault(real_libraries, healthy, protocol, fault)) == who_breaks


def test_a_real_model_that_calls_tools_works_with_the_openai_library(real_libraries):
    setup = SETUPS["llamacpp-b9222"]
    with setup.start() as server:
        cells, _ = cells_of_setup(real_libraries, setup, server, [CHAT])
    assert (len(cells), broken(cells)) == (1, set())
