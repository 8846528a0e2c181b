# A hand-written tool loop on `messages.stream()` and `messages.create()`, with prompt caching.
name: anthropic-python
version: 2.25.0
kind: library
protocols:
  anthropic-messages:
    headers:
      user-agent: Anthropic/Python 2.25.0
      accept: application/json
      anthropic-version: "2026-10-21"
      x-stainless-lang: python
      x-stainless-package-version: 2.25.0
      x-stainless-retry-count: "0"
    body:
      max_tokens: 1024
      system: [{type: text, text: {$text: 80, place: the system block}, cache_control: {type: ephemeral}}]
      messages: [{role: user, content: $task}]
      tools: [$task_tools]
    tool: {name: $name, description: $description, input_schema: $schema}
    result: {type: tool_result, tool_use_id: $call_id, content: $result}
    reader:
      rules: [named-events, opening, blocks-in-order]
      needs:
        message_start: {message.content: list, message.usage: object}
        content_block_start: {content_block<text>.text: string, content_block<thinking>.thinking: string}
        content_block_delta:
          delta: object
          delta<text_delta>.text: string
          delta<thinking_delta>.thinking: string
          delta<input_json_delta>.partial_json: string
        message_delta: {delta: object, usage: object}
        whole: {content: list, content<tool_use>.input: object}
    echo: {style: verbatim}
    uses: {json_schema: breaks, token_count: degraded, stop: degraded, tool_choice: degraded}
