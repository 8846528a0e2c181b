"""Run as a module, this compiles the shipped descriptor set."""

from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

from infercheck.transport import proto_files


def compile_protos(output):
    sources = sorted(proto_files.BY_SERVICE.values())
    assert protoc.main(["protoc", f"-I{proto_files.FOLDER}", f"--descriptor_set_out={output}", *sources]) == 0
    return FileDescriptorSet.FromString(Path(output).read_bytes())


def test_the_descriptor_set_is_current(tmp_path):
    assert FileDescriptorSet.FromString(proto_files.COMPILED.read_bytes()) == compile_protos(tmp_path / "fresh")


if __name__ == "__main__":
    compile_protos(proto_files.COMPILED)
