"""The mock's .proto files, compiled into a pool of their own so that they never meet infercheck's."""

import functools
import tempfile
from importlib.resources import files
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import Message
from grpc_tools import protoc

PROTOS = Path(__file__).parent / "protos"


@functools.cache
def pool():
    with tempfile.TemporaryDirectory() as folder:
        compiled = Path(folder) / "set"
        arguments = [f"-I{PROTOS}", f"-I{files('grpc_tools') / '_proto'}", "--include_imports", f"-o{compiled}"]
        assert protoc.main(["protoc", *arguments, *sorted(path.name for path in PROTOS.glob("*.proto"))]) == 0
        descriptors = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes())
    result = descriptor_pool.DescriptorPool()
    for file in descriptors.file:
        result.Add(file)
    return result


def method(path):
    """The descriptor of `/service/method`, and the classes of its request and its response."""
    descriptor = pool().FindMethodByName(path.strip("/").replace("/", "."))
    return descriptor, *map(message_factory.GetMessageClass, (descriptor.input_type, descriptor.output_type))


def to_python(value):
    """Unlike protobuf's JSON form, this keeps bytes and 64-bit integers as they are."""
    if isinstance(value, Message):
        if value.DESCRIPTOR.full_name == "google.protobuf.Struct":
            return json_format.MessageToDict(value)
        return {field.name: to_python(item) for field, item in value.ListFields()}
    if isinstance(value, str | bytes | int | float):
        return value
    if hasattr(value, "items"):
        return {key: to_python(item) for key, item in value.items()}
    return [to_python(item) for item in value]
