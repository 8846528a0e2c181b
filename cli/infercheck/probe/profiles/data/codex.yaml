# `codex exec` with a custom provider. Each MCP server that a user adds is one more namespace.
name: codex
version: 0.177.3
kind: product
protocols:
  openai-responses:
    headers:
      user-agent: codex_exec/0.177.3
      accept: text/event-stream
      originator: codex_exec
      session-id: $id
      thread-id: $id
      x-client-request-id: $id
      x-codex-window-id: $id
      x-codex-beta-features: remote_compaction_v2
      x-codex-turn-metadata: '{"agent_name":"/root","request_kind":"turn"}'
    body:
      input:
        - type: message
          id: msg_a6016de3-e7bd-51e8-af4f-000000000001
          role: developer
          content: [{type: input_text, text: {$text: 17000, place: the first developer message}}]
        - type: message
          id: msg_a6016de3-e7bd-51e8-af4f-000000000002
          role: developer
          content:
            - {type: input_text, text: {$text: 600, place: the second developer message}}
            - {type: input_text, text: {$text: 3900, place: a developer message's second part}}
        - type: message
          id: msg_a6016de3-e7bd-51e8-af4f-000000000003
          role: user
          content: [{type: input_text, text: {$text: 450, place: the first of two user messages}}]
        - {type: message, id: msg_a6016de3-e7bd-51e8-af4f-000000000004, role: user, content: [{type: input_text, text: $task}]}
      tools:
        - $task_tools
        - {$tools: 3, bytes: 3000, place: a built-in tool's description}
        - type: namespace
          name: helpers
          description: Tools that start and follow other workers.
          tools: [{$tools: 6, bytes: 11000, place: a tool in its first namespace}]
        - type: namespace
          name: mcp__notes
          description: The tools of an MCP server.
          tools:
            - {$tools: 3, bytes: 4500, place: a tool in its last namespace}
            - type: function
              name: find_note
              description: Finds a note.
              strict: false
              parameters: {type: object, properties: {topic: {type: string}}, required: [topic]}
        - {type: web_search, external_web_access: false}
      tool_choice: auto
      parallel_tool_calls: true
      reasoning: {summary: auto}
      store: false
      include: [reasoning.encrypted_content]
      prompt_cache_key: $id
      client_metadata: {session_id: $id, thread_id: $id, turn_id: $id}
    unstreamed: null
    tool: {type: function, name: $name, description: $description, strict: false, parameters: $schema}
    result: {type: function_call_output, call_id: $call_id, output: $result}
    later:
      - {type: reasoning, id: rs_0001, summary: [{type: summary_text, text: A note may help.}], content: null, encrypted_content: null}
      - {type: function_call, id: fc_0001, call_id: callnote1, namespace: mcp__notes, name: find_note, arguments: '{"topic":"weather"}'}
      - {type: message, id: msg_0001, role: assistant, content: [{type: output_text, text: I will look., annotations: []}]}
      - type: function_call_output
        id: fco_0001
        call_id: callnote1
        output: {$text: 60, place: the result of a call in a namespace}
      - {type: message, id: msg_0002, role: assistant, content: [{type: output_text, text: It is mild., annotations: []}]}
      - {type: message, role: user, content: [{type: input_text, text: {$text: 60, place: the user's next message}}]}
    image_result:
      - {type: function_call, call_id: callview1, name: get_weather, arguments: '{"city":"Rome"}'}
      - {type: function_call_output, call_id: callview1, output: [{type: input_image, image_url: $image_url}]}
    ways_round:
      "type: web_search": Set `web_search = "disabled"` in Codex's config.toml, or upgrade the server.
    reader:
      merges: from-finished-items
      rules: [ending]
      needs:
        response.output_item.done: {item<message>.role: string, item<function_call>.call_id: string}
        response.completed:
          response.id: string
          response.usage?.input_tokens: integer
          response.usage?.output_tokens: integer
          response.usage?.total_tokens: integer
          response.usage?.input_tokens_details?.cached_tokens: integer
          response.usage?.output_tokens_details?.reasoning_tokens: integer
    echo: {style: verbatim, defaults: {reasoning: {content: null, encrypted_content: null}}}
    uses: {long_prompt: degraded}
