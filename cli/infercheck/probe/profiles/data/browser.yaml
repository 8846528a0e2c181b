# A chat page that calls the server with fetch() from another origin, and reads the deltas itself.
name: browser
version: Fetch standard
kind: product
origin: http://localhost:5173
protocols:
  openai-chat:
    body:
      messages: [{role: user, content: Hello.}, {role: assistant, content: Hi.}, {role: user, content: $task}]
    unstreamed: null
    reader: {merges: by-index}
