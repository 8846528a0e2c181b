"""Sets what happens to each real library beside the probe's row for it."""

from dataclasses import dataclass

from infercheck import api
from tests.real.clients.planted import FAULTS, planted
from tests.real.clients.tasks import VENDORS
from tests.real.front_ends.families import FAMILIES


@dataclass(frozen=True)
class Cell:
    client: str
    protocol: str
    real: str
    real_reason: str | None
    row: str
    row_reason: str | None

    @property
    def agrees(self):
        """A row is degraded by many more features than a driver tries, so that counts as working on both sides."""
        return self.real == self.row or {self.real, self.row} == {"works", "degraded"}

    @property
    def misses_a_break(self):
        return self.real == "breaks" and self.row in ("works", "degraded")

    def __str__(self):
        real, row = f"{self.real} ({self.real_reason})", f"{self.row} ({self.row_reason})"
        return f"{self.client} on {self.protocol}: the library {real}, the row says {row}".replace(" (None)", "")


def _cells(outcomes, target):
    assert target.problem is None, target.problem
    rows = {(row.name, row.protocol): row for row in target.clients}
    return [
        Cell(*key, real.verdict, real.reason, rows[key].verdict, rows[key].reason) for key, real in outcomes.items()
    ]


def cells_of_setup(libraries, setup, server, protocols=()):
    """The cells of a running set-up, and the probe's result for it."""
    clients, skip = ((), ()) if setup.is_scripted else (VENDORS, ("context",))
    outcomes = libraries.outcomes(
        server.url, setup.model, server.api_key, protocols, setup.calls_at_once, setup.is_scripted
    )
    tried = [client for client in clients if any(client == name for name, _ in outcomes)]
    (target,) = api.probe(
        server.url, client=tried, protocol=protocols, skip=skip, api_key=server.api_key, timeout=120
    ).targets
    return _cells(outcomes, target), target


def cells_of_fault(libraries, server, protocol, name):
    """`server` is a running `vllm_that_stores_responses`."""
    with planted(server.url, FAULTS[protocol, name]) as url:
        outcomes = libraries.outcomes(url, FAMILIES["qwen2.5"].model, protocols=[protocol])
        # No fault here is about long prompts, which cost more than all the rest.
        clients = [client for client, _ in outcomes]
        (target,) = api.probe(url, client=clients, protocol=protocol, skip="context", timeout=120).targets
    return _cells(outcomes, target)
