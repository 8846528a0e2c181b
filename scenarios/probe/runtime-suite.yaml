# A serving runtime's acceptance suite as one file: known answers over REST and gRPC, streamed and in
# parallel, and the credentials that must be turned away.
#
#   export INFERCHECK_API_KEY=... VIEWER_TOKEN=...
#   infercheck probe --config scenarios/probe/runtime-suite.yaml --only expect,auth
targets:
  - {url: "${CAIKIT_URL:-localhost:8080}"}
  - {url: "${CAIKIT_GRPC_URL:-grpc://localhost:8085}"}
  - {url: "${TENSOR_URL:-localhost:8000}", models: [sum]}

expect:
  - {protocol: caikit, model: m, input: Name the capital of France., contains: Paris}
  # Streamed pieces are joined before they are compared. Every failure among the repeats is reported.
  - {protocol: caikit, model: m, input: Name the capital of France., contains: Paris, stream: true, parallel: true, repeat: 8}
  - {protocol: caikit-grpc, model: m, input: Name the capital of France., stream: true, regex: "(?i)paris"}

  # A list is the query followed by the documents.
  - protocol: caikit
    variant: rerank
    model: embedder
    input: [Where do whales live?, Whales live in the ocean., Bread is baked in an oven.]
    regex: '"scores": ?\['

  # Objects may hold more keys than are given here; numbers may be off by the tolerance.
  - protocol: kserve-v2
    model: sum
    input: [[1, 2, 3, 4]]
    json: {model_name: $model_name, outputs: [{data: [10.0]}]}
    tolerance: 0.001

  - {protocol: caikit, model: m, input: Hello, refuses: no-key}
  - {protocol: caikit-grpc, model: m, input: Hello, refuses: wrong-key}
  - {protocol: caikit, model: m, input: Hello, refuses: "${VIEWER_TOKEN}"}
