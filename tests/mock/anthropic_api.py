"""The Anthropic Messages API."""

import itertools
import json

from tests.mock.engine import Ask
from tests.mock.fields import CAP, SAMPLING, STOPS, TEXT, by_type, either, integer, list_of, number, one_of, read
from tests.mock.messages import Response, named_sse
from tests.mock.openai_api import CONTENT, new_id, text_of

BLOCK = by_type(
    text={"text": str}, thinking={}, tool_use={"name": str, "input": dict}, tool_result={"tool_use_id": str}
)
PROMPT = {
    "model": TEXT,
    "messages": list_of({"role": one_of("user", "assistant", "system"), "content": either(str, list_of(BLOCK))}),
    "system?": CONTENT,
}
BODY = (
    SAMPLING
    | PROMPT
    | {
        "max_tokens": CAP,
        "stream?": bool,
        "temperature~": number(0, 1),
        "min_tokens~": integer(0),
        "stop_sequences~": STOPS,
        "output_config~": {"format?": by_type(json_schema={"schema": dict})},
        "tools~": list_of({"name": TEXT, "input_schema": dict}, 0),
        "tool_choice~": by_type(auto={}, none={}, any={}, tool={"name": TEXT}),
    }
)
DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "tool": ("input_json_delta", "partial_json"),
}


def count_tokens(request):
    body = read(request, PROMPT | {"tools~": BODY["tools~"]})
    return {"input_tokens": len(_ask(request, body).offer(body.get("tools", []), "input_schema").words())}


def messages(request):
    body = read(request, BODY)
    ask = _ask(request, body)
    choice = body.get("tool_choice", {"type": "auto"})
    ask.cap, ask.stops, ask.at_least = body["max_tokens"], body.get("stop_sequences", []), body.get("min_tokens", 0)
    ask.schema = body.get("output_config", {}).get("format", {}).get("schema")
    ask.offer(body.get("tools", []), "input_schema")
    ask.tool_choice = {"any": "required", "tool": choice.get("name")}.get(choice["type"], choice["type"])
    generation = request.engine.generate(request, ask)
    head = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": body["model"]}
    if body.get("stream"):
        return Response(events=_events(head, generation), frame=named_sse)
    kinds = dict.fromkeys(kind for kind, _ in generation)
    content = [_block(generation, kind, generation.text(kind)) for kind in kinds]
    return head | {"content": content, **_ending(generation), "usage": _usage(generation)}


def _ask(request, body):
    request.engine.find(body["model"], "chat")
    contents = [body.get("system", ""), *(message["content"] for message in body["messages"])]
    return Ask([_rendered(content) for content in contents], chat=True)


def _rendered(content):
    if isinstance(content, str):
        return content
    return " ".join(
        text_of(block.get("text") or block.get("content") or str(block.get("input", ""))) for block in content
    )


def _block(generation, kind, text):
    if kind == "tool":
        arguments = json.loads(text) if text and generation.finish == "tool" else {}
        return {"type": "tool_use", "id": new_id("toolu_"), "name": generation.tool, "input": arguments}
    return {"type": "text", "text": text} if kind == "text" else {"type": "thinking", "thinking": text, "signature": ""}


def _ending(generation):
    reason = generation.reason(length="max_tokens", end="end_turn", stop="stop_sequence", tool="tool_use")
    return {"stop_reason": reason, "stop_sequence": generation.stop}


def _usage(generation):
    return {
        "input_tokens": generation.prompt_tokens - generation.cached_tokens,
        "cache_read_input_tokens": generation.cached_tokens,
        "output_tokens": generation.call.output_tokens,
    }


def _events(head, generation):
    opening = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": _usage(generation)}
    yield {"type": "message_start", "message": head | opening}
    for index, (kind, steps) in enumerate(itertools.groupby(generation, key=lambda step: step[0])):
        yield {"type": "content_block_start", "index": index, "content_block": _block(generation, kind, "")}
        delta_type, key = DELTAS[kind]
        for _, piece in steps:
            if piece:
                yield {"type": "content_block_delta", "index": index, "delta": {"type": delta_type, key: piece}}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": _ending(generation), "usage": {"output_tokens": generation.output_tokens}}
    yield {"type": "message_stop"}
