"""Run as a module, this compiles the shipped descriptor set."""

import subprocess
import sys
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

from infercheck.transport.grpc import proto_files


def compile_protos(output):
    sources = sorted(proto_files.BY_SERVICE.values())
    assert protoc.main(["protoc", f"-I{proto_files.FOLDER}", f"--descriptor_set_out={output}", *sources]) == 0
    return FileDescriptorSet.FromString(Path(output).read_bytes())


def test_the_descriptor_set_is_current(tmp_path):
    assert FileDescriptorSet.FromString(proto_files.COMPILED.read_bytes()) == compile_protos(tmp_path / "fresh")


def test_standard_base64_is_encoded_whole_and_quietly():
    """In a process of its own, since pytest resets the warning filters."""
    script = """
from infercheck.transport.grpc.messages import shipped_methods
infer = shipped_methods("inference.GRPCInferenceService")["/inference.GRPCInferenceService/ModelInfer"]
print(infer.request.FromString(infer.encode({"raw_input_contents": ["+/+/"]})).raw_input_contents[0].hex())
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("fbffbf\n", "")


if __name__ == "__main__":
    compile_protos(proto_files.COMPILED)
