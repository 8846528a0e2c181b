# A gate after a deploy: exit code 1 if a rule is missed. The key comes from INFERCHECK_API_KEY.
target: ${MODEL_URL:-localhost:8000}
workload: {prompt_tokens: 256, output_tokens: 64}
stages:
  - {users: 2, requests: 4, warmup: true}  # sent, but left out of figures and gates
  - {users: 8, requests: 200}
slo: {ttft: 1s, tpot: 80ms}  # for each request
gates:
  - ttft.p95 < 500ms
  - attainment >= 99%  # the share of requests that succeeded within the SLO
  - error_rate < 1% abort  # stops as soon as this cannot be met
