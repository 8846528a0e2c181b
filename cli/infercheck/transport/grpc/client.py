"""gRPC calls, for probing and for load. Under gevent, call `init_gevent()` before making a transport."""

import re
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from infercheck.errors import InputError
from infercheck.protocols.core.exchange import GRPC, Ending, Exchange, Request
from infercheck.protocols.core.judge import MAX_DOCUMENT_BYTES
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.grpc import proto_files
from infercheck.transport.grpc.channels import Channels, connectivity
from infercheck.transport.grpc.messages import Method, Unencodable, methods_of, shipped_methods
from infercheck.transport.grpc.statuses import record_failure, record_refusal
from infercheck.transport.http.client import Watcher

_REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
_MOST_MESSAGES = 200_000
_MOST_FILE_LOOKUPS = 200
_METADATA_NAME = re.compile(r"[0-9a-z_.-]+")


class GrpcTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        if endpoint.url.count("/") > 2:
            raise InputError(f"{endpoint.url} has a path", "A gRPC URL is only a host and a port: grpc://host:8001")
        for name, value in endpoint.headers.items():
            if not (_METADATA_NAME.fullmatch(name) and value.isprintable()):
                raise InputError(f"the header {name} cannot be sent as gRPC metadata")
        self._endpoint = endpoint
        self._channels = Channels(endpoint)
        self._reflected: dict[str, dict[str, Method]] = {}
        self._reflecting = threading.Lock()

    def close(self) -> None:
        self._channels.close()

    def can_encode(self, request: Request) -> bool:
        """False for an invalid request that no gRPC client could send, such as a string in a number's field."""
        if request.method != GRPC or "content-type" in request.headers:
            return False
        method = self._method(request, self._endpoint.timeout_s)
        try:
            if isinstance(method, Method):
                method.encode(request.body)
        except Unencodable:
            return False
        return True

    def send(self, endpoint: Endpoint, request: Request, timeout_s: float, watch: Watcher | None = None) -> Exchange:
        method = self._method(request, timeout_s)
        if isinstance(method, Exchange):
            return method
        try:
            message = method.encode(request.body)
        except Unencodable as error:
            return Exchange(request, ending=Ending.LOCAL_FAULT, detail=f"the request has no gRPC form: {error}")
        return self._call(endpoint, request, message, method.decode, timeout_s, watch)

    def _call(
        self,
        endpoint: Endpoint,
        request: Request,
        message: bytes,
        decode: Callable[[bytes], bytes],
        timeout_s: float,
        watch: Watcher | None = None,
    ) -> Exchange:
        exchange = Exchange(request)
        with self._channels.lease() as channel:
            started = time.monotonic()
            # On the wire every kind of method takes one message this way, and under gevent it holds no thread.
            invoke: Any = channel.unary_stream(request.path)
            call = invoke(message, timeout_s, _metadata(endpoint, request))
            try:
                _read(call, exchange, decode, started, watch)
            except grpc.RpcError:
                exchange.elapsed_s = time.monotonic() - started
                record_failure(exchange, call.code(), call.details() or "", connectivity(channel), timeout_s)
            finally:
                call.cancel()
        if exchange.grpc_status:
            metadata = (*(call.initial_metadata() or ()), *(call.trailing_metadata() or ()))
            exchange.headers = {name: value for name, value in metadata if isinstance(value, str)}
        return exchange

    def _method(self, request: Request, timeout_s: float) -> Method | Exchange:
        """The method's message types, or else the exchange that says why there are none."""
        service = proto_files.service_of(request.path)
        methods = shipped_methods(service) if service in proto_files.BY_SERVICE else self._reflected.get(service)
        if methods is None:
            with self._reflecting:
                found = self._reflected[service] if service in self._reflected else self._reflect(request, timeout_s)
                if isinstance(found, Exchange):
                    return replace(found, request=request)
                methods = self._reflected[service] = found
        if request.path in methods:
            return methods[request.path]
        absent = Exchange(request)
        record_refusal(absent, grpc.StatusCode.UNIMPLEMENTED, "server reflection does not describe this method")
        return absent

    def _reflect(self, request: Request, timeout_s: float) -> dict[str, Method] | Exchange:
        """With the transport's own credentials, so that a call made without a key still reaches its method."""
        service = proto_files.service_of(request.path)
        lookup = Request(GRPC, _REFLECTION, headers=request.headers)
        question = ServerReflectionRequest(file_containing_symbol=service)
        files: dict[str, FileDescriptorProto] = {}
        deadline = time.monotonic() + timeout_s
        try:
            for _ in range(_MOST_FILE_LOOKUPS):
                left_s = max(deadline - time.monotonic(), 0.01)
                exchange = self._call(self._endpoint, lookup, question.SerializeToString(), bytes, left_s)
                if exchange.grpc_status != "OK":
                    return {} if exchange.status == 501 else exchange
                answer = ServerReflectionResponse.FromString(exchange.body).file_descriptor_response
                described = map(FileDescriptorProto.FromString, answer.file_descriptor_proto)
                new = {file.name: file for file in described if file.name not in files}
                files |= new
                missing = [name for file in files.values() for name in file.dependency if name not in files]
                if not (new and missing):
                    break
                question = ServerReflectionRequest(file_by_filename=missing[0])
            return methods_of(service, files.values())
        except (DecodeError, KeyError, TypeError, ValueError):
            return {}


def _metadata(endpoint: Endpoint, request: Request) -> tuple[tuple[str, str | bytes], ...]:
    headers = endpoint.headers_for(request)
    return tuple(
        (name, value.encode() if name.endswith("-bin") else value) for name, value in headers.items() if name != "host"
    )


def _read(
    call: Any, exchange: Exchange, decode: Callable[[bytes], bytes], started: float, watch: Watcher | None
) -> None:
    size = 0
    for count, message in enumerate(call, 1):
        exchange.status, exchange.elapsed_s = 200, time.monotonic() - started
        exchange.chunks.append((exchange.elapsed_s, decode(message)))
        size += len(message)
        if size > MAX_DOCUMENT_BYTES or count > _MOST_MESSAGES:
            limit = f"{MAX_DOCUMENT_BYTES >> 20} MiB" if size > MAX_DOCUMENT_BYTES else f"{_MOST_MESSAGES:,} messages"
            exchange.ending, exchange.detail = Ending.TOO_LARGE, f"the response went on past {limit}"
            return
        if watch and watch(exchange):
            exchange.ending = Ending.DISCONNECTED
            return
    # A lone message is timed by its arrival: turning a large tensor into JSON is our time, not the server's.
    if exchange.request.stream or not exchange.status:
        exchange.elapsed_s = time.monotonic() - started
    exchange.status, exchange.grpc_status = 200, "OK"
