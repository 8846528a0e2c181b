# `opencode run` with an OpenAI-compatible provider, and no output limit in its configuration.
name: opencode
version: 1.19.5
kind: product
protocols:
  openai-chat:
    headers: {user-agent: opencode/1.19.5, x-opencode-session-id: $id, x-session-affinity: $id, x-session-id: $id}
    body:
      max_tokens: 32000
      messages: [{role: system, content: {$text: 9500, place: the system message}}, {role: user, content: $task}]
      tools: [{$tools: 8, bytes: 20500, place: a built-in tool's description}, $task_tools]
      tool_choice: auto
    streamed: {stream: true, stream_options: {include_usage: true}}
    unstreamed: null
    tool:
      type: function
      function:
        name: $name
        description: $description
        parameters: {$with: $schema, $schema: "https://json-schema.org/draft/2020-12/schema"}
    result: {role: tool, tool_call_id: $call_id, content: $result}
    later:
      - {role: assistant, content: The weather is mild.}
      - {role: user, content: {$text: 60, place: the user's next message}}
    aside:  # It asks for the session's title.
      max_tokens: 32000
      messages:
        - {role: system, content: You give each conversation a short name.}
        - {role: user, content: Name the conversation that begins as follows.}
        - {role: user, content: $task}
    reads_like: vercel-ai
    echo: {reasoning: true}
    uses: {long_prompt: degraded}
