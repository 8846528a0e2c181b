"""Writes the same made-up traffic as each tool logs it."""

import json
from datetime import UTC, datetime
from typing import NamedTuple

EPOCH_S = 1_800_000_000
KEY = "sk-never-to-be-sent"
FERRY = {
    "type": "function",
    "function": {
        "name": "next_ferry",
        "description": "Finds the next crossing.",
        "parameters": {"type": "object", "properties": {"quay": {"type": "string"}}, "required": ["quay"]},
    },
}


class Asked(NamedTuple):
    at_s: float
    messages: list
    prompt_tokens: int = 30
    output_tokens: int = 6
    settings: dict = {}
    session: str = "s"

    @property
    def body(self):
        return {"messages": self.messages, **self.settings}


def says(role, content):
    return {"role": role, "content": content}


TRAFFIC = [
    Asked(0, [says("system", "You sell tickets."), says("user", "One to Skerry.")], 30, 6, {"temperature": 0.25}),
    Asked(0.25, [says("user", "Is it windy?"), says("assistant", "A little."), says("user", "Will it sail?")], 50, 9),
    Asked(0.5, [says("user", "When is the last boat?")], 20, 4, {"tools": [FERRY], "max_tokens": 64}, "t"),
]


def iso(at_s):
    return datetime.fromtimestamp(EPOCH_S + at_s, UTC).isoformat()


def litellm(each):
    start = EPOCH_S + each.at_s
    return {
        **{"call_type": "acompletion", "status": "success", "model": "vendor/x", "model_group": "m", "cache_hit": None},
        **{"startTime": start, "completionStartTime": start + 0.125, "endTime": start + 0.5},
        **{"prompt_tokens": each.prompt_tokens, "completion_tokens": each.output_tokens, "session_id": each.session},
        "messages": each.messages,
        "model_parameters": each.settings | {"stream": True, "extra_headers": {"authorization": KEY}},
    }


def litellm_spend(each, with_text=True):
    sent = each.body | {"api_key": KEY, "metadata": {"headers": {"authorization": KEY}}, "litellm_trace_id": "t"}
    times = {"startTime": 0, "completionStartTime": 0.125, "endTime": 0.5}
    row = {key: value for key, value in litellm(each).items() if key != "model_parameters"}
    row |= {name: iso(each.at_s + after_s).replace("T", " ")[:-6] for name, after_s in times.items()}
    return row | {"messages": "{}", "proxy_server_request": json.dumps(sent if with_text else {})}


def langfuse(each):
    tools = {"tools": each.settings["tools"]} if "tools" in each.settings else {}
    return {
        **{"type": "GENERATION", "traceId": each.session, "model": "m", "level": "DEFAULT"},
        **{"startTime": iso(each.at_s), "endTime": iso(each.at_s + 0.5)},
        "input": {"messages": each.messages, **tools} if tools else each.messages,
        "modelParameters": {"max_tokens": "inf"} | {k: str(v) for k, v in each.settings.items() if k != "tools"},
        "usageDetails": {"input": 1, "input_cached_tokens": each.prompt_tokens - 1, "output": each.output_tokens},
    }


def langfuse_blob(each):
    names = {"startTime": "start_time", "endTime": "end_time", "traceId": "trace_id", "model": "provided_model_name"}
    names |= {"modelParameters": "model_parameters", "usageDetails": "usage_details"}
    row = {names.get(key, key): value for key, value in langfuse(each).items()}
    return {key: json.dumps(value) if isinstance(value, dict | list) else value for key, value in row.items()}


def _attributes(each):
    settings = {f"gen_ai.request.{key}": value for key, value in each.settings.items() if key != "tools"}
    usage = {"gen_ai.usage.input_tokens": each.prompt_tokens, "gen_ai.usage.output_tokens": each.output_tokens}
    return {"gen_ai.request.model": "m", "gen_ai.conversation.id": each.session} | settings | usage


def otlp(each):
    parts = [{"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in each.messages]
    attributes = _attributes(each) | {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(parts)}
    if tools := each.settings.get("tools"):
        attributes["gen_ai.tool.definitions"] = json.dumps([{"type": "function"} | tool["function"] for tool in tools])
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue"}
    span = {
        "spanId": "1",
        "startTimeUnixNano": str(round((EPOCH_S + each.at_s) * 1e9)),
        "endTimeUnixNano": str(round((EPOCH_S + each.at_s + 0.5) * 1e9)),
        "attributes": [
            {"key": key, "value": {kinds[type(value)]: str(value) if type(value) is int else value}}
            for key, value in attributes.items()
        ],
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def openllmetry(each):
    attributes = _attributes(each)
    for number, message in enumerate(each.messages):
        attributes |= {f"gen_ai.prompt.{number}.{key}": value for key, value in message.items()}
    for number, tool in enumerate(each.settings.get("tools", ())):
        function = tool["function"] | {"parameters": json.dumps(tool["function"]["parameters"])}
        attributes |= {f"llm.request.functions.{number}.{key}": value for key, value in function.items()}
    times = {"start_time": iso(each.at_s), "end_time": iso(each.at_s + 0.5)}
    return {"name": "openai.chat", "context": {"span_id": "0x1"}, **times, "attributes": attributes}


def har(each):
    usage = {"prompt_tokens": each.prompt_tokens, "completion_tokens": each.output_tokens}
    stream = f'data: {{"choices": []}}\n\ndata: {json.dumps({"usage": usage})}\n\ndata: [DONE]\n\n'
    request = {
        "method": "POST",
        "url": f"https://llm.invalid/openai/deployments/m/chat/completions?api-key={KEY}",
        "headers": [{"name": "authorization", "value": KEY}],
        "postData": {"text": json.dumps(each.body | {"model": "m"})},
    }
    response = {"status": 200, "content": {"text": stream}}
    return {"startedDateTime": iso(each.at_s), "time": 500, "request": request, "response": response}


def home_made(each):
    usage = {"in": each.prompt_tokens, "out": each.output_tokens}
    return {"@when": iso(each.at_s), "call": {"body": each.body, "headers": {"x-api-key": KEY}}, "used": [usage]}


HOME_MADE_COLUMNS = {"time": '"@when"', "request": "call.body", "prompt_tokens": "used[0].in"}
HOME_MADE_COLUMNS["output_tokens"] = "used[0].out"


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)
