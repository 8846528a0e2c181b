# What the prefix cache is worth: most prompts begin with one of a few long system prompts.
target: localhost:8000
workload:
  prompt_tokens: 400  # the prefix included
  output_tokens: 32
  prefix: {tokens: 300, hit_rate: 80%, count: 2}
stages:
  - {users: 1, requests: 8, warmup: true}  # puts the prefixes in the cache
  - {users: 4, requests: 100}
