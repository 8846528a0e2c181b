"""How each server words a refusal. Every function takes the request and the Refusal."""

from tests.mock.messages import Response

TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    500: "server_error",
    501: "not_supported_error",
    503: "unavailable_error",
}
VLLM_TYPES = {404: "NotFoundError", 500: "InternalServerError", 501: "NotImplementedError", 503: "Service Unavailable"}
MALFORMED = ("json", "schema", "media")


def _type(refusal):
    return TYPES.get(refusal.status, "invalid_request_error")


def _nested(status, message, kind, code):
    return Response({"error": {"message": message, "type": kind, "param": None, "code": code}}, status)


def _fastapi(refusal):
    if refusal.kind == "route":
        return Response({"detail": refusal.message}, refusal.status)
    return Response({"detail": [{"type": "value_error", "loc": ["body"], "msg": refusal.message}]}, 422)


def _anthropic(refusal):
    kind = {500: "api_error", 503: "overloaded_error"}.get(refusal.status, _type(refusal))
    return Response({"type": "error", "error": {"type": kind, "message": refusal.message}}, refusal.status)


def openai(request, refusal):
    code = {"context": "context_length_exceeded", "model": "model_not_found"}.get(refusal.kind)
    return _nested(refusal.status, refusal.message, _type(refusal), code)


def vllm(request, refusal):
    if refusal.kind == "route":
        return _fastapi(refusal)
    if refusal.status == 401:
        return Response({"error": "Unauthorized"}, 401)
    if refusal.kind in MALFORMED:
        return _nested(400, f"1 validation error:\n  {refusal.message}", "Bad Request", 400)
    if "/v1/messages" in request.path:
        return _anthropic(refusal)
    return _nested(refusal.status, refusal.message, VLLM_TYPES.get(refusal.status, "BadRequestError"), refusal.status)


def sglang(request, refusal):
    if refusal.kind == "route" or (refusal.kind in MALFORMED and request.path.endswith("/systemone")):
        return _fastapi(refusal)
    if "/v1/messages" in request.path:
        return _anthropic(refusal)
    kind = VLLM_TYPES.get(refusal.status, "BadRequestError")
    response = _nested(refusal.status, refusal.message, kind, refusal.status)
    if not request.path.endswith(("/generate", "/responses")):
        response.body = {"object": "error"} | response.body["error"]
    return response


def tgi(request, refusal):
    if refusal.kind in ("route", "auth"):
        return Response(status=refusal.status)
    if refusal.kind in ("json", "media"):
        return Response(refusal.message, refusal.status)
    if refusal.status == 400:
        return Response({"error": f"Input validation error: {refusal.message}", "error_type": "validation"}, 422)
    kind = {404: "validation", 422: "validation", 429: "overloaded", 503: "healthcheck"}.get(
        refusal.status, "generation"
    )
    return Response({"error": refusal.message, "error_type": kind}, refusal.status)


def tei(request, refusal):
    if refusal.kind in ("route", "auth", "json", "media"):
        return tgi(request, refusal)
    status, message = 422 if refusal.status == 400 else refusal.status, refusal.message
    if refusal.kind == "mismatch":
        embeds = refusal.details["wanted"] == "embedding"
        status, message = 424, "Model is not an embedding model" if embeds else "model is not a re-ranker model"
    kind = {404: "Validation", 422: "Validation", 429: "Overloaded", 503: "Unhealthy"}.get(status, "Backend")
    if request.path.endswith("/embeddings"):
        return Response({"message": message, "code": status, "type": kind}, status)
    return Response({"error": message, "error_type": kind}, status)


def ollama(request, refusal):
    if refusal.kind == "route":
        return Response("404 page not found" if refusal.status == 404 else "405 method not allowed", refusal.status)
    if "/v1/messages" in request.path:
        return _anthropic(refusal)
    if "/v1/" in request.path:
        return _nested(refusal.status, refusal.message, _type(refusal), None)
    return plain(request, refusal)


def llamacpp(request, refusal):
    if refusal.kind == "route":
        return Response({"error": {"code": 404, "message": "File Not Found", "type": "not_found_error"}}, 404)
    error = {"code": refusal.status, "message": refusal.message, "type": _type(refusal)}
    if refusal.kind == "context":
        error |= {"type": "exceed_context_size_error"} | refusal.details
    return Response({"error": error}, refusal.status)


def kserve(request, refusal):
    if refusal.kind == "route" or (refusal.kind in MALFORMED and "/v1/models/" not in request.path):
        return _fastapi(refusal)
    if "/openai/" in request.path and refusal.kind not in ("model", "unready"):
        return _nested(refusal.status, refusal.message, "BadRequestError", str(refusal.status))
    return plain(request, refusal)


def caikit(request, refusal):
    if refusal.kind == "route":
        return _fastapi(refusal)
    status = 422 if refusal.kind in MALFORMED else refusal.status
    return Response({"details": refusal.message, "code": status, "id": "0" * 32}, status)


def plain(request, refusal):
    return Response({"error": refusal.message}, refusal.status)
