# A predictive model over gRPC. Tensors are built from the model's metadata; without any, give target.input_file.
target: grpc://localhost:8001
workload: {batch_size: 32}
stages:
  - {rate: 200, duration: 30s}
gates:
  - e2e.p99 < 50ms
metrics: [localhost:8002/metrics]  # Triton's; a DCGM exporter's URL adds GPU use and power
