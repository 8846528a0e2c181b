"""Recognises the errors that home-made services send under a success status."""

import re
from typing import Any

from infercheck.protocols.core.error_bodies import is_error

_ERROR_KEYS = ("errors", "error_message", "errorMessage", "error_code", "exception", "traceback")
_EXPLANATION_KEYS = ("message", "msg", "detail", "reason")
_STATUS_KEYS = ("status", "status_code", "statusCode")
_ERROR_TEXT = re.compile(r"\s*(\w*(error|exception)\s*:|internal server error|traceback \(most recent)", re.IGNORECASE)


def reports_failure(document: Any) -> bool:
    """Any field may also be a model's output, such as a standard `error` or a `status` that it predicts."""
    match document:
        case str():
            return _ERROR_TEXT.match(document) is not None
        case [dict() as content, int() as status]:
            # FastAPI sends Flask's `return body, 400` as a list, with status 200.
            return bool(content) and 400 <= status < 600
        case [dict() as only]:
            return reports_failure(only)
        case dict():
            return _names_an_error(document) or _has_failed_status(document)
    return False


def _names_an_error(document: dict[str, Any]) -> bool:
    fields = {key: value for key, value in document.items() if not _is_measurement(value) or key == "code"}
    return (
        is_error(fields) or any(fields.get(key) for key in _ERROR_KEYS) or list(fields) == list(document) == ["detail"]
    )


def _is_measurement(value: Any) -> bool:
    return type(value) in (int, float) or (isinstance(value, list) and all(type(each) is float for each in value))


def _has_failed_status(document: dict[str, Any]) -> bool:
    statuses = [document.get(key) for key in _STATUS_KEYS]
    failed = (
        False in (document.get("success"), document.get("ok"))
        or any(isinstance(each, int) and 400 <= each < 600 for each in statuses)
        or str(document.get("status")).lower() in ("error", "fail", "failed", "failure")
    )
    is_explained = any(isinstance(document.get(key), str) for key in _EXPLANATION_KEYS) or "statusCode" in document
    return (failed and is_explained) or document.get("status") == "error"
