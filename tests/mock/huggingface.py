"""The native routes of TGI and TEI."""

import re

from tests.mock import pooling
from tests.mock.engine import Ask
from tests.mock.fields import CAP, STOPS, TEXT, as_list, by_type, either, integer, list_of, number, read
from tests.mock.messages import Response

PARAMETERS = {
    "max_new_tokens?": CAP,
    "details?": bool,
    "do_sample?": bool,
    "return_full_text?": bool,
    "temperature~": number(1e-9),
    "top_p~": number(1e-9, 1 - 1e-9),
    "top_k~": integer(1),
    "top_n_tokens~": integer(0, 5),
    "seed~": integer(0),
    "stop~": STOPS,
    "grammar~": by_type(json={"value": dict}),
}
GENERATE = {"inputs": TEXT, "parameters?": PARAMETERS, "stream?": bool}
BATCH_SIZE = 32
BATCH = list_of(TEXT, most=BATCH_SIZE)


def tgi_info(request):
    return {
        "model_id": request.engine.model,
        "max_input_tokens": request.engine.context - 1,
        "max_total_tokens": request.engine.context,
        "max_concurrent_requests": 128,
        "max_stop_sequences": 4,
        "max_client_batch_size": 4,
        "router": "text-generation-router",
        "version": "3.3.6",
    }


def generate(request):
    parameters, generation, echo = _start(request)
    tokens = [_token(piece) for _, piece in generation]
    body = {"generated_text": echo + generation.text()}
    if parameters.get("details"):
        body["details"] = _details(generation) | {"prefill": [], "tokens": tokens}
        if top := parameters.get("top_n_tokens"):
            body["details"]["top_tokens"] = [[token] * top for token in tokens]
    usage = {"x-prompt-tokens": generation.prompt_tokens, "x-generated-tokens": generation.output_tokens}
    return Response(body, headers=usage)


def generate_stream(request):
    parameters, generation, echo = _start(request)
    details = _details(generation) | {"input_length": generation.prompt_tokens} if parameters.get("details") else None

    def events():
        for index, (_, piece) in enumerate(generation, 1):
            event = {"index": index, "token": _token(piece), "generated_text": None, "details": None}
            if top := parameters.get("top_n_tokens"):
                event["top_tokens"] = [event["token"]] * top
            ending = {"generated_text": echo + generation.text(), "details": details}
            yield event | ending if index == generation.output_tokens else event

    return Response(events=events())


def generate_at_root(request):
    if request.json.get("stream") is True:
        return generate_stream(request)
    response = generate(request)
    response.body = [response.body]
    return response


def tokenize(request):
    words = re.finditer(r"\S+", read(request, {"inputs": str})["inputs"])
    return [{"id": i, "text": word[0], "start": word.start(), "stop": word.end()} for i, word in enumerate(words)]


def _start(request):
    body = read(request, GENERATE)
    parameters = body.get("parameters", {})
    ask = Ask([body["inputs"]], parameters.get("max_new_tokens"), stops=parameters.get("stop", []))
    ask.schema = parameters.get("grammar", {}).get("value")
    return parameters, request.engine.generate(request, ask), body["inputs"] * parameters.get("return_full_text", False)


def _token(piece):
    return {"id": sum(piece.encode()), "text": piece, "logprob": -0.5, "special": False}


def _details(generation):
    reason = generation.reason(length="length", end="eos_token", stop="stop_sequence")
    return {"finish_reason": reason, "generated_tokens": generation.output_tokens, "seed": None}


def tei_info(request):
    engine = request.engine
    return {
        "model_id": engine.model,
        "served_model_name": engine.model,
        "model_type": {"reranker": {"id2label": {"0": "LABEL_0"}}}
        if engine.reranker
        else {"embedding": {"pooling": "cls"}},
        "max_input_length": engine.context,
        "max_client_batch_size": BATCH_SIZE,
        "max_batch_tokens": 16384,
        "auto_truncate": False,
        "version": "1.9.3",
    }


def tei_embed(request):
    shape = {"inputs": either(TEXT, BATCH), "truncate?": bool, "normalize~": bool, "dimensions~": pooling.DIMENSIONS}
    body = read(request, shape)
    request.engine.find(None, *pooling.EMBEDS)
    texts = as_list(body["inputs"])
    if body.get("truncate"):
        texts = [" ".join(text.split()[: request.engine.context]) for text in texts]
    vectors, count = pooling.embed(request, texts, body.get("dimensions"))
    return Response(vectors, headers={"x-compute-tokens": count})


def tei_rerank(request):
    body = read(request, {"query": TEXT, "texts": BATCH, "truncate?": bool, "return_text~": bool, "raw_scores~": bool})
    request.engine.find(None, *pooling.RANKS)
    ranking, count = pooling.rank(request, body["query"], body["texts"])
    results = [
        {"index": index, "score": score} | ({"text": body["texts"][index]} if body.get("return_text") else {})
        for index, score in ranking
    ]
    return Response(results, headers={"x-compute-tokens": count})
