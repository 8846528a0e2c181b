format: 1
target: {url: "localhost:8000", protocol: openai-chat}
workload: {prompt_tokens: {min: 16, max: 48}, output_tokens: 6}
stages:
  - {users: 2, requests: 6}
  - {name: arrivals, rate: 20, requests: 6, arrivals: constant}
slo: {ttft: 500ms}
gates:
  - ttft.p50 < 2s
  - {rule: error_rate < 50%, abort: true}
