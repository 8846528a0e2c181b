# Embedding throughput, in texts a second. Rerankers take `documents`, and decision APIs `questions`.
target: {url: localhost:8000, protocol: openai-embeddings}
workload:
  prompt_tokens: 100  # of each text
  batch_size: 16
stages:
  - {users: 4, duration: 30s}
gates:
  - items_per_s > 100
