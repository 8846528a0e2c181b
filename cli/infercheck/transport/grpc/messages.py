"""Turns a gRPC method's messages to and from their JSON form."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from infercheck.protocols.core.exchange import UNPARSED_MESSAGE
from infercheck.transport.grpc import proto_files

_PROTOBUF_JSON = r"google\.protobuf\.json_format"

# Protobuf takes `true` for a number, with a warning on stderr that it will stop doing so.
warnings.filterwarnings("error", "Bool value", FutureWarning, _PROTOBUF_JSON)
# It reads standard base64, which its JSON form prescribes, with the URL-safe decoder. Python 3.15 warns of that.
warnings.filterwarnings("ignore", ".*URL-safe Base64", FutureWarning, _PROTOBUF_JSON)


class Unencodable(Exception):
    pass


@dataclass(frozen=True)
class Method:
    request: type[Message]
    response: type[Message]

    def encode(self, body: Any) -> bytes:
        # Bytes are refused too: gRPC libraries answer unparsable ones with INTERNAL before the server sees them.
        if not isinstance(body, dict):
            raise Unencodable("a gRPC request must be an object")
        try:
            return json_format.ParseDict(body, self.request()).SerializeToString()
        except (json_format.Error, TypeError, ValueError, OverflowError, FutureWarning) as error:
            raise Unencodable(str(error).partition("\n")[0]) from error

    def decode(self, data: bytes) -> bytes:
        try:
            fields = json_format.MessageToDict(self.response.FromString(data), preserving_proto_field_name=True)
        except (DecodeError, json_format.Error, TypeError, ValueError):
            return UNPARSED_MESSAGE + f"its {len(data)} bytes are no {self.response.DESCRIPTOR.name}".encode()
        return msgspec.json.encode(fields)


def methods_of(service: str, files: Iterable[FileDescriptorProto]) -> dict[str, Method]:
    """By path. Raises KeyError, TypeError or ValueError if the files do not describe the service."""
    by_name, pool = {file.name: file for file in files}, DescriptorPool()
    for name in TopologicalSorter({name: file.dependency for name, file in by_name.items()}).static_order():
        pool.Add(by_name[name])
    return {
        f"/{service}/{method.name}": Method(GetMessageClass(method.input_type), GetMessageClass(method.output_type))
        for method in pool.FindServiceByName(service).methods
    }


@cache
def shipped_methods(service: str) -> dict[str, Method]:
    return methods_of(service, FileDescriptorSet.FromString(proto_files.COMPILED.read_bytes()).file)
