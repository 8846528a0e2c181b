"""A server error from the V2 route that describes a model, which discovery has already called."""

from infercheck.probe.check import Fault, was_called
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Attempt, Purpose, Trial
from infercheck.protocols.base import Task
from infercheck.protocols.judge import judge

V2_PROTOCOLS = ("kserve-v2", "kserve-v2-grpc")


def failed_metadata(surface: Surface, expected: str) -> Fault | None:
    """Judged once, on the model's first V2 surface."""
    metadata = surface.probed.listed.metadata
    first = next((each for each in surface.probed.surfaces if each.protocol.name in V2_PROTOCOLS), None)
    if not (metadata and surface is first and metadata.status == 500):
        return None
    attempt = Attempt("the model's metadata", metadata.request, Purpose.OWN)
    route = f"GRPC {metadata.request.path}" if surface.protocol.is_grpc else "GET /v2/models/{model}"
    return Fault(Trial(attempt, metadata, judge(surface.protocol, metadata)), expected, route=route, cause="")


def suits_the_model(v2: Surface) -> bool:
    """If V2 does, failing metadata is a broken route rather than the wrong protocol."""
    takes_tensors = any(was_called(each) and each.protocol.task is Task.INFER for each in v2.probed.surfaces)
    return takes_tensors and v2.state != "not-offered"
