"""The gRPC methods of Triton, Caikit and TGIS. Messages are dicts that leave out unset fields."""

from tests.mock import caikit, tensors
from tests.mock.fields import TEXT, check, list_of, require
from tests.mock.flavours import CAIKIT_TRAITS, TRITON_SERVER, TRITON_TRAITS, Flavour
from tests.mock.messages import Refusal, Response


def model_ready(call):
    tensors.find(call.engine, call.json.get("name", ""), call.json.get("version"))
    return {"ready": call.engine.ready}


def model_metadata(call):
    name = tensors.find(call.engine, call.json.get("name", ""), call.json.get("version"))
    return tensors.metadata(call.engine, name) if call.engine.metadata else {"name": name}


def model_infer(call):
    message = call.json
    name = tensors.find(call.engine, message.get("model_name", ""), message.get("model_version"))
    parameters = {key: next(iter(value.values()), None) for key, value in message.get("parameters", {}).items()}
    body = check(message | {"parameters": parameters}, tensors.INFER, "request", call.engine)
    tensor, raws = body["inputs"][0], message.get("raw_input_contents", [])
    contents = tensor.get("contents", {})
    require(len(raws) + bool(contents) == 1, "the input", "needs either contents or one raw_input_contents entry")
    texts = [item.decode(errors="replace") for item in contents.get("bytes_contents", [])]
    tensor["data"] = contents.get("fp32_contents", texts)
    output = tensors.infer(call, name, body, raws[0] if raws else None)
    raw = tensors.pack(output)
    del output["data"]
    return {
        "model_name": name,
        "model_version": "1",
        "id": message.get("id"),
        "outputs": [output],
        "raw_output_contents": [raw],
    }


def model_stream_infer(call):
    try:
        return Response(events=[{"infer_response": model_infer(call)}])
    except Refusal as refusal:
        if call.headers.get("triton_grpc_error") == "true":
            raise
        return Response(events=[{"error_message": refusal.message}])


def caikit_method(task):
    def method(call):
        require("mm-model-id" in call.headers, "the metadata", "must hold mm-model-id")
        result = task(call, call.headers["mm-model-id"], call.json)
        if task is caikit.embedding:
            result["result"] = {"data_npfloat32sequence": result["result"]["data"]}
        return result if isinstance(result, dict) else Response(events=result)

    return method


def _tgis_model(call):
    return call.engine.find(call.json.get("model_id") or call.headers.get("mm-model-id"), "chat")


def _tgis_start(call, request):
    params = call.json.get("params", {})
    fields = params.get("sampling", {}) | params.get("stopping", {}) | request
    return caikit.start_generation(call, _tgis_model(call), fields)


def _tgis_ending(generation):
    return {"stop_reason": caikit.finish_reason(generation), "stop_sequence": generation.stop}


def _tgis_tokens(call, pieces):
    wanted = call.json.get("params", {}).get("response", {})
    top = [{"text": "a", "logprob": -0.5}] * wanted.get("top_n_tokens", 0)
    tokens = [{"text": piece, "logprob": -0.5, "top_tokens": top} for piece in pieces]
    return {"tokens": tokens} if wanted.get("generated_tokens") else {}


def tgis_generate(call):
    requests = check(call.json, {"requests": list_of({"text": TEXT})}, "request", call.engine)["requests"]
    generations = [_tgis_start(call, request).run() for request in requests]
    responses = [
        {"text": g.text(), "generated_token_count": g.output_tokens, "input_token_count": g.prompt_tokens}
        | _tgis_ending(g)
        | _tgis_tokens(call, [piece for _, piece in g.steps])
        for g in generations
    ]
    return {"responses": responses}


def tgis_generate_stream(call):
    generation = _tgis_start(call, call.json.get("request", {}))

    def events():
        yield {"input_token_count": generation.prompt_tokens}
        for count, (_, piece) in enumerate(generation, 1):
            ending = _tgis_ending(generation) if count == generation.output_tokens else {}
            yield {"text": piece, "generated_token_count": count} | ending | _tgis_tokens(call, [piece])

    return Response(events=events())


def tgis_tokenize(call):
    _tgis_model(call)
    split = [request.get("text", "").split() for request in call.json.get("requests", [])]
    wanted = call.json.get("return_tokens", False)
    return {"responses": [{"token_count": len(words), "tokens": words * wanted} for words in split]}


def tgis_model_info(call):
    _tgis_model(call)
    return {"max_sequence_length": call.engine.context, "max_new_tokens": call.engine.context - 1}


def _service(name, **methods):
    return {f"/{name}/{method}": handler for method, handler in methods.items()}


def _error(call, refusal):
    return Response(refusal.message, refusal.status)


GRPC_FLAVOURS = {
    "triton": Flavour(
        _service(
            "inference.GRPCInferenceService",
            ServerLive=lambda call: {"live": True},
            ServerReady=lambda call: {"ready": call.engine.ready},
            ServerMetadata=lambda call: dict(TRITON_SERVER),
            RepositoryIndex=lambda call: {"models": tensors.index(call.engine)},
            ModelReady=model_ready,
            ModelMetadata=model_metadata,
            ModelInfer=model_infer,
            ModelStreamInfer=model_stream_infer,
        ),
        _error,
        **TRITON_TRAITS,
    ),
    "caikit": Flavour(
        _service(
            "caikit.runtime.Nlp.NlpService",
            TextGenerationTaskPredict=caikit_method(caikit.text_generation),
            ServerStreamingTextGenerationTaskPredict=caikit_method(caikit.streaming_text_generation),
            EmbeddingTaskPredict=caikit_method(caikit.embedding),
            RerankTaskPredict=caikit_method(caikit.rerank),
            SentenceSimilarityTaskPredict=caikit_method(caikit.sentence_similarity),
        )
        | _service("caikit.runtime.info.InfoService", GetModelsInfo=lambda call: caikit.models(call.engine)),
        _error,
        **CAIKIT_TRAITS,
    ),
    "tgis": Flavour(
        _service(
            "fmaas.GenerationService",
            Generate=tgis_generate,
            GenerateStream=tgis_generate_stream,
            Tokenize=tgis_tokenize,
            ModelInfo=tgis_model_info,
        ),
        _error,
        **CAIKIT_TRAITS | {"models": lambda engine: {engine.model: "chat"}},
    ),
}
