"""Finds a gRPC server's services and models, using read-only calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from infercheck.discovery.caikit_models import EVERY_TASK, caikit_models
from infercheck.discovery.diagnosis import answer_of, key_refused, no_response
from infercheck.discovery.health import says_ready
from infercheck.discovery.listings import MOST_DESCRIBED, MOST_MODELS, described_model, extensions_of
from infercheck.discovery.pages import typed_field
from infercheck.discovery.server import ContextLimit, ListedModel, NoSuchModel, Server, Unready
from infercheck.discovery.server_kinds import v2_server_kind
from infercheck.errors import CouldNotTell, InfercheckError
from infercheck.protocols.caikit import tgis
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.exchange import GRPC, Ending, Exchange, Request
from infercheck.protocols.core.protocol import grpc_request
from infercheck.protocols.core.request_spec import Model
from infercheck.protocols.kserve import v2_grpc
from infercheck.results.redaction import excerpt
from infercheck.transport.client import Transport
from infercheck.transport.endpoint import Endpoint

_V2 = v2_grpc.SERVICE
_CAIKIT_INFO = "/caikit.runtime.info.InfoService"
_TGIS_DEFAULT_NAME = "tgis"
"""TGIS serves one model, does not tell its name, and ignores the name it is given."""


@dataclass
class _Reader:
    endpoint: Endpoint
    transport: Transport
    named: Sequence[str]
    log: list[Exchange] = field(default_factory=list)

    def call(self, path: str, message: dict[str, Any] | None = None, model: str | None = None) -> Exchange:
        """ModelMesh needs a model's name to route any call, even one about the whole server."""
        routed_by = model or next(iter(self.named), None)
        message = message or {}
        request = grpc_request(path, message, Model(routed_by)) if routed_by else Request(GRPC, path, message)
        exchange = self.transport.send(self.endpoint, request, self.endpoint.timeout_s)
        if exchange.status is None:
            raise _no_answer(self.endpoint, exchange)
        self.log.append(exchange)
        return exchange


def identify_grpc(endpoint: Endpoint, transport: Transport, model_names: Sequence[str] = ()) -> Server:
    reader = _Reader(endpoint, transport, model_names)
    server = _inference_protocol(reader) or _caikit(reader) or _tgis(reader)
    if server and server.models:
        return server
    raise _why_no_models(reader, server)


def _why_no_models(reader: _Reader, server: Server | None) -> InfercheckError:
    endpoint = reader.endpoint
    # Triton can restrict its index to administrators, and then refuses it with UNAVAILABLE or PERMISSION_DENIED.
    for exchange in (each for each in reader.log if not each.request.path.endswith("/RepositoryIndex")):
        if exchange.status in (401, 403):
            return key_refused(endpoint, exchange)
        if exchange.status == 503 or (server and server.ready is False and exchange.request == server.health):
            answer = "ServerReady says so" if exchange.succeeded else answer_of(exchange)
            return Unready(f"{endpoint.url} is not ready ({answer})", endpoint, exchange)
    if server and reader.named:
        return NoSuchModel(f"{endpoint.url} has no model named {reader.named[0]!r}")
    if server:
        return CouldNotTell(f"{endpoint.url} ({server.kind}) gives no model list", "Name a model with --model.")
    return CouldNotTell(
        f"no model server recognised at {endpoint.url} (ServerMetadata gave {answer_of(reader.log[0])})",
        "It speaks gRPC, but not KServe V2, Caikit with reflection, or TGIS. Behind ModelMesh, give --model.",
    )


def _document(exchange: Exchange) -> Any:
    return parse_or_none(exchange.body) if exchange.succeeded else None


def _inference_protocol(reader: _Reader) -> Server | None:
    about = _document(reader.call(f"{_V2}/ServerMetadata"))
    health = reader.call(f"{_V2}/ServerReady")
    # ModelMesh answers for its models, but not for itself.
    speaks_v2 = about is not None or health.succeeded
    models = list(_v2_models(reader, speaks_v2, extensions_of(about)))
    if not (speaks_v2 or models):
        return None
    name, version = (typed_field(about, key, str) or "" for key in ("name", "version"))
    kind, ready = v2_server_kind(name), says_ready(health)
    return Server(
        reader.endpoint, kind, excerpt(version, 40) or None, models, ready, None if ready is None else health.request
    )


def _v2_models(reader: _Reader, speaks_v2: bool, extensions: tuple[str, ...]) -> Iterator[ListedModel]:
    index = _document(reader.call(f"{_V2}/RepositoryIndex", {"ready": True})) if speaks_v2 else None
    entries = (typed_field(index, "models", list) or [])[:MOST_MODELS]
    listed = [entry["name"] for entry in entries if entry.get("name") and entry.get("state") in ("READY", None)]
    for position, name in enumerate(dict.fromkeys((*reader.named, *listed))):
        described = position < max(MOST_DESCRIBED, len(reader.named))
        metadata = reader.call(f"{_V2}/ModelMetadata", {"name": name}, name) if described else None
        document = _document(metadata) if metadata else None
        # With no list to say otherwise, a named model is taken on trust: its metadata may merely be broken.
        on_trust = speaks_v2 and not listed and metadata and metadata.status not in (401, 403, 404)
        if name in listed or document is not None or on_trust:
            model = replace(described_model(name, _with_integer_shapes(document)), extensions=extensions)
            yield ListedModel(model, {"kserve-v2"}, metadata=metadata)


def _with_integer_shapes(metadata: Any) -> Any:
    """Protobuf's JSON form writes 64-bit integers as strings."""
    for side in ("inputs", "outputs"):
        for tensor in typed_field(metadata, side, list) or ():
            tensor["shape"] = msgspec.convert(tensor.get("shape", []), list[int], strict=False)
    return metadata


def _caikit(reader: _Reader) -> Server | None:
    listing = reader.call(f"{_CAIKIT_INFO}/GetModelsInfo")
    if listing.status in (401, 403, 501, 503):
        return None
    models = list(caikit_models((typed_field(_document(listing), "models", list) or [])[:MOST_MODELS]))
    if not listing.succeeded and reader.log[0].status == listing.status:
        return None  # It fails every call in the same way, which says nothing of what it is.
    models = models or [ListedModel(Model(name), set(EVERY_TASK)) for name in reader.named]
    version = typed_field(_document(reader.call(f"{_CAIKIT_INFO}/GetRuntimeInfo")), "python_packages.caikit", str)
    return Server(reader.endpoint, "caikit", excerpt(version or "", 40) or None, models)


def _tgis(reader: _Reader) -> Server | None:
    models, recognised = [], False
    for name in reader.named or [_TGIS_DEFAULT_NAME]:
        exchange = reader.call(f"{tgis.SERVICE}/ModelInfo", {"model_id": name}, name)
        recognised |= exchange.succeeded or exchange.status != reader.log[0].status
        if exchange.succeeded:
            tokens = typed_field(_document(exchange), "max_sequence_length", int)
            limit = ContextLimit(tokens, "ModelInfo max_sequence_length") if tokens else None
            models.append(ListedModel(Model(name), {"tgis"}, limit))
    return Server(reader.endpoint, "tgis", None, models) if recognised else None


def _no_answer(endpoint: Endpoint, exchange: Exchange) -> InfercheckError:
    if exchange.ending in (Ending.LOCAL_FAULT, Ending.TIMEOUT):
        return no_response(endpoint, exchange)
    detail = exchange.detail.lower()
    if "verif" in detail or "peer name" in detail:
        hint = "Give the certificate of its CA with --ca-bundle, and use a host name that its own certificate lists."
        if endpoint.tls.insecure:
            hint = f"--insecure has no effect on gRPC, whose library always verifies. {hint}"
    elif "refused" in detail or "resol" in detail:
        hint = "Check that the server is running, and that the host and port are right."
    elif endpoint.uses_tls:
        hint = "If the server speaks plain gRPC, use grpc://. If it wants a client certificate, give --client-cert."
    else:
        hint = "If this is the server's HTTP port, use http://. If it speaks TLS, use grpcs://."
    return CouldNotTell(f"cannot connect to {endpoint.url}: {excerpt(exchange.detail)}", hint)
