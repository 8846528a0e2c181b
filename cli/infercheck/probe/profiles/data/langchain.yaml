# langchain-openai's `ChatOpenAI.bind_tools`, with `.stream()` and `.invoke()`.
name: langchain
version: 1.8.11
kind: library
protocols:
  openai-chat:
    headers: &headers {user-agent: OpenAI/Python 3.76.1, accept: application/json, x-stainless-lang: python}
    body:
      messages: [{role: system, content: {$text: 80, place: the system message}}, {role: user, content: $task}]
      tools: [$task_tools]
    unstreamed: {stream: false}
    tool: {type: function, function: {name: $name, description: $description, parameters: $schema}}
    result: {role: tool, tool_call_id: $call_id, content: $result}
    reader:
      merges: by-index-and-id
      joins: [name]
      rules: [call-ids]
      needs:
        whole: {choices.message.role: assistant, choices.message.tool_calls?.function.arguments: string}
    uses: {json_schema: degraded, stop: degraded, tool_choice: degraded, max_completion_tokens: degraded}
  openai-responses:
    headers: *headers
    body:
      input:
        - {type: message, role: system, content: {$text: 80, place: the system message}}
        - {type: message, role: user, content: $task}
      tools: [$task_tools]
    unstreamed: {stream: false}
    tool: {type: function, name: $name, description: $description, parameters: $schema, strict: false}
    result: {type: function_call_output, call_id: $call_id, output: $result}
    reader:
      merges: all-from-deltas
      rules: [announced-calls, call-ids]
      needs:
        response.created: {response: object}
        response.output_item.added: {output_index: integer, item: object}
        response.function_call_arguments.delta: {delta: string}
        response.function_call_arguments.done: {"arguments?": string}
        response.output_item.done: {item: object, "item<function_call>.arguments?": string}
        response.completed:
          response.output: list
          response.output<message>.content: list
          response.output<function_call>.name: string
          response.output<function_call>.arguments: string
        whole: {output<message>.content: list}
    echo: {style: verbatim, defaults: {function_call: {id: null}}}
    uses: {json_schema: degraded, tool_choice: degraded}
