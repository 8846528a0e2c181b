# Impatient users, extra body fields, and a new connection for each request so that a balancer spreads them.
target: localhost:8000
workload:
  output_tokens: 200
  cancel: {share: 20%, after: 500ms}  # counted apart, and not as errors
  extra: {temperature: 0.7, top_p: 0.9}
stages:
  - {users: 8, requests: 100}
reuse_connections: false
timeouts: {first_output: 30s, idle: 10s}
