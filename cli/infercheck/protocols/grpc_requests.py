"""What the gRPC protocols have in common."""

from collections.abc import Mapping
from typing import Any

from infercheck.protocols.ask import Model
from infercheck.protocols.exchange import GRPC, Request


def grpc_request(
    path: str, message: Any, model: Model, stream: bool = False, metadata: Mapping[str, str] | None = None
) -> Request:
    """ModelMesh and Caikit route by `mm-model-id`, which other servers ignore. Metadata can hold only ASCII."""
    routing = {"mm-model-id": model.name} if model.name.isascii() and model.name.isprintable() else {}
    return Request(GRPC, path, message, routing | dict(metadata or {}), stream)
