"""Does tasks with the real Python libraries, as their own guides show. Runs in the recipe `python-clients`.

Each line of input is a task, and gets one line of output. `tasks.py` describes both and judges the output.
"""

import asyncio
import json
import sys
from types import SimpleNamespace

import agents
import anthropic
import openai
import pydantic_ai
from langchain_core.tools import tool as langchain_tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

TIMEOUT_S = 240
ran = []


class Place(BaseModel):
    city: str


class Nothing(BaseModel):
    pass


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    ran.append(city)
    return "It is 18 degrees and sunny."


def get_time() -> str:
    """Get the current time."""
    ran.append("time")
    return "It is noon."


TOOLS = {"get_weather": (get_weather, Place), "get_time": (get_time, Nothing)}


def run_tool(name, arguments):
    return TOOLS[name][0](**arguments)


def settings(task, path="/v1"):
    return {"base_url": task.url + path, "api_key": task.key, "max_retries": 0, "timeout": TIMEOUT_S}


def openai_tools():
    return [
        openai.pydantic_function_tool(model, name=name, description=function.__doc__)
        for name, (function, model) in TOOLS.items()
    ]


def opening(task):
    return [{"role": "system", "content": task.system}, {"role": "user", "content": task.prompt}]


def openai_chat(task):
    chat, messages = openai.OpenAI(**settings(task)).chat.completions, opening(task)
    if task.kind == "json_schema":
        return chat.parse(model=task.model, messages=messages, response_format=Place).choices[0].message.parsed.city
    request = {"model": task.model, "messages": messages, "tools": openai_tools()}
    request |= {"tool_choice": "required"} if task.kind == "tool_choice" else {}
    for _ in range(task.rounds):
        if task.stream:
            with chat.stream(**request) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = chat.create(**request).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = run_tool(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return None


def openai_responses(task):
    responses = openai.OpenAI(**settings(task)).responses
    if task.kind == "json_schema":
        return responses.parse(model=task.model, input=task.prompt, text_format=Place).output_parsed.city
    if task.kind == "previous_response":
        first = responses.create(model=task.model, input=task.system, max_output_tokens=64)
        return responses.create(model=task.model, input=task.prompt, previous_response_id=first.id).output_text
    items = [{"role": "user", "content": task.prompt}]
    tools = [{"type": "function", **tool["function"]} for tool in openai_tools()]
    request = {"model": task.model, "instructions": task.system, "input": items, "tools": tools}
    request |= {"tool_choice": "required"} if task.kind == "tool_choice" else {}
    for _ in range(task.rounds):
        if task.stream:
            with responses.stream(**request) as stream:
                response = stream.get_final_response()
        else:
            response = responses.create(**request)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        items += response.output
        for call in calls:
            result = run_tool(call.name, json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    return None


def anthropic_messages(task):
    client, messages = anthropic.Anthropic(**settings(task, "")).messages, [{"role": "user", "content": task.prompt}]
    system = [{"type": "text", "text": task.system, "cache_control": {"type": "ephemeral"}}]
    request = {"model": task.model, "system": system, "messages": messages}
    if task.kind == "json_schema":
        return client.parse(**request, max_tokens=1024, output_format=Place).parsed_output.city
    request["tools"] = [
        {"name": name, "description": function.__doc__, "input_schema": model.model_json_schema()}
        for name, (function, model) in TOOLS.items()
    ]
    if task.kind == "token_count":
        counted, usage = client.count_tokens(**request).input_tokens, client.create(**request, max_tokens=16).usage
        used = usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        return "close" if abs(counted - used) < used / 4 else f"{counted} tokens counted and {used} used"
    request |= {"max_tokens": 1024} | ({"tool_choice": {"type": "any"}} if task.kind == "tool_choice" else {})
    for _ in range(task.rounds):
        if task.stream:
            with client.stream(**request) as stream:
                message = stream.get_final_message()
        else:
            message = client.create(**request)
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": run_tool(block.name, block.input)}
            for block in message.content
            if block.type == "tool_use"
        ]
        if not results:
            return "".join(block.text for block in message.content if block.type == "text")
        messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    return None


def langchain(task):
    model = ChatOpenAI(model=task.model, use_responses_api=task.protocol == "openai-responses", **settings(task))
    messages = opening(task)
    if task.kind == "json_schema":
        return model.with_structured_output(Place).invoke(messages).city
    tools = {name: langchain_tool(function) for name, (function, _) in TOOLS.items()}
    model = model.bind_tools(list(tools.values()), tool_choice="required" if task.kind == "tool_choice" else None)
    for _ in range(task.rounds):
        first, *later = model.stream(messages) if task.stream else [model.invoke(messages)]
        message = sum(later, first)
        if not message.tool_calls:
            return message.text
        messages += [message, *(tools[call["name"]].invoke(call) for call in message.tool_calls)]
    return None


async def openai_agents(task):
    kind = agents.OpenAIChatCompletionsModel if task.protocol == "openai-chat" else agents.OpenAIResponsesModel
    async with openai.AsyncOpenAI(**settings(task)) as client:
        agent = agents.Agent(name="assistant", model=kind(task.model, client))
        if task.kind == "json_schema":
            return (await agents.Runner.run(agent.clone(output_type=Place), task.prompt)).final_output.city
        if task.kind == "previous_response":
            first = await agents.Runner.run(agent, task.system)
            return (
                await agents.Runner.run(agent, task.prompt, previous_response_id=first.last_response_id)
            ).final_output
        agent = agent.clone(instructions=task.system, tools=[agents.function_tool(each) for each, _ in TOOLS.values()])
        if task.kind == "tool_choice":
            forced = agents.ModelSettings(tool_choice="required")
            agent = agent.clone(model_settings=forced, tool_use_behavior="stop_on_first_tool")
        if not task.stream:
            return (await agents.Runner.run(agent, task.prompt, max_turns=task.rounds)).final_output
        result = agents.Runner.run_streamed(agent, task.prompt, max_turns=task.rounds)
        await drain(None, result.stream_events())
        return result.final_output


async def drain(_, events):
    async for _ in events:
        pass


async def pydantic(task):
    is_anthropic = task.protocol == "anthropic-messages"
    client = anthropic.AsyncAnthropic(**settings(task, "")) if is_anthropic else openai.AsyncOpenAI(**settings(task))
    if is_anthropic:
        model = AnthropicModel(task.model, provider=AnthropicProvider(anthropic_client=client))
    else:
        kind = OpenAIChatModel if task.protocol == "openai-chat" else OpenAIResponsesModel
        model = kind(task.model, provider=OpenAIProvider(openai_client=client))
    async with client:
        if task.kind == "json_schema":
            agent = pydantic_ai.Agent(model, output_type=pydantic_ai.NativeOutput(Place), retries=0)
            return (await agent.run(task.prompt)).output.city
        if task.kind == "tool_choice":  # Its usual way to get a typed result is to force a call.
            ran.append((await pydantic_ai.Agent(model, output_type=Place, retries=0).run(task.prompt)).output.city)
            return None
        agent = pydantic_ai.Agent(model, instructions=task.system, tools=[each for each, _ in TOOLS.values()])
        limits = pydantic_ai.UsageLimits(request_limit=task.rounds)
        handler = drain if task.stream else None
        return (await agent.run(task.prompt, usage_limits=limits, event_stream_handler=handler)).output


DRIVERS = {
    "openai-python": lambda task: (openai_chat if task.protocol == "openai-chat" else openai_responses)(task),
    "anthropic-python": anthropic_messages,
    "langchain": langchain,
    "openai-agents": lambda task: asyncio.run(openai_agents(task)),
    "pydantic-ai": lambda task: asyncio.run(pydantic(task)),
}


def main():
    agents.set_tracing_disabled(True)
    output, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        task = SimpleNamespace(**json.loads(line))
        ran.clear()
        try:
            outcome = {"text": DRIVERS[task.client](task)}
        except Exception as error:
            outcome = {"error": f"{type(error).__name__}: {error}", "status": getattr(error, "status_code", None)}
        print(json.dumps(outcome | {"ran": ran}), file=output, flush=True)


if __name__ == "__main__":
    main()
