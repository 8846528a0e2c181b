# The protocol and the model are discovered. Another server: infercheck load simple.yaml --url HOST:PORT
target: localhost:8000
workload: {prompt_tokens: 128, output_tokens: 100}
stages: [{users: 8, requests: 64}]
