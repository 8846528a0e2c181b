# `Agent.run`, with and without a handler for stream events. It validates unstreamed chat replies in full.
name: pydantic-ai
version: 2.85.0
kind: library
protocols:
  openai-chat:
    headers: &headers {user-agent: pydantic-ai/2.85.0, accept: application/json, x-stainless-lang: python}
    body:
      messages: [{role: system, content: {$text: 80, place: the system message}}, {role: user, content: $task}]
      tools: [$task_tools]
      tool_choice: auto
    streamed: {stream: true, stream_options: {include_usage: true}}
    unstreamed: {stream: false}
    tool: {type: function, function: {name: $name, description: $description, parameters: $schema, strict: true}}
    result: {role: tool, tool_call_id: $call_id, content: $result}
    reader:
      merges: by-index-or-order
      joins: [name]
      rules: [distinct-call-ids]
      needs:
        whole:
          id: string
          object: chat.completion
          created?: integer
          model: string
          choices.index: integer
          choices.message.role: assistant
          choices.message.tool_calls?.id: string
          choices.message.tool_calls?.function.arguments: string
          usage?.prompt_tokens: integer
          usage?.completion_tokens: integer
          usage?.total_tokens: integer
    echo: {reasoning: true}
    uses: {tool_choice: degraded, json_schema: degraded, max_completion_tokens: degraded}
  openai-responses:
    headers: *headers
    body:
      instructions: {$text: 80, place: the instructions}
      input: [{role: user, content: $task}]
      tools: [$task_tools]
      tool_choice: auto
    unstreamed: {stream: false}
    tool: {type: function, name: $name, description: $description, parameters: $schema, strict: true}
    result: {type: function_call_output, call_id: $call_id, output: $result}
    reader:
      merges: all-from-deltas
      rules: [steady-call-items, call-ids, distinct-call-ids]
      needs:
        response.created: {response: object}
        response.in_progress: {response: object}
        response.output_item.added: {item: object, item<function_call>.id: string, item<function_call>.arguments: string}
        response.reasoning_summary_part.added: {part.text: string}
        response.function_call_arguments.delta: {delta: string}
        response.function_call_arguments.done: {"arguments?": string}
        response.output_item.done: {item: object}
        response.completed: {response.output: list}
        whole:
          output.type: string
          output<reasoning>.summary?.text: string
          output<message>.content: list
          output<message>.content<output_text>.annotations: list
          output<function_call>.call_id: string
    echo: {reasoning: true}
    uses: {tool_choice: degraded, json_schema: degraded}
  anthropic-messages:
    headers: {<<: *headers, anthropic-version: "2026-10-21"}
    body:
      max_tokens: 16384
      system: [{type: text, text: {$text: 80, place: the system block}}]
      messages: [{role: user, content: [{type: text, text: $task}]}]
      tools: [$task_tools]
      tool_choice: {type: auto}
    unstreamed: {stream: false}
    tool: {name: $name, description: $description, input_schema: $schema}
    result: {type: tool_result, tool_use_id: $call_id, content: [{type: text, text: $result}], is_error: false}
    later:
      - {role: assistant, content: [{type: tool_use, id: callfail1, name: get_weather, input: {city: Rome}}]}
      - role: user
        content:
          - {type: tool_result, tool_use_id: callfail1, content: {$text: 60, place: a failed tool result}, is_error: true}
    reader:
      merges: opening-blocks
      rules: [named-events, opening, distinct-indexes, unmixed-blocks, call-ids, distinct-call-ids]
      needs:
        message_start: {message?.usage: object}
        content_block_start: {content_block<tool_use>.input?: object}
        content_block_delta: {delta: object}
        message_delta: {delta: object, usage: object}
        whole: {content: list, content<tool_use>.id: string, usage: object}
    echo: {reasoning: true}
    uses: {tool_choice: degraded}
