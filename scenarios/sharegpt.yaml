# Recorded conversations. The human turns are sent; the model's own answers take the place of the recorded ones.
target: localhost:8000
workload:
  file: data/conversations.json
  turns: 3  # at most; 1 sends only the opening questions
  shuffle: true
stages:
  - {users: 2, requests: 20}
