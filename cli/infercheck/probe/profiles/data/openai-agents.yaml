# `Runner.run_streamed` and `Runner.run`, on each of the SDK's two model classes.
name: openai-agents
version: 0.30.0
kind: library
protocols:
  openai-chat:
    headers: &headers {user-agent: Agents/Python 0.30.0, accept: application/json, x-stainless-lang: python}
    body:
      messages: [{role: system, content: {$text: 80, place: the system message}}, {role: user, content: $task}]
      tools: [$task_tools]
    tool: {type: function, function: {name: $name, description: $description, parameters: $schema, strict: true}}
    result: {role: tool, tool_call_id: $call_id, content: $result}
    reader:
      merges: by-index
      rules: [call-ids, distinct-call-ids]
      needs:
        chunk: {choices?.index: integer}
        whole: {choices.message.tool_calls?.type: function, choices.message.tool_calls?.function.arguments: string}
    uses: {json_schema: degraded, tool_choice: degraded}
  openai-responses:
    headers: *headers
    body:
      include: []
      instructions: {$text: 80, place: the instructions}
      input: [{role: user, content: $task}]
      tools: [$task_tools]
    tool: {type: function, name: $name, description: $description, parameters: $schema, strict: true}
    result: {type: function_call_output, call_id: $call_id, output: $result}
    reader:
      merges: from-last-event
      rules: [ending, call-ids, distinct-call-ids]
      needs:
        response.output_item.done: {item: object}
        response.completed: {response.output: list, response.output<message>.content: list}
        whole: {output<message>.content: list}
    echo: {style: verbatim}
    uses: {json_schema: degraded, tool_choice: degraded, previous_response: degraded}
