"""Each fixture is a server with its default flags, shared by one module. For other flags, use `servers`."""

from pathlib import Path

import pytest

from tests.real import servers
from tests.real.clients.libraries import libraries


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.real)
            item.add_marker(pytest.mark.timeout(900))  # A busy CPU takes minutes over long prompts.


@pytest.fixture(scope="session")
def real_libraries():
    with libraries() as running:
        yield running


def _serving(name):
    @pytest.fixture(scope="module")
    def fixture():
        with servers.BY_NAME[name]() as server:
            yield server

    return fixture


llamacpp_b9222 = _serving("llamacpp-b9222")
llamacpp_b6191 = _serving("llamacpp-b6191")
kserve_0_13_0rc0 = _serving("kserve-0.13.0rc0")
kserve_0_13_0 = _serving("kserve-0.13.0")
kserve_0_21_0 = _serving("kserve-0.21.0")
triton = _serving("triton")
ollama = _serving("ollama")
