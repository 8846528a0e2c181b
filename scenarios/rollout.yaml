# Did the rollout hurt? Start this, then restart or upgrade the server while it runs.
target: ${MODEL_URL:-localhost:8000}
workload: {prompt_tokens: 128, output_tokens: 64}
reuse_connections: false  # so that the balancer chooses a replica for every request
stages:
  - rate: 2  # an open loop keeps sending during an outage, as real users do
    arrivals: constant
    duration: 5m  # long enough for some calm before and after the rollout
    outage_timeout: 2m  # keep sending for this long to a server that cannot be reached
gates:
  - longest_outage < 5s
  - failed == 0  # no request lost and no stream cut
