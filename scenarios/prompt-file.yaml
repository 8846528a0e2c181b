# Your own prompts, from text (one a line), CSV or JSONL. The path starts at this file's folder.
target: localhost:8000
workload:
  file: data/prompts.csv  # has a prompt and an output_tokens column
  unique: true  # the file is short, and repeats would hit the prefix cache
stages:
  - {users: 4, requests: 40}
