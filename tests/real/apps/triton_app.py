"""Real Triton (bundled in nvidia-pytriton) with one toy model, `sum`. Usage: triton_app.py HTTP GRPC METRICS (ports)"""

import signal
import sys
from pathlib import Path

import numpy as np
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig, TritonSecurityConfig

http_port, grpc_port, metrics_port = map(int, sys.argv[1:])
# PyTriton frees its shared memory only on Ctrl-C.
signal.signal(signal.SIGTERM, signal.default_int_handler)


@batch
def infer(**inputs):
    return {"output-0": inputs["input-0"].sum(axis=1, keepdims=True)}


repository = Path("models").resolve()
repository.mkdir()

lo = "127.0.0.1"
config = TritonConfig(
    model_repository=repository,
    http_address=lo,
    http_port=http_port,
    grpc_address=lo,
    grpc_port=grpc_port,
    metrics_address=lo,
    metrics_port=metrics_port,
    allow_gpu_metrics=False,
)
# PyTriton puts the repository index behind a token; Triton itself leaves it open.
with Triton(config=config, security_config=TritonSecurityConfig(restricted_endpoints=[])) as triton:
    triton.bind(
        model_name="sum",
        infer_func=infer,
        inputs=[Tensor(name="input-0", dtype=np.float32, shape=(4,))],
        outputs=[Tensor(name="output-0", dtype=np.float32, shape=(1,))],
        config=ModelConfig(max_batch_size=8),
    )
    # PyTriton loads its models from memory, and the index lists only those that have a folder in the repository.
    (repository / "sum").mkdir()
    triton.serve()
