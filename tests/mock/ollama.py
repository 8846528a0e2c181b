"""Ollama's native routes."""

import json

from tests.mock import pooling
from tests.mock.engine import Ask
from tests.mock.fields import CAP, SAMPLING, STOPS, TEXT, TEXTS, as_list, either, integer, list_of, one_of, read
from tests.mock.messages import Response, ndjson
from tests.mock.openai_api import TOOLS, turn_text

MOMENT = "2026-01-01T00:00:00Z"
DETAILS = {"format": "gguf", "family": "llama", "families": ["llama"], "parameter_size": "135M"}
SHARED = {
    "model": TEXT,
    "stream?": bool,
    "truncate?": bool,
    "think?": either(bool, str),
    "options?": SAMPLING | {"num_predict?": CAP, "num_ctx?": CAP, "stop~": STOPS},
    "logprobs~": bool,
    "top_logprobs~": integer(0, 20),
    "format~": either(one_of("json"), dict),
}
NO_IMAGES = {"images?": list_of(str, 0, 0)}
MESSAGE = {"role": one_of("system", "user", "assistant", "tool"), "content": str} | NO_IMAGES


def tags(request):
    return {"models": [_entry(request, name) | {"modified_at": MOMENT} for name in request.engine.models]}


def ps(request):
    running = {"size_vram": 0, "expires_at": MOMENT, "context_length": request.engine.context}
    return {"models": [_entry(request, name) | running for name in request.engine.loaded]}


def show(request):
    name = request.engine.find(read(request, {"model": TEXT})["model"])
    # The trained length, which is not the limit in force.
    info = {"general.architecture": "llama", "llama.context_length": request.engine.context * 16}
    capabilities = _entry(request, name)["capabilities"]
    return {"capabilities": capabilities, "parameters": "", "template": "", "details": DETAILS, "model_info": info}


def _entry(request, name):
    capabilities = ["completion", "tools"] if request.engine.models[name] == "chat" else ["embedding"]
    entry = {"name": name, "model": name, "size": 270_000_000, "digest": "0" * 64}
    return entry | {"details": DETAILS, "capabilities": capabilities}


def embed(request):
    body = read(request, {"model": TEXT, "input": TEXTS, "truncate?": bool, "dimensions~": pooling.DIMENSIONS})
    request.engine.find(body["model"], *pooling.EMBEDS)
    vectors, count = pooling.embed(request, as_list(body["input"]), body.get("dimensions"))
    return {"model": body["model"], "embeddings": vectors, "total_duration": 1000, "prompt_eval_count": count}


def chat(request):
    body = read(request, SHARED | {"messages": list_of(MESSAGE), "tools~": TOOLS})
    ask = Ask([turn_text(message) for message in body["messages"]])
    ask.offer([tool["function"] for tool in body.get("tools", [])])
    return _answer(request, body, ask, lambda text, extra: {"message": {"role": "assistant", "content": text} | extra})


def generate(request):
    body = read(request, SHARED | NO_IMAGES | {"prompt": TEXT, "system?": str, "raw?": bool})
    ask = Ask([body.get("system", ""), body["prompt"]])
    return _answer(request, body, ask, lambda text, extra: {"response": text} | extra)


def _answer(request, body, ask, wrap):
    request.engine.find(body["model"], "chat")
    options = body.get("options", {})
    ask.cap, ask.stops, ask.chat = options.get("num_predict"), options.get("stop", []), not body.get("raw")
    ask.schema = {} if body.get("format") == "json" else body.get("format")
    generation = request.engine.generate(request, ask)
    head = {"model": body["model"], "created_at": MOMENT}
    calls = {}
    if generation.finish == "tool":
        calls["tool_calls"] = [
            {"function": {"name": generation.tool, "arguments": json.loads(generation.text("tool"))}}
        ]
    ending = {
        "done": True,
        "done_reason": "length" if generation.finish == "length" else "stop",
        "total_duration": 3000,
        "load_duration": 1000,
        "prompt_eval_count": generation.prompt_tokens,
        "prompt_eval_duration": 1000,
        "eval_count": generation.output_tokens,
        "eval_duration": 1000,
    }

    def likely(tokens):
        token = {"token": "a", "logprob": -0.5}
        top = [token] * body.get("top_logprobs", 0)
        return {"logprobs": [token | {"top_logprobs": top}] * tokens} if body.get("logprobs") else {}

    def lines():
        for kind, piece in generation:
            if piece and kind != "tool":
                output = wrap(piece, {}) if kind == "text" else wrap("", {"thinking": piece})
                yield head | output | likely(1) | {"done": False}
        if calls:
            yield head | wrap("", calls) | {"done": False}
        yield head | wrap("", {}) | ending

    if body.get("stream", True):
        return Response(events=lines(), frame=ndjson)
    thoughts = generation.run().text("reasoning")
    ending |= likely(generation.output_tokens)
    return head | wrap(generation.text(), calls | ({"thinking": thoughts} if thoughts else {})) | ending
