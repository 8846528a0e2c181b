from contextlib import ExitStack, closing

import msgspec
import pytest

from infercheck.discovery.resolve import resolve
from infercheck.load.scenario import read_scenario
from infercheck.load.scenario.own_traffic import protocol_for
from infercheck.load.stages import plans
from infercheck.load.workload.preparation import prepare
from infercheck.load.workload.prepared import Preparation
from infercheck.load.workload.source import Workload
from infercheck.protocols.core.judge import judge
from infercheck.transport.client import open_transport
from tests.mock import MockServer


class Prepared:
    """A scenario taken as far as the first stage, against a mock server."""

    def __init__(self, path, server, stack):
        self.server = server
        self.scenario = read_scenario(path, {"url": server.url}).value
        self.endpoint = self.scenario.parts[0].target.endpoint()
        self.transport = stack.enter_context(closing(open_transport(self.endpoint)))
        found = [
            resolve(self.endpoint, self.transport, protocol=protocol_for(self.scenario, p), model=p.target.model)
            for p in self.scenario.parts
        ]
        self.prepare = lambda: prepare(self.scenario, found, lambda i, request: self._send(found[i].protocol, request))
        before = len(server.log)
        # As a worker gets it.
        self.preparation = msgspec.json.decode(msgspec.json.encode(self.prepare()), type=Preparation)
        self.calibration_requests = len(server.log) - before
        self.notes = {note.code: note.message for note in self.preparation.notes}
        self.workload = Workload(self.scenario, self.preparation)
        self.plans = list(plans(self.scenario))

    def calls(self, count, stage=0):
        return [self.workload.call(self.plans[stage], number) for number in range(count)]

    def send(self, call):
        return self._send(call.protocol, call.request)

    def _send(self, protocol, request):
        return judge(protocol, self.transport.send(self.endpoint, request, 30))


@pytest.fixture
def prepared(tmp_path):
    with ExitStack() as stack:

        def prepared(text, flavour="vllm", **options):
            stages = "" if "stages:" in text else "\nstages: [{users: [1, 2], requests: 9}]"
            (tmp_path / "s.yaml").write_text(text + stages)
            server = stack.enter_context(MockServer(flavour, **{"context": 4096} | options))
            return Prepared(tmp_path / "s.yaml", server, stack)

        yield prepared
