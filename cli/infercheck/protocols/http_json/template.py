"""`http-json` for a text model: the request comes from a template, and JMESPath expressions read the reply."""

from collections.abc import Iterator, Mapping
from typing import Any

import jmespath
import msgspec

from infercheck.inputs.body_template import PLACEHOLDER
from infercheck.protocols.core.error_bodies import message_of
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import ABSENT
from infercheck.protocols.core.framing import NdjsonSplitter, SseSplitter
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.reply import Count, Reply
from infercheck.protocols.core.request_spec import BodyTemplate, Model, Option, RequestSpec
from infercheck.protocols.http_json.errors import reports_failure
from infercheck.protocols.http_json.sample import PlainJson

_ANY_TEMPLATE = BodyTemplate({}, "@", stream="sse")


class Templated(PlainJson):
    """What it can do depends on the template, so each model gets an instance of its own from `for_model`."""

    variant = "template"
    task = Task.GENERATE

    def __init__(self, template: BodyTemplate = _ANY_TEMPLATE) -> None:
        self._body = template.body
        self._fields = dict(_placeholders(template.body))
        self._text = jmespath.compile(template.text)
        self._event_text = jmespath.compile(template.event_text or template.text)
        self._prompt_tokens, self._output_tokens, self._finish = (
            jmespath.compile(each or "`null`")
            for each in (template.prompt_tokens, template.output_tokens, template.finish)
        )
        self.splitter = {"sse": SseSplitter, "ndjson": NdjsonSplitter}[template.stream] if template.stream else None
        self.options = frozenset({Option.TEMPERATURE} if "temperature" in self._fields else ())
        self.reports_usage = bool(template.prompt_tokens and template.output_tokens)
        self.reports_finish = template.finish is not None
        self.takes_messages = "messages" in self._fields
        self.names_model = "model" in self._fields
        self.max_tokens_field = self._fields.get("max_tokens")
        self.required = tuple(self._fields[name] for name in ("prompt", "messages") if name in self._fields)

    def applies_to(self, model: Model) -> bool:
        return model.template is not None

    def for_model(self, model: Model) -> Protocol:
        return Templated(model.template) if model.template else self

    def body(self, model: Model, spec: RequestSpec) -> Any:
        values = {
            "prompt": spec.flat_prompt,
            "messages": [{"role": message.role, "content": message.text} for message in spec.messages],
            "max_tokens": spec.max_tokens,
            "temperature": spec.options.get(Option.TEMPERATURE, ABSENT),
            "stream": spec.stream,
            "model": model.name,
        }
        return _filled(self._body, values)

    def wrap(self, model: Model, body: Any, stream: bool) -> Request:
        always_streams = self.streams and "stream" not in self._fields
        return super().wrap(model, body, stream or always_streams)

    def read(self, document: Any, at: float, reply: Reply) -> None:
        text = self._text.search(document)
        if text is None and not reports_failure(document):
            raise ValueError(f"the template's `text`, {self._text.expression}, matches nothing")
        self._take(document, text, at, reply)

    def read_chunk(self, document: Any, at: float, reply: Reply) -> None:
        self._take(document, self._event_text.search(document), at, reply)

    def _take(self, document: Any, text: Any, at: float, reply: Reply) -> None:
        if not text and reports_failure(document):
            reply.add_error(message_of(msgspec.json.encode(document)), "an error in place of the text")
            return
        if not isinstance(text, str | None):
            raise ValueError("the template's expression for the text matches something that is not a string")
        reply.add_output(at, text)
        if (count := self._prompt_tokens.search(document)) is not None:
            reply.prompt_tokens = msgspec.convert(count, Count)
        if (count := self._output_tokens.search(document)) is not None:
            reply.output_tokens = msgspec.convert(count, Count)
        if finish := self._finish.search(document):
            reply.ended = True
            if isinstance(finish, str):
                reply.add_finish(finish)


def _placeholders(node: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yields the name of each placeholder, with the dotted path of the field that holds it."""
    if isinstance(node, str):
        yield from ((name, path) for name in PLACEHOLDER.findall(node))
    elif isinstance(node, dict | list):
        for key, inner in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _placeholders(inner, f"{path}.{key}" if path else str(key))


def _filled(node: Any, values: Mapping[str, Any]) -> Any:
    """A placeholder that stands alone keeps its value's type, and its field is left out if there is no value."""
    if isinstance(node, dict):
        return {key: value for key, inner in node.items() if (value := _filled(inner, values)) is not ABSENT}
    if isinstance(node, list):
        return [value for inner in node if (value := _filled(inner, values)) is not ABSENT]
    if not isinstance(node, str):
        return node
    if alone := PLACEHOLDER.fullmatch(node):
        return values[alone[1]]
    return PLACEHOLDER.sub(lambda found: _as_text(values[found[1]]), node)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is ABSENT else msgspec.json.encode(value).decode()
