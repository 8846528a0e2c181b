"""llama.cpp's native routes."""

from tests.mock import openai_api
from tests.mock.engine import Ask
from tests.mock.fields import CAP, SAMPLING, STOPS, TEXT, integer, read
from tests.mock.messages import Refusal, Response

COMPLETION = SAMPLING | {
    "prompt": TEXT,
    "n_predict?": CAP,
    "max_tokens?": CAP,
    "stream?": bool,
    "ignore_eos~": bool,
    "n_probs~": integer(0),
    "stop~": STOPS,
    "json_schema~": dict,
}


def models(request):
    context = request.engine.context
    listed = [{"name": name, "model": name, "capabilities": ["completion"]} for name in request.engine.models]
    return {"models": listed} | openai_api.models(request, meta={"n_ctx": context, "n_ctx_train": context * 16})


def props(request):
    engine = request.engine
    return {
        "default_generation_settings": {"n_ctx": engine.context, "params": {}},
        "total_slots": engine.slots or 4,
        "model_alias": engine.model,
        "model_path": f"{engine.model}.gguf",
        "build_info": "b9222",
        "chat_template": "",
        "endpoint_metrics": True,
    }


def tokenize(request):
    return {"tokens": list(range(len(read(request, {"content": str})["content"].split())))}


def only_with(flag, kinds, handler):
    """A route that answers 501 unless the server has a model of one of the kinds."""

    def gated(request):
        if not set(kinds) & set(request.engine.models.values()):
            raise Refusal(501, f"This server does not support {flag}. Start it with `--{flag}`", "unsupported")
        return handler(request)

    return gated


def completion(request):
    body = read(request, COMPLETION)
    model = request.engine.find(None, "chat")
    ask = Ask([body["prompt"]], body.get("n_predict", body.get("max_tokens")), stops=body.get("stop", []))
    ask.at_least, ask.schema = openai_api.forced_length({"ignore_eos": body.get("ignore_eos")}), body.get("json_schema")
    generation = request.engine.generate(request, ask)
    prompt, output, cached = generation.prompt_tokens, generation.output_tokens, generation.cached_tokens
    ending = {
        "index": 0,
        "content": "",
        "stop": True,
        "stop_type": generation.reason(length="limit", end="eos", stop="word"),
        "stopping_word": generation.stop or "",
        "truncated": prompt + output >= request.engine.context,
        "model": model,
        "tokens_evaluated": prompt,
        "tokens_predicted": output,
        "tokens_cached": prompt + output - 1,
        "timings": {"cache_n": cached, "prompt_n": prompt - cached, "predicted_n": output},
    }

    def likely(tokens):
        token = {"id": 1, "token": "a", "logprob": -0.5}
        top = body.get("n_probs")
        return {"completion_probabilities": [token | {"top_logprobs": [token] * top}] * tokens} if top else {}

    def events():
        for count, (_, piece) in enumerate(generation, 1):
            counts = {"tokens_predicted": count, "tokens_evaluated": prompt}
            yield {"index": 0, "content": piece, "stop": False} | counts | likely(1)
        yield ending

    if body.get("stream"):
        return Response(events=events())
    return ending | {"content": generation.run().text()} | likely(output)
