# A predictive model over gRPC. Tensors are built from the model's metadata; without any, give target.input_file.
target: {url: "grpc://localhost:8001", model: iris}
workload: {batch_size: 4}  # rows in each request
stages:
  - {rate: 50, duration: 30s}
gates:
  - e2e.p99 < 50ms
metrics: [localhost:8002/metrics]  # Triton's; a DCGM exporter's URL adds GPU use and power
