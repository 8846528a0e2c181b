"""Recognises the errors that home-made services send under a success status.

Any field may also be a model's output, such as a `status` that it predicts or the `errors` that it found. So a weak
sign counts only where nothing that could be an answer stands beside it, or where it is worded as a failure.
"""

import re
from http import HTTPStatus
from typing import Any

from infercheck.protocols.core.error_bodies import is_error

_ERROR_KEYS = ("error_message", "errorMessage", "error_code", "exception", "traceback")
_MESSAGE_KEYS = ("message", "Message", "msg", "detail")
_EXPLANATION_KEYS = (*_MESSAGE_KEYS, "reason")
_STATUS_KEYS = ("status", "status_code", "statusCode")
_ENVELOPE_KEY = re.compile(
    r"errors?|success|ok|code|type|title|path|loc|locations|source|extensions|field|model|version|service"
    r"|(\w*[_-])?(id|time|timestamp|version|elapsed|latency|duration|took)([_-]\w*)?|\w*(Id|Time|Name)|model_name"
)
_ERROR_PHRASES = "|".join(re.escape(status.phrase) for status in HTTPStatus if status >= 400 and " " in status.phrase)
_ERROR_TEXT = re.compile(r"\s*(\w*(error|exception)\s*:|internal server error|traceback \(most recent)", re.IGNORECASE)
_ERROR_SENTENCE = re.compile(
    rf"\W*(\d{{3}}\W*)?(({_ERROR_PHRASES}|forbidden|unauthori[sz]ed|error|failed)\s*([.:!(]|$)|(failed|unable) to \w"
    r"|error (while|during|\w+ing)\b|an? (\w+ )?(error|exception) (has )?occurred|something went wrong"
    r"|(invalid|missing) (authentication|api key|input|request|field|parameter|json))"
    r"|.{0,40}\b(out of memory|(request|upstream|backend|connection|inference) (has )?(timed out|timeout|refused)"
    r"|(internal|server|unexpected) (server )?error|(inference|prediction|request) failed|rate limit exceeded"
    r"|(model|service|server|backend)\b.{0,30}\b(not (loaded|ready|found|available)|unavailable|overloaded))",
    re.IGNORECASE,
)


def reports_failure(document: Any) -> bool:
    match document:
        case str():
            return _ERROR_TEXT.match(document) is not None
        case [dict() as content, int() as status]:
            # FastAPI sends Flask's `return body, 400` as a list, with status 200.
            return bool(content) and 400 <= status < 600
        case [dict() as only]:
            return reports_failure(only)
        case dict():
            return _names_an_error(document) or _lists_errors(document) or _explains_a_failure(document)
    return False


def _names_an_error(document: dict[str, Any]) -> bool:
    fields = {key: value for key, value in document.items() if not _is_measurement(value) or key == "code"}
    return (
        is_error(fields) or any(fields.get(key) for key in _ERROR_KEYS) or list(fields) == list(document) == ["detail"]
    )


def _is_measurement(value: Any) -> bool:
    return type(value) in (int, float) or (isinstance(value, list) and all(type(each) is float for each in value))


def _has_output(document: dict[str, Any]) -> bool:
    """Whether a field that no envelope has holds anything."""
    keys = (key for key, value in document.items() if value not in (None, "", [], {}))
    return any(key not in (*_EXPLANATION_KEYS, *_STATUS_KEYS) and not _ENVELOPE_KEY.fullmatch(key) for key in keys)


def _is_worded_as_a_failure(value: Any) -> bool:
    if isinstance(value, dict):
        return any(_is_worded_as_a_failure(value.get(key)) for key in _EXPLANATION_KEYS)
    return isinstance(value, str) and bool(_ERROR_TEXT.match(value) or _ERROR_SENTENCE.match(value))


def _lists_errors(document: dict[str, Any]) -> bool:
    errors = document.get("errors")
    if not errors or _is_measurement(errors):
        return False
    entries = errors if isinstance(errors, list) else [errors]
    describes_the_input = isinstance(errors, list) and any(isinstance(e, dict) and _has_output(e) for e in entries)
    return any(map(_is_worded_as_a_failure, entries)) or not (_has_output(document) or describes_the_input)


def _explains_a_failure(document: dict[str, Any]) -> bool:
    word, has_output = str(document.get("status")).lower(), _has_output(document)
    statuses = [document.get(key) for key in _STATUS_KEYS]
    is_explained = any(isinstance(document.get(key), str) for key in _EXPLANATION_KEYS) or "statusCode" in document
    if word == "error" or (is_explained and any(isinstance(each, int) and 400 <= each < 600 for each in statuses)):
        return True
    says_it_failed = any(document.get(key) is False for key in ("success", "ok")) or word in ("failed", "failure")
    if _is_worded_as_a_failure(document):
        return says_it_failed or word == "fail" or not has_output
    # An inspection says `fail`, and gives a `reason`.
    return says_it_failed and not has_output and any(isinstance(document.get(key), str) for key in _MESSAGE_KEYS)
