"""Faults that change how the mock turns a request down."""

from tests.mock import error
from tests.mock.messages import Refusal

CHAT = "openai-chat"


def is_inference(request):
    """Discovery's reads are left alone."""
    reads = ("/repository/index", "Index", "Metadata", "Ready", "Live", "Info", "/Check")
    return getattr(request, "method", "POST") == "POST" and not request.path.endswith(reads)


def refusing(replacement, when=lambda request: True):
    """Answer `replacement(request)` wherever a correct server gives a 4xx."""

    def fault(request, answer):
        response = answer(request)
        status = response.status if isinstance(response.status, int) else _http_status(response.status)
        is_refusal = 400 <= status < 500 and status != 405
        return replacement(request) if is_refusal and is_inference(request) and when(request) else response

    return fault


def answering(replacement, when):
    return lambda request, answer: replacement(request) if is_inference(request) and when(request) else answer(request)


def crash(request):
    return error(request, 500)


def raising(status):
    def refuse(request):
        raise Refusal(status, "planted")

    return refuse


def words_in(request):
    return str(request.json).count(" hello")


def cases(result, check):
    return {case for finding in result.findings if finding.check == check for case in finding.cases}


def _http_status(code):
    return 400 if code.name in ("INVALID_ARGUMENT", "NOT_FOUND") else 200
