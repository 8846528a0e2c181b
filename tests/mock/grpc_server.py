"""The gRPC counterpart of MockServer."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha import reflection

from tests.mock import grpc_messages
from tests.mock.engine import Engine
from tests.mock.grpc_services import GRPC_FLAVOURS
from tests.mock.messages import Call, Disconnect, Refusal, Response

CODES = {
    200: grpc.StatusCode.OK,
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    501: grpc.StatusCode.UNIMPLEMENTED,
    503: grpc.StatusCode.UNAVAILABLE,
}
OPEN_METHODS = ("/ServerLive", "/ServerReady")


class GrpcCall(Call):
    method = "POST"

    def __init__(self, server, path, raw, context):
        super().__init__(server, path, dict(context.invocation_metadata()))
        self.raw, self.ended = raw, threading.Event()
        self.hangs_up_within = self.ended.wait
        if not context.add_callback(self.ended.set):
            self.ended.set()


class MockGrpcServer:
    """`tls` is a (key, certificate chain) pair of PEM bytes. Other keyword arguments are the fields of `Engine`."""

    def __init__(self, flavour="triton", *, faults=(), tls=None, host="127.0.0.1", port=0, **options):
        self.flavour = GRPC_FLAVOURS[flavour]
        self.engine = Engine(self.flavour, **options)
        self.faults, self.log, self._crashes = list(faults), [], []
        self.stopped = threading.Event()
        self._threads = ThreadPoolExecutor(512)
        self._server = grpc.server(
            self._threads, options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", -1)]
        )
        services = {}
        for path in self.flavour.routes:
            _, service, name = path.split("/")
            # On the wire every method is a stream of bytes in each direction.
            handler = grpc.stream_stream_rpc_method_handler(functools.partial(self._serve, path))
            services.setdefault(service, {})[name] = handler
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*item) for item in services.items()]
        )
        descriptors = grpc_messages.pool()
        if flavour == "caikit":
            reflection.enable_server_reflection([*services, reflection.SERVICE_NAME], self._server, descriptors)
        host = f"[{host}]" if ":" in host else host
        if tls:
            self.port = self._server.add_secure_port(f"{host}:{port}", grpc.ssl_server_credentials([tls]))
        else:
            self.port = self._server.add_insecure_port(f"{host}:{port}")
        self.address = f"{host}:{self.port}"
        self.url = f"{'grpcs' if tls else 'grpc'}://{self.address}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._threads.shutdown(wait=False)
        if self._crashes:
            raise AssertionError("a fault or a method of the mock server raised") from self._crashes[0]

    def stop(self):
        self.stopped.set()
        self._server.stop(None)

    def posts(self, suffix=""):
        return [call for call in self.log if call.path.endswith(suffix)]

    def _serve(self, path, messages, context):
        descriptor, request_class, response_class = grpc_messages.method(path)
        for raw in messages:
            call = GrpcCall(self, path, raw, context)
            self.log.append(call)
            code, details = yield from self._exchange(call, request_class, response_class, context)
            if code is not grpc.StatusCode.OK:
                context.abort(code, details)
            if not descriptor.client_streaming:
                return

    def _exchange(self, call, request_class, response_class, context):
        """Yield the reply's messages, and return the status code and its details."""
        try:
            call.json = grpc_messages.to_python(request_class.FromString(call.raw))
            response = self._answer(call, tuple(self.faults))
            if metadata := [(name, str(value)) for name, value in response.headers.items() if name != "content-type"]:
                context.set_trailing_metadata(metadata)
            if CODES.get(response.status, response.status) is not grpc.StatusCode.OK:
                raise Refusal(response.status, response.body)
            call.status = "OK"
            for message in [response.body] if response.events is None else response.events:
                yield message if isinstance(message, bytes) else response_class(**message).SerializeToString()
            status, details = 200, ""
        except Refusal as refusal:
            status, details = refusal.status, refusal.message
        except DecodeError:
            status, details = 400, "Unable to parse request"
        except Disconnect:
            status, details = 503, "Socket closed"
        except GeneratorExit:
            call.client_left = not self.stopped.is_set()
            raise
        except Exception as crash:
            self._crashes.append(crash)
            status, details = 500, repr(crash)
        finally:
            self.engine.release(call)
            call.finished.set()
        code = status if isinstance(status, grpc.StatusCode) else CODES.get(status, grpc.StatusCode.UNKNOWN)
        call.status = code.name
        return code, details

    def _answer(self, call, faults):
        try:
            if faults:
                return faults[0](call, functools.partial(self._answer, faults=faults[1:]))
            if not call.path.endswith(OPEN_METHODS):
                self.engine.authorise(call.headers)
            response = self.flavour.routes[call.path](call)
        except Refusal as refusal:
            return self.flavour.error(call, refusal)
        return response if isinstance(response, Response) else Response(response)
