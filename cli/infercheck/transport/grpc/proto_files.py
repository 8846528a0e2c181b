"""Where the shipped .proto files are. Free of gRPC's imports, which are slow."""

from pathlib import Path

FOLDER = Path(__file__).parent / "protos"
COMPILED = FOLDER / "descriptors.binpb"

BY_SERVICE = {"inference.GRPCInferenceService": "inference.proto", "fmaas.GenerationService": "tgis.proto"}
"""Any other service is described by the server itself, through reflection."""


def service_of(path: str) -> str:
    return path.removeprefix("/").partition("/")[0]
