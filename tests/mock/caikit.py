"""Caikit's tasks and REST routes. A task takes its inputs and parameters as one flat dict, as gRPC sends them."""

from tests.mock import pooling
from tests.mock.engine import Ask
from tests.mock.fields import CAP, SAMPLING, STOPS, TEXT, check, integer, list_of, one_of, read, require
from tests.mock.messages import Response, encode

PRODUCER = {"producer_id": {"name": "mock", "version": "0.1.0"}}
GENERATION = SAMPLING | {
    "text": TEXT,
    "max_new_tokens?": CAP,
    "min_new_tokens~": integer(0),
    "stop_sequences~": STOPS,
    "decoding_method~": one_of("GREEDY", "SAMPLING"),
    "preserve_input_text?": bool,
}


def start_generation(call, model, fields):
    fields = check(fields, GENERATION, "body", call.engine)
    call.engine.find(model, "chat")
    ask = Ask([fields["text"]], fields.get("max_new_tokens", 20), stops=fields.get("stop_sequences", []))
    ask.at_least = fields.get("min_new_tokens", 0)
    require(ask.at_least <= ask.cap, "min_new_tokens", "must be <= max_new_tokens")
    return call.engine.generate(call, ask)


def finish_reason(generation):
    cut_short = generation.output_tokens < generation.ask.cap
    return generation.reason(length="TOKEN_LIMIT" if cut_short else "MAX_TOKENS", end="EOS_TOKEN", stop="STOP_SEQUENCE")


def text_generation(call, model, fields):
    generation = start_generation(call, model, fields).run()
    return PRODUCER | {"generated_text": generation.text(), **_progress(generation, generation.output_tokens)}


def streaming_text_generation(call, model, fields):
    generation = start_generation(call, model, fields)
    return (
        {"generated_text": piece, "tokens": [{"text": piece, "logprob": -0.5}], "details": _progress(generation, count)}
        for count, (_, piece) in enumerate(generation, 1)
    )


def _progress(generation, count):
    reason = finish_reason(generation) if count == generation.output_tokens else "NOT_FINISHED"
    return {"finish_reason": reason, "generated_tokens": count, "input_token_count": generation.prompt_tokens}


def embedding(call, model, fields):
    fields = check(fields, {"text": TEXT}, "body", call.engine)
    call.engine.find(model, *pooling.EMBEDS)
    vectors, count = pooling.embed(call, [fields["text"]])
    return PRODUCER | {"result": {"data": {"values": vectors[0]}}, "input_token_count": count}


def rerank(call, model, fields):
    fields = check(
        fields, {"query": TEXT, "documents": list_of({"text": TEXT}), "top_n~": integer(0)}, "body", call.engine
    )
    call.engine.find(model, *pooling.RANKS)
    documents = fields["documents"]
    ranking, count = pooling.rank(
        call, fields["query"], [document["text"] for document in documents], fields.get("top_n")
    )
    scores = [
        {"document": documents[index], "index": index, "score": score, "text": documents[index]["text"]}
        for index, score in ranking
    ]
    return PRODUCER | {"result": {"query": fields["query"], "scores": scores}, "input_token_count": count}


def sentence_similarity(call, model, fields):
    fields = check(fields, {"source_sentence": TEXT, "sentences": list_of(TEXT)}, "body", call.engine)
    call.engine.find(model, *pooling.EMBEDS)
    (source, *others), count = pooling.embed(call, [fields["source_sentence"], *fields["sentences"]])
    scores = [min(sum(a * b for a, b in zip(source, other, strict=True)), 1.0) for other in others]
    return PRODUCER | {"result": {"scores": scores}, "input_token_count": count}


def _route(task, inputs):
    def handler(request):
        body = read(request, {"model_id": TEXT, "inputs": inputs, "parameters?": dict})
        fields = body.get("parameters", {}) | ({"text": body["inputs"]} if inputs is str else body["inputs"])
        result = task(request, body["model_id"], fields)
        return result if isinstance(result, dict) else Response(events=result, frame=_frame)

    return handler


def _frame(event):
    name = b"error" if "code" in event else b"message"
    return b"event: %b\r\ndata: %b\r\n\r\n" % (name, encode(event))


TASK_ROUTES = {
    "POST /api/v1/task/text-generation": _route(text_generation, str),
    "POST /api/v1/task/server-streaming-text-generation": _route(streaming_text_generation, str),
    "POST /api/v1/task/embedding": _route(embedding, str),
    "POST /api/v1/task/rerank": _route(rerank, dict),
    "POST /api/v1/task/sentence-similarity": _route(sentence_similarity, dict),
}


def openapi(request):
    paths = {route.split()[1]: {"post": {}} for route in TASK_ROUTES}
    return {"openapi": "3.1.0", "info": {"title": "FastAPI", "version": "0.1.0"}, "paths": paths}


def models(engine):
    modules = {name: "Text Generation" if kind == "chat" else "EmbeddingModule" for name, kind in engine.models.items()}
    entries = [
        {"name": name, "model_path": f"models/{name}", "loaded": engine.ready, "module_metadata": {"name": module}}
        for name, module in modules.items()
    ]
    return {"models": entries}
