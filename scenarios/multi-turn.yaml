# Conversations in which each request carries the earlier questions and the model's real answers.
target: localhost:8000
workload:
  turns: {min: 2, max: 4}
  prompt_tokens: 64  # new in each turn
  output_tokens: 48
stages:
  - {users: 4, think: 1s, duration: 1m}
