"""SGLang's native routes."""

import json

from tests.mock.engine import Ask
from tests.mock.fields import CAP, SAMPLING, TEXT, integer, read
from tests.mock.messages import Refusal, Response
from tests.mock.openai_api import SHARED, forced_length, new_id

PARAMETERS = SAMPLING | {
    "max_new_tokens?": CAP,
    "min_new_tokens~": integer(0),
    "ignore_eos~": bool,
    "stop~": SHARED["stop~"],
    "json_schema~": str,
}


def model_info(request):
    name = request.engine.find(None)
    generates = request.engine.models[name] == "chat"
    return {"model_path": name, "served_model_name": name, "tokenizer_path": name, "is_generation": generates}


def server_info(request):
    engine = request.engine
    return {"version": "1.0.1", "context_length": engine.context, "incremental_streaming_output": engine.incremental}


def generate(request):
    logprobs = {"return_logprob~": bool, "return_text_in_logprobs~": bool, "top_logprobs_num~": integer(0, 20)}
    body = read(request, {"text": TEXT, "sampling_params?": PARAMETERS, "stream?": bool} | logprobs)
    request.engine.find(None, "chat")
    parameters = body.get("sampling_params", {})
    ask = Ask([body["text"]], parameters.get("max_new_tokens", 128), stops=parameters.get("stop", []))
    ask.at_least = forced_length(parameters, "min_new_tokens")
    try:
        ask.schema = json.loads(parameters.get("json_schema", "null"))
    except ValueError:
        raise Refusal(400, "json_schema is not JSON") from None
    generation = request.engine.generate(request, ask)
    top = body.get("top_logprobs_num") if body.get("return_logprob") else None
    if body.get("stream"):
        return Response(events=_events(generation, request.engine.incremental, top))
    return list(_events(generation, incremental=False, top=top))[-2]


def _events(generation, incremental, top):
    meta = {"id": new_id(""), "prompt_tokens": generation.prompt_tokens, "cached_tokens": generation.cached_tokens}
    ending = generation.reason(
        length={"type": "length", "length": generation.output_tokens},
        end={"type": "stop", "matched": 2},
        stop={"type": "stop", "matched": generation.stop},
    )
    text = ""
    for count, (_, piece) in enumerate(generation, 1):
        text = piece if incremental else text + piece
        reason = ending if count == generation.output_tokens else None
        if top:
            meta["output_token_logprobs"] = [[-0.5, 1, "a"]] * (1 if incremental else count)
            meta["output_top_logprobs"] = [[token] * top for token in meta["output_token_logprobs"]]
        yield {"text": text, "meta_info": meta | {"completion_tokens": count, "finish_reason": reason}}
    yield "[DONE]"
