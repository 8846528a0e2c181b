"""The `infercheck` fixture. pytest imports this module at every start, so the rest is imported only when it is used."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from infercheck.api.assertions import Deployment


@pytest.fixture(scope="session")
def infercheck() -> "type[Deployment]":
    """Call it with a server's URL. The result can expect an answer or a refusal, and require a clean probe or gates."""
    from infercheck.api.assertions import Deployment

    return Deployment
