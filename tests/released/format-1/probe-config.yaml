format: 1
targets:
  - {url: "localhost:8000", headers: {X-Team: search}}
expect:
  - {protocol: openai-chat, input: Hello, stream: true, regex: ".", repeat: 2, parallel: true}
  - {protocol: openai-chat, input: "Capital of France?", contains: Paris}
waivers:
  - {check: hidden.stream-error, protocol: openai-chat, reason: Reported upstream, expires: 2099-01-01}
