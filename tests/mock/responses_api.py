"""The OpenAI Responses API."""

import itertools
import time

from tests.mock.engine import Ask
from tests.mock.fields import CAP, SAMPLING, TEXT, by_type, either, integer, list_of, one_of, read, require
from tests.mock.messages import Response, named_sse
from tests.mock.openai_api import forced_length, new_id, text_of

CONTENT = either(str, list_of(by_type(input_text={"text": str}, output_text={"text": str})))
ITEM = either(
    by_type(
        function_call={"name": str, "arguments": str},
        function_call_output={"output": CONTENT},
        reasoning={},
        item_reference={"id": TEXT},
    ),
    {"role": one_of("system", "developer", "user", "assistant"), "content": CONTENT},
)
FUNCTION = {"name": TEXT, "parameters?": dict}
BODY = SAMPLING | {
    "model": TEXT,
    "input": either(TEXT, list_of(ITEM)),
    "instructions?": str,
    "previous_response_id~": TEXT,
    "max_output_tokens?": CAP,
    "stream?": bool,
    "top_logprobs~": integer(0, 20),
    "ignore_eos~": bool,
    "tools~": list_of(by_type(function=FUNCTION, namespace={"tools": list_of(FUNCTION)}, web_search={}), 0),
    "tool_choice~": either(one_of("auto", "none", "required"), {"type": one_of("function"), "name": TEXT}),
    "text~": {"format?": by_type(text={}, json_object={}, json_schema={"name": str, "schema": dict})},
}
DELTAS = {"text": "output_text", "reasoning": "reasoning_text", "tool": "function_call_arguments"}


def responses(request):
    body = read(request, BODY)
    request.engine.find(body["model"], "chat")
    ask, earlier = _ask(body), body.get("previous_response_id")
    if earlier:
        require(earlier in request.engine.stored, "body.previous_response_id", "names no stored response")
        ask.turns[:0] = request.engine.stored[earlier]
    generation = request.engine.generate(request, ask)
    events = ({"sequence_number": i} | event for i, event in enumerate(_events(body, generation)))
    return Response(events=events, frame=named_sse) if body.get("stream") else list(events)[-1]["response"]


def _ask(body):
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    turns = [text_of(item.get("content") or item.get("output") or item.get("arguments", "")) for item in items]
    form = body.get("text", {}).get("format", {"type": "text"})
    choice = body.get("tool_choice", "auto")
    return Ask(
        [body.get("instructions", ""), *turns],
        body.get("max_output_tokens"),
        chat=True,
        at_least=forced_length({"ignore_eos": body.get("ignore_eos")}),
        schema=form["schema"] if form["type"] == "json_schema" else {"json_object": {}}.get(form["type"]),
        tool_choice=choice if isinstance(choice, str) else choice["name"],
    ).offer([each for tool in body.get("tools", []) for each in tool.get("tools", [tool]) if "name" in each])


def _events(body, generation):
    head = {"id": new_id("resp_"), "object": "response", "created_at": int(time.time()), "model": body["model"]}
    generation.call.engine.stored[head["id"]] = [*generation.ask.turns, generation.text() or generation.text("tool")]
    head |= {"error": None, "incomplete_details": None, "parallel_tool_calls": True}
    head |= {"tool_choice": body.get("tool_choice", "auto"), "tools": body.get("tools", [])}
    for name in ("response.created", "response.in_progress"):
        yield {"type": name, "response": head | {"status": "in_progress", "output": [], "usage": None}}
    status = "incomplete" if generation.finish == "length" else "completed"
    output = []
    for kind, steps in itertools.groupby(generation, key=lambda step: step[0]):
        output.append((yield from _item_events(generation, kind, steps, len(output), status, body.get("top_logprobs"))))
    usage = {
        "input_tokens": generation.prompt_tokens,
        "input_tokens_details": {"cached_tokens": generation.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": generation.output_tokens,
        "output_tokens_details": {"reasoning_tokens": len(generation.text("reasoning").split())},
        "total_tokens": generation.prompt_tokens + generation.output_tokens,
    }
    details = {"reason": "max_output_tokens"} if status == "incomplete" else None
    ending = {"status": status, "incomplete_details": details, "output": output, "usage": usage}
    yield {"type": f"response.{status}", "response": head | ending}


def _item_events(generation, kind, steps, index, status, top):
    token = {"token": "a", "logprob": -0.5, "bytes": [97]}
    logprobs = [token | {"top_logprobs": [token] * top}] if top else []
    text, place = generation.text(kind), {"item_id": new_id("item_"), "output_index": index}
    part = {"type": DELTAS[kind], "text": text} | ({"annotations": []} if kind == "text" else {})
    if kind == "tool":
        item = {"type": "function_call", "call_id": new_id("call_"), "name": generation.tool, "arguments": ""}
    else:
        item = {"type": "message", "role": "assistant"} if kind == "text" else {"type": "reasoning", "summary": []}
        item["content"], place["content_index"] = [], 0
    item |= {"id": place["item_id"], "status": "in_progress"}
    yield {"type": "response.output_item.added", "output_index": index, "item": item}
    if kind != "tool":
        yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
    extra = {"logprobs": logprobs} if kind == "text" else {}
    for _, piece in steps:
        if extra:
            part = part | {"logprobs": part.get("logprobs", []) + logprobs}
        yield {"type": f"response.{DELTAS[kind]}.delta", **place, "delta": piece, **extra}
    yield {"type": f"response.{DELTAS[kind]}.done", **place, "arguments" if kind == "tool" else "text": text, **extra}
    if kind != "tool":
        yield {"type": "response.content_part.done", **place, "part": part}
    done = item | {"status": status} | ({"arguments": text} if kind == "tool" else {"content": [part]})
    yield {"type": "response.output_item.done", "output_index": index, "item": done}
    return done
