"""KServe V1, the Open Inference Protocol over REST, and Triton's extensions to it."""

from tests.mock import tensors
from tests.mock.engine import Ask
from tests.mock.fields import CAP, SAMPLING, TEXT, check, integer, read, require
from tests.mock.messages import Refusal, Response, encode
from tests.mock.openai_api import forced_length

GENERATE_PARAMETERS = SAMPLING | {"max_tokens?": CAP, "ignore_eos~": bool, "min_tokens~": integer(0), "stop~": TEXT}


def model_names(request):
    return {"models": list(request.engine.models)}


def model_ready(request, model):
    name = request.engine.find(model)
    request.engine.check_ready()
    return {"name": name, "ready": True}


def predict(request, model):
    request.engine.find(model, "tensor")
    return {"predictions": tensors.add_rows(request, read(request, {"instances": list})["instances"])}


def explain(request, model):
    return predict(request, model) | {"explanations": request.json["instances"]}


def kserve_metadata(request, model):
    engine = request.engine
    name = engine.find(model)
    published = engine.metadata and engine.models[name] == "tensor"
    described = tensors.metadata(engine, name) if published else {"name": name, "inputs": [], "outputs": []}
    return described | {"versions": None, "platform": ""}


def kserve_infer(request, model):
    request.engine.find(model, "tensor")
    return infer(request, model)


def no_versions(request, **_):
    raise Refusal(501, "Model versioning not supported yet.", "unsupported")


def triton_ready(request, model=None, version=None):
    tensors.find(request.engine, model, version)
    if not request.engine.ready:
        raise Refusal(400, "Model version not ready", "unready")
    return b""


def triton_metadata(request, model, version=None):
    return tensors.metadata(request.engine, tensors.find(request.engine, model, version))


def infer(request, model, version=None):
    name = tensors.find(request.engine, model, version)
    body = read(request, tensors.INFER)
    size = body["inputs"][0].get("parameters", {}).get("binary_data_size")
    require((size or 0) == len(request.binary), "binary_data_size", "does not match the bytes sent")
    output = tensors.infer(request, name, body, None if size is None else request.binary)
    reply = {"model_name": name, "model_version": "1", "outputs": [output]} | (
        {"id": body["id"]} if "id" in body else {}
    )
    wishes = [wanted.get("parameters", {}).get("binary_data") for wanted in body.get("outputs", [])]
    if not any([*wishes, body.get("parameters", {}).get("binary_data_output")]):
        return reply
    raw = tensors.pack(output)
    del output["data"]
    output["parameters"] = {"binary_data_size": len(raw)}
    header = encode(reply)
    headers = {"content-type": "application/octet-stream", "inference-header-content-length": len(header)}
    return Response(header + raw, headers=headers)


def generate(request, model, version=None):
    head, generation = _start(request, model, version)
    return head | {"text_output": generation.run().text()}


def generate_stream(request, model, version=None):
    head, generation = _start(request, model, version)
    return Response(events=(head | {"text_output": piece} for _, piece in generation))


def _start(request, model, version):
    name = tensors.find(request.engine, model, version, "chat")
    body = read(request, {"text_input": TEXT, "parameters?": dict, "stream?": bool})
    # Triton passes top-level fields to the model too.
    parameters = check(body | body.get("parameters", {}), GENERATE_PARAMETERS, "parameters", request.engine)
    ask = Ask([body["text_input"]], parameters.get("max_tokens", 16), at_least=forced_length(parameters))
    ask.stops = [parameters["stop"]] if "stop" in parameters else []
    return {"model_name": name, "model_version": "1"}, request.engine.generate(request, ask)
