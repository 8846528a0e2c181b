"""A server error from the V2 route that describes a model, which discovery has already called."""

from infercheck.probe.check import Fault, was_called
from infercheck.probe.client.observation import Attempt, Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.judge import judge
from infercheck.protocols.core.protocol import Task

V2_PROTOCOLS = ("kserve-v2", "kserve-v2-grpc")


def failed_metadata(route: ModelRoute, expected: str) -> Fault | None:
    """A fault if the metadata request got a 500. It is reported once, on the model's first V2 route."""
    metadata = route.probed.listed.metadata
    first = next((each for each in route.probed.routes if each.protocol.name in V2_PROTOCOLS), None)
    if not (metadata and route is first and metadata.status == 500):
        return None
    attempt = Attempt("the model's metadata", metadata.request, Purpose.OWN)
    label = f"GRPC {metadata.request.path}" if route.protocol.is_grpc else "GET /v2/models/{model}"
    return Fault(Observation(attempt, metadata, judge(route.protocol, metadata)), expected, route=label, cause="")


def suits_the_model(v2: ModelRoute) -> bool:
    """Whether the model takes tensors over V2. If so, failing metadata is a broken route, not a wrong protocol."""
    takes_tensors = any(was_called(each) and each.protocol.task is Task.INFER for each in v2.probed.routes)
    return takes_tensors and v2.state != "not-offered"
