# Whole request bodies in OpenAI's batch format, which is how to send tools, images or response formats.
target: localhost:8000  # its model replaces the one in the file
workload: {file: data/batch.jsonl}
stages:
  - {rate: 2, requests: 20}
