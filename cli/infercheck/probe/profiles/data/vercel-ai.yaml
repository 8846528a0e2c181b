# `streamText` and `generateText`, on @ai-sdk/openai-compatible 2.0.92, @ai-sdk/openai 3.0.141 and
# @ai-sdk/anthropic 3.0.146. Each provider validates every event, and runs no tool after one that fails.
name: vercel-ai
version: 6.0.347
kind: library
protocols:
  openai-chat:
    headers: {user-agent: ai-sdk/openai-compatible/2.0.92}
    body:
      messages: [{role: system, content: {$text: 80, place: the system message}}, {role: user, content: $task}]
      tools: [$task_tools]
      tool_choice: auto
    tool:
      type: function
      function:
        name: $name
        description: $description
        parameters: &schema {$with: $schema, $schema: "http://json-schema.org/draft-07/schema#"}
    result: {role: tool, tool_call_id: $call_id, content: $result}
    reader:
      merges: by-any-sign
      rules: [finish-reason]
      stops_on: [stop, tool_calls, function_call]
      needs:
        chunk:
          id?: string
          created?: number
          choices: list
          choices.delta?.role?: assistant|
          choices.delta?.tool_calls?.function: object
          choices.delta?.tool_calls?.function.arguments?: string
        whole:
          id?: string
          created?: number
          choices.message.role?: assistant
          choices.message.tool_calls?.function.arguments: string
    echo: {reasoning: true}
    uses: {json_object: degraded, tool_choice: degraded, stop: degraded}
  openai-responses:
    headers: {user-agent: ai-sdk/openai/3.0.141}
    body:
      input:
        - {role: system, content: {$text: 80, place: the system message}}
        - {role: user, content: [{type: input_text, text: $task}]}
      tools: [$task_tools]
      tool_choice: auto
    tool: {type: function, name: $name, description: $description, parameters: *schema}
    result: {type: function_call_output, call_id: $call_id, output: $result}
    reader:
      merges: text-from-deltas
      rules: [ending, deltas-by-id]
      needs:
        response.created: {response.id: string, response.created_at: number, response.model: string}
        response.output_item.added: &item
          output_index: number
          item.type: string
          item.id: string
          item<function_call>.call_id: string
          item<function_call>.name: string
          item<function_call>.arguments: string
        response.output_item.done: {<<: *item, item<function_call>.status: in_progress|completed|incomplete}
        response.output_text.delta: {item_id: string, delta: string}
        response.function_call_arguments.delta: {item_id: string, output_index: number, delta: string}
        response.function_call_arguments.done: {item_id: string, output_index: number, arguments: string}
        response.reasoning_summary_part.added: &summary {item_id: string, summary_index: number}
        response.reasoning_summary_text.delta: {<<: *summary, delta: string}
        response.reasoning_summary_part.done: *summary
        response.completed:
          response.usage?.input_tokens: number
          response.usage?.output_tokens: number
          response.usage?.total_tokens!: number
          response.incomplete_details?.reason: string
        whole:
          id!: string
          model!: string
          created_at: number
          usage?.total_tokens!: number
          output.type: string
          output.id: string
          output<reasoning>.summary: list
          output<reasoning>.summary.type: summary_text
          output<reasoning>.summary.text: string
          output<message>.role: assistant
          output<message>.content.type: output_text|refusal
          output<message>.content<output_text>.annotations: list
          output<function_call>.call_id: string
          error?.message: string
          incomplete_details?.reason: string
          usage?.input_tokens: number
          usage?.output_tokens: number
    echo: {style: references}
    ways_round:
      "type: item_reference": >-
        The AI SDK refers to earlier reasoning and text by id, which needs a server that stores them. In the
        application, pass `providerOptions: {openai: {store: false}}`, or use `openai.chat(model)`.
    uses: {json_schema: degraded, tool_choice: degraded}
  anthropic-messages:
    headers: {user-agent: ai-sdk/anthropic/3.0.146}
    body:
      max_tokens: 4096
      system: [{type: text, text: {$text: 80, place: the system block}}]
      messages: [{role: user, content: [{type: text, text: $task}]}]
      tools: [$task_tools]
      tool_choice: {type: auto}
    tool: {name: $name, description: $description, input_schema: *schema, eager_input_streaming: true}
    result: {type: tool_result, tool_use_id: $call_id, content: $result}
    later:
      - {role: assistant, content: [{type: tool_use, id: callfail1, name: get_weather, input: {city: Rome}}]}
      - role: user
        content:
          - {type: tool_result, tool_use_id: callfail1, content: {$text: 60, place: a failed tool result}, is_error: true}
    reader:
      merges: stopped-blocks
      rules: [ending, announced-blocks, deltas-fit-blocks]
      stops_on: [tool_use, end_turn, stop_sequence, pause_turn]
      needs:
        message_start: {message.usage.input_tokens: number}
        content_block_start:
          index: number
          content_block.type: string
          content_block<text>.text: string
          content_block<thinking>.thinking: string
          content_block<tool_use>.id: string
          content_block<tool_use>.input!: object
        content_block_delta:
          delta.type: string
          delta<text_delta>.text: string
          delta<thinking_delta>.thinking: string
          delta<signature_delta>.signature: string
          delta<input_json_delta>.partial_json: string
        content_block_stop: {index: number}
        message_delta: {delta: object, usage.output_tokens: number}
        whole:
          type: message
          content.type: string
          content<thinking>.thinking: string
          content<thinking>.signature: string
          content<tool_use>.id: string
          content<tool_use>.input: object
          usage.input_tokens: number
          usage.output_tokens: number
    echo: {reasoning: true}
    uses: {tool_choice: degraded, stop: degraded}
