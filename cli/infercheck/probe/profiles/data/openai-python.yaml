# A hand-written tool loop on `.stream()` and `.create()`, which appends the library's own objects to the conversation.
name: openai-python
version: 3.76.1
kind: library
protocols:
  openai-chat:
    headers: &headers
      user-agent: OpenAI/Python 3.76.1
      accept: application/json
      x-stainless-lang: python
      x-stainless-package-version: 3.76.1
      x-stainless-retry-count: "0"
    body:
      messages: [{role: system, content: {$text: 80, place: the system message}}, {role: user, content: $task}]
      tools: [$task_tools]
    unstreamed: {stream: false}
    tool: {type: function, function: {name: $name, description: $description, parameters: $schema, strict: true}}
    result: {role: tool, tool_call_id: $call_id, content: $result}
    reader:
      merges: by-position
      joins: [role, id, name]
      rules: [labelled-chunks]
      needs:
        chunk: {choices: list, choices.index: integer, choices.delta: object, choices.delta.tool_calls?.function: object}
        whole: {choices.message.tool_calls?.function.arguments: string}
    echo:
      style: verbatim
      defaults:
        assistant: {content: null, refusal: null, annotations: null, audio: null, function_call: null, parsed: null}
    uses:
      json_schema: breaks
      json_object: degraded
      stop: degraded
      choices: degraded
      logprobs: degraded
      tool_choice: degraded
      max_completion_tokens: degraded
  openai-responses:
    headers: *headers
    body:
      instructions: {$text: 80, place: the instructions}
      input: [{role: user, content: $task}]
      tools: [$task_tools]
    tool: {type: function, name: $name, description: $description, parameters: $schema, strict: true}
    result: {type: function_call_output, call_id: $call_id, output: $result}
    reader:
      merges: from-last-event
      rules: [opening, ending, one-response-id, deltas-by-index, steady-item-ids, distinct-call-ids]
      needs:
        response.output_item.added: {item<message>.content: list, item<function_call>.arguments: string}
        response.content_part.added: {part.type: string, part<output_text>.text: string}
        response.created: {response: object}
        response.in_progress: {response: object}
        response.output_text.delta: {delta: string}
        response.function_call_arguments.delta: {delta: string}
        response.completed: {response.output?<message>.content: list}
        whole: {output<message>.content: list}
    echo: {style: verbatim}
    uses: {json_schema: breaks, previous_response: breaks, tool_choice: degraded}
