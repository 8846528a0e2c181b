"""Real Triton (bundled in nvidia-pytriton) with one toy model, `sum`. Usage: triton_app.py HTTP GRPC METRICS (ports)"""

import signal
import sys

import numpy as np
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

http_port, grpc_port, metrics_port = map(int, sys.argv[1:])
# PyTriton frees its shared memory only on Ctrl-C.
signal.signal(signal.SIGTERM, signal.default_int_handler)


@batch
def infer(**inputs):
    return {"output-0": inputs["input-0"].sum(axis=1, keepdims=True)}


lo = "127.0.0.1"
config = TritonConfig(
    http_address=lo,
    http_port=http_port,
    grpc_address=lo,
    grpc_port=grpc_port,
    metrics_address=lo,
    metrics_port=metrics_port,
    allow_gpu_metrics=False,
)
with Triton(config=config) as triton:
    triton.bind(
        model_name="sum",
        infer_func=infer,
        inputs=[Tensor(name="input-0", dtype=np.float32, shape=(4,))],
        outputs=[Tensor(name="output-0", dtype=np.float32, shape=(1,))],
        config=ModelConfig(max_batch_size=8),
    )
    triton.serve()
