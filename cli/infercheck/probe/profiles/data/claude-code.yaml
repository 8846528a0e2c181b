# For a model that it does not know by name, at its largest: with 21 tools. While it defers 9 of them, it sends 50 KB.
name: claude-code
version: 2.1.358
kind: product
protocols:
  anthropic-messages:
    query: beta=true
    headers:
      user-agent: claude-cli/2.1.358 (external, sdk-cli)
      accept: application/json
      anthropic-beta: claude-code-20250219,interleaved-thinking-2025-05-14,context-management-2025-06-27,mid-conversation-tool-changes-2026-07-01,thinking-token-count-2026-05-13,advanced-tool-use-2025-11-20,effort-2025-11-24
      anthropic-dangerous-direct-browser-access: "true"
      x-app: cli
      x-claude-code-session-id: $id
      x-stainless-lang: js
      x-stainless-retry-count: "0"
    body:
      max_tokens: 32000
      system:
        - {type: text, text: You are a coding assistant.}
        - {type: text, text: {$text: 60, place: the second system block}, cache_control: &cached {type: ephemeral}}
        - {type: text, text: {$text: 6800, place: the third system block}, cache_control: *cached}
      messages:
        - role: user
          content: [{type: text, text: {$text: 580, place: the user's first text block}}, {type: text, text: $task}]
        - role: system
          content: [{type: text, text: {$text: 9400, place: a turn with the role `system`}, cache_control: *cached}]
      tools:
        - {$tools: 18, bytes: 61000, place: a built-in tool's description}
        - $task_tools
        - {name: placeholder, description: Stands for tools that load later., input_schema: {type: object, properties: {}}, defer_loading: true}
      metadata: {user_id: '{"device_id":"5f0c9b1e7a3d48c2b6e1f4a9d07c3e85a2b7f6d1c4e90a38b5d2f7c6e1a04b93","account_uuid":"","session_id":"0b6f3c1e-5d2a-4e87-9c41-7a8e2f5d6b30"}'}
      thinking: {type: adaptive, display: omitted}
      context_management: {edits: [{type: clear_thinking_20251015, keep: all}]}
      output_config: {effort: high}
    unstreamed: null
    tool:
      name: $name
      description: $description
      input_schema: {$with: $schema, $schema: "https://json-schema.org/draft/2020-12/schema"}
    result: {type: tool_result, tool_use_id: $call_id, content: $result, is_error: false}
    later:
      - {role: assistant, content: [{type: tool_use, id: callfail1, name: get_weather, input: {city: Rome}}]}
      - role: user
        content:
          - type: tool_result
            tool_use_id: callfail1
            content: {$text: 60, place: a failed tool result}
            is_error: true
            cache_control: *cached
      - {role: assistant, content: [{type: text, text: The weather is mild.}]}
      - {role: user, content: [{type: text, text: {$text: 60, place: the user's next message}}]}
    image_result:
      - {role: assistant, content: [{type: tool_use, id: callview1, name: get_weather, input: {city: Rome}}]}
      - role: user
        content:
          - type: tool_result
            tool_use_id: callview1
            content: [{type: image, source: {type: base64, media_type: image/png, data: $image}}]
    retries_without: [context_management, thinking.display, "role: system", defer_loading]
    retries_unstreamed: [events, named-events, opening, deltas-fit-blocks]
    reader:
      merges: stopped-blocks
      rules: [named-events, opening, announced-blocks, deltas-fit-blocks, call-ids, distinct-call-ids]
    echo: {style: verbatim}
    uses: {long_prompt: degraded}
