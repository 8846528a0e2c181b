"""OpenAI chat and completions."""

import math
import time
import uuid

from tests.mock.engine import Ask
from tests.mock.fields import (
    CAP,
    SAMPLING,
    STOPS,
    TEXT,
    as_list,
    by_type,
    either,
    integer,
    list_of,
    map_of,
    number,
    one_of,
    read,
    require,
)
from tests.mock.messages import Response

VOCABULARY_SIZE = 50_000
CONTENT = either(str, list_of(by_type(text={"text": str})))
TOOLS = list_of({"type": one_of("function"), "function": {"name": TEXT, "description?": str, "parameters?": dict}}, 0)
MESSAGE = {
    "role": one_of("system", "developer", "user", "assistant", "tool"),
    "content?": CONTENT,
    "tool_calls?": list_of({"id": str, "function": {"name": str, "arguments": str}}, 0),
}
SHARED = SAMPLING | {
    "model": TEXT,
    "max_tokens?": CAP,
    "stream?": bool,
    "stream_options~": {"include_usage?": bool, "continuous_usage_stats?": bool},
    "ignore_eos~": bool,
    "min_tokens~": integer(0),
    "stop~": lambda value, *context: STOPS(as_list(value), *context),
    "n~": integer(1, 128),
    "presence_penalty~": number(-2, 2),
    "frequency_penalty~": number(-2, 2),
    "logit_bias~": map_of(number(-100, 100)),
    "response_format~": by_type(text={}, json_object={}, json_schema={"json_schema": {"name": str, "schema": dict}}),
}
CHAT = SHARED | {
    "messages": list_of(MESSAGE),
    "max_completion_tokens~": CAP,
    "logprobs~": bool,
    "top_logprobs~": integer(0, 20),
    "tools~": TOOLS,
    "tool_choice~": either(
        one_of("auto", "none", "required"), {"type": one_of("function"), "function": {"name": TEXT}}
    ),
}
TOKEN_IDS = list_of(integer(0, VOCABULARY_SIZE - 1))
COMPLETIONS = SHARED | {"prompt": either(list_of(TEXT, 1, 1), TOKEN_IDS, TEXT), "logprobs~": integer(0, 20)}


def new_id(prefix):
    return prefix + uuid.uuid4().hex[:16]


def text_of(content):
    return content if isinstance(content, str) else " ".join(str(part.get("text", "")) for part in content)


def turn_text(message):
    """A message as the chat template renders it. Ollama's arguments are an object, and OpenAI's a string."""
    calls = [str(call["function"]["arguments"]) for call in message.get("tool_calls", [])]
    return " ".join([text_of(message.get("content", "")), *calls])


def forced_length(body, minimum="min_tokens"):
    return math.inf if body.get("ignore_eos") else body.get(minimum, 0)


def models(request, **extra):
    engine = request.engine
    owner = engine.flavour.owner.format(model=engine.model)
    entry = {"object": "model", "created": 1790000000, "owned_by": owner} | extra
    listed = [name for name, kind in engine.models.items() if kind != "tensor"]
    return {"object": "list", "data": [{"id": name} | entry for name in listed]}


def chat(request):
    body = read(request, CHAT)
    for message in body["messages"]:
        require("content" in message or "tool_calls" in message, "body.messages.content", "is required")
    choice = body.get("tool_choice", "auto")
    ask = _ask(body, [turn_text(message) for message in body["messages"]])
    ask.chat, ask.cap = True, body.get("max_completion_tokens", ask.cap)
    ask.offer([tool["function"] for tool in body.get("tools", [])])
    ask.tool_choice = choice if isinstance(choice, str) else choice["function"]["name"]
    head = _head(request, body, "chatcmpl-", "chat.completion.chunk" if body.get("stream") else "chat.completion")
    generation = request.engine.generate(request, ask)
    reasoning_key = request.engine.flavour.reasoning_key
    if body.get("stream"):
        return Response(events=_stream(head, body, generation, _chat_deltas(body, generation, reasoning_key)))
    message = {"role": "assistant", "content": None if generation.tool else generation.text()}
    if thoughts := generation.text("reasoning"):
        message[reasoning_key] = thoughts
    if generation.tool:
        message["tool_calls"] = [_tool_call(generation, generation.text("tool"))]
    logprobs = _chat_logprobs(body, [piece for _, piece in generation.steps])
    return _whole(head, generation, {"message": message, "logprobs": logprobs})


def completions(request):
    body = read(request, COMPLETIONS)
    ask = _ask(body, [" ".join(map(str, as_list(body["prompt"])))])
    ask.cap = ask.cap or 16
    head = _head(request, body, "cmpl-", "text_completion")
    generation = request.engine.generate(request, ask)
    if body.get("stream"):
        return Response(events=_stream(head, body, generation, _text_deltas(body, generation)))
    logprobs = _text_logprobs(body, [piece for _, piece in generation.steps])
    return _whole(head, generation, {"text": generation.text(), "logprobs": logprobs})


def _ask(body, turns):
    require(body.get("stream") or "stream_options" not in body, "body.stream_options", "needs stream to be true")
    require(body.get("min_tokens", 0) <= body.get("max_tokens", math.inf), "body.min_tokens", "is above max_tokens")
    for token in body.get("logit_bias", {}):
        known = token.isdecimal() and len(token) < 9 and int(token) < VOCABULARY_SIZE
        require(known, "body.logit_bias", "has a token outside the vocabulary")
    form = body.get("response_format", {"type": "text"})
    schema = form["json_schema"]["schema"] if form["type"] == "json_schema" else {"json_object": {}}.get(form["type"])
    return Ask(
        turns,
        body.get("max_tokens"),
        at_least=forced_length(body),
        stops=body.get("stop", []),
        choices=body.get("n", 1),
        schema=schema,
    )


def _head(request, body, prefix, kind):
    request.engine.find(body["model"], "chat")
    head = {"id": new_id(prefix), "object": kind, "created": int(time.time()), "model": body["model"]}
    fingerprint = request.engine.flavour.fingerprint
    return head | ({"system_fingerprint": fingerprint} if fingerprint else {})


def _usage(generation):
    prompt, output = generation.prompt_tokens, generation.call.output_tokens
    return {
        "prompt_tokens": prompt,
        "completion_tokens": output,
        "total_tokens": prompt + output,
        "prompt_tokens_details": {"cached_tokens": generation.cached_tokens},
    }


def _finish(generation):
    return generation.reason(length="length", end="stop", stop="stop", tool="tool_calls")


def _whole(head, generation, choice):
    generation.run()
    choices = [{"index": i, **choice, "finish_reason": _finish(generation)} for i in range(generation.ask.choices)]
    return head | {"choices": choices, "usage": _usage(generation)}


def _stream(head, body, generation, deltas):
    options = body.get("stream_options", {})
    continuous = options.get("include_usage") and options.get("continuous_usage_stats")
    for delta in deltas:
        for index in range(generation.ask.choices):
            chunk = head | {"choices": [{"index": index, "logprobs": None, "finish_reason": None} | delta]}
            yield chunk | {"usage": _usage(generation)} if continuous else chunk
    if options.get("include_usage"):
        yield head | {"choices": [], "usage": _usage(generation)}
    yield "[DONE]"


def _chat_deltas(body, generation, reasoning_key):
    yield {"delta": {"role": "assistant", "content": ""}}
    called = False
    for kind, piece in generation:
        if kind == "tool":
            call = {"function": {"arguments": piece}} if called else _tool_call(generation, piece)
            called = True
            yield {"delta": {"tool_calls": [{"index": 0} | call]}}
        elif piece:
            key = "content" if kind == "text" else reasoning_key
            yield {"delta": {key: piece}, "logprobs": _chat_logprobs(body, [piece])}
    yield {"delta": {}, "finish_reason": _finish(generation)}


def _text_deltas(body, generation):
    for _, piece in generation:
        if piece:
            yield {"text": piece, "logprobs": _text_logprobs(body, [piece])}
    yield {"text": "", "finish_reason": _finish(generation)}


def _tool_call(generation, arguments):
    return {"id": new_id("call_"), "type": "function", "function": {"name": generation.tool, "arguments": arguments}}


def _candidates(piece, count):
    return {piece + "s" * rank: -0.5 - 2 * rank for rank in range(count)}


def _chat_logprobs(body, pieces):
    def entries(piece, count):
        ranked = _candidates(piece, count).items()
        return [{"token": token, "logprob": logprob, "bytes": list(token.encode())} for token, logprob in ranked]

    if not body.get("logprobs"):
        return None
    top = body.get("top_logprobs", 0)
    return {"content": [entries(piece, 1)[0] | {"top_logprobs": entries(piece, top)} for piece in pieces]}


def _text_logprobs(body, pieces):
    if "logprobs" not in body:
        return None
    return {
        "tokens": pieces,
        "token_logprobs": [-0.5] * len(pieces),
        "top_logprobs": [_candidates(piece, body["logprobs"]) for piece in pieces],
        "text_offset": [len("".join(pieces[:index])) for index in range(len(pieces))],
    }
