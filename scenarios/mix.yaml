# Generative and predictive models in one run, reported apart and together.
mix:
  - name: chat
    weight: 1
    target: {url: "${CHAT_URL:-localhost:8000}", api_key: "${CHAT_KEY:-}"}
    workload: {prompt_tokens: 200, output_tokens: 50}
  - name: scoring
    weight: 4
    target: {url: "${SCORING_URL:-localhost:8080}", protocol: kserve-v2, input_file: data/row.json}
stages:
  - {rate: 10, duration: 30s}
gates:
  - ttft.p95 < 1s for chat
  - e2e.p95 < 100ms for scoring
