"""`http-json` with the user's sample request, whose answer only the model can interpret."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from infercheck.protocols.core.error_bodies import PARSE_ERRORS, message_of, parse
from infercheck.protocols.core.exchange import media_type
from infercheck.protocols.core.fields import ABSENT, field_paths, get_field
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Model, RequestSpec
from infercheck.protocols.http_json.errors import reports_failure

HTTP_JSON = "http-json"

_MOST_FIELDS = 12
_TEXT_TYPES = ("text/plain", "text/csv")
_OUTPUT_KEYS = ("predictions", "outputs")
"""MLflow's and TensorFlow Serving's. What stands beside them, such as an id or a duration, is not the answer."""


class PlainJson(Protocol):
    name = HTTP_JSON
    listing = HTTP_JSON
    path = "{path}"
    reports_usage = False
    reports_finish = False
    names_model = False


class Sample(PlainJson):
    task = Task.INFER

    def applies_to(self, model: Model) -> bool:
        return model.path is not None and model.template is None

    def body(self, model: Model, spec: RequestSpec) -> Any:
        return _varied(model.sample, spec) if spec.variation else model.sample

    def read_body(self, body: bytes, headers: Mapping[str, str], at: float, reply: Reply) -> None:
        try:
            answer = reply.document = parse(body)
        except PARSE_ERRORS:
            # Ray Serve sends a string as plain text, and SageMaker containers often answer in CSV.
            if media_type(headers) not in _TEXT_TYPES or body.lstrip().startswith((b"{", b"[", b"<")):
                raise
            answer = body.decode()
        if reports_failure(answer):
            reply.add_error(message_of(body), "an error body")
        else:
            self.read(answer, at, reply)

    def read(self, document: Any, at: float, reply: Reply) -> None:
        named = (document[key] for key in _OUTPUT_KEYS if isinstance(document, dict) and key in document)
        answer = next(named, document)
        # An empty list under a name can be an answer, as when a detector finds nothing. Only nulls never are.
        parts = list(answer.values()) if isinstance(answer, dict) else answer if isinstance(answer, list) else [answer]
        if any(part is not None for part in parts) and answer != "":
            reply.predictions = answer

    def invalid_requests(self, model: Model) -> tuple[InvalidRequest, ...]:
        return tuple(invalid for path in _paths(model.sample) for invalid in _mistakes_at(model.sample, path))


def _paths(sample: Any) -> list[str]:
    """The outer fields first. The empty path is the sample itself. A name with a dot in it cannot be addressed."""
    paths = (path for path in islice(field_paths(sample), 1000) if get_field(sample, path) is not ABSENT)
    return ["", *sorted(paths, key=lambda path: path.count("."))[:_MOST_FIELDS]]


def _mistakes_at(sample: Any, path: str) -> Iterator[InvalidRequest]:
    value, name = (get_field(sample, path), f"`{path}`") if path else (sample, "the body")
    parent = get_field(sample, path.rpartition(".")[0]) if "." in path else sample
    if path and isinstance(parent, dict):
        # One of several fields may well be optional.
        is_the_input = parent is sample and len(sample) == 1
        yield InvalidRequest(f"{name} missing", {path: ABSENT}, unanswerable=is_the_input)
        yield InvalidRequest(f"{name} null", {path: None}, unanswerable=is_the_input)
    if path and isinstance(value, str) and value:
        yield InvalidRequest(f"{name} is an empty string", {path: ""})
    if isinstance(value, list) and value:
        yield InvalidRequest(f"{name} is an empty list", {path: []})
        if len(value) > 1 and _is_row(value):
            yield InvalidRequest(f"{name} is a short row", {path: value[:-1]})
        elif _is_row(value[0]) and len(value[0]) > 1:
            yield InvalidRequest(f"{name} has rows of different widths", {path: [value[0], value[0][:-1]]})


def _is_row(value: Any) -> bool:
    is_flat = isinstance(value, list) and not any(isinstance(each, list | dict) for each in value)
    return is_flat and any(type(each) in (int, float) for each in value)


def _varied(value: Any, spec: RequestSpec) -> Any:
    """Changes sentences and decimal numbers. Single words and integers may be categories or ids, so they stay."""
    if isinstance(value, dict):
        return {key: _varied(inner, spec) for key, inner in value.items()}
    if isinstance(value, list):
        return [_varied(inner, spec) for inner in value]
    if isinstance(value, float):
        return value / spec.variation
    return f"{value} {spec.prompt}" if isinstance(value, str) and value.count(" ") > 1 else value
