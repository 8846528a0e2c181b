"""OpenTelemetry's spans: their attributes as plain fields, and the request that a GenAI span recorded."""

import re
from typing import Any

from infercheck.inputs.traffic.bodies import EMBEDDINGS, Logged, from_parts
from infercheck.inputs.traffic.fields import Row, objects_in, unpacked

SPAN_ID = "span_id | context.span_id"
ATTRIBUTES = "attributes | SpanAttributes | tags"

_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_REQUEST = "gen_ai.request."


def with_attributes(span: Row) -> dict[str, Any]:
    return span.cells | _flat(span.json(ATTRIBUTES))


def _flat(attributes: Any, prefix: str = "") -> dict[str, Any]:
    """OTLP and Jaeger list the attributes, the SDKs' exporters map them, and some stores nest them at each dot."""
    if isinstance(attributes, list):
        return {str(each.get("key")): _plain(each.get("value")) for each in objects_in(attributes)}
    flat: dict[str, Any] = {}
    for key, value in attributes.items() if isinstance(attributes, dict) else ():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _plain(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(value.items()), ("", None))
    values = inner.get("values") if isinstance(inner, dict) else None
    if kind.startswith("array"):
        return [_plain(each) for each in objects_in(values)]
    return _flat(objects_in(values)) if kind.startswith("kvlist") else inner


def span_request(span: Row) -> Logged:
    if span.text("gen_ai.operation.name | llm.request.type | openinference.span.kind").startswith("embedding"):
        return Logged(None, EMBEDDINGS)
    messages = (
        span.json("gen_ai.input.messages | ai.prompt.messages")
        or _numbered(span, "gen_ai.prompt.")
        or _numbered(span, "llm.input_messages.")
        or _in_events(span)
        or span.json("gen_ai.prompt")
    )
    if not messages:
        return Logged(None, None)
    settings = {key.removeprefix(_REQUEST): value for key, value in span.cells.items() if key.startswith(_REQUEST)}
    settings["system"] = span.json("gen_ai.system_instructions")
    settings["tools"] = (
        span.json("gen_ai.tool.definitions | ai.prompt.tools | gen_ai.request.tools")
        or _numbered(span, "llm.request.functions.")
        or [tool.get("json_schema") for tool in objects_in(_numbered(span, "llm.tools."))]
        or None
    )
    if span.text("gen_ai.output.type") == "json":
        settings.setdefault("response_format", {"type": "json_object"})
    return from_parts(messages, span.get("llm.invocation_parameters"), settings)


def _numbered(span: Row, prefix: str) -> Any:
    """Rebuilds the list that OpenLLMetry and OpenInference spread over keys such as `gen_ai.prompt.0.role`."""
    tree: dict[str, Any] = {}
    for key in [key for key in span.cells if key.startswith(prefix)]:
        steps = key.removeprefix(prefix).replace("contents", "content").split(".")[:8]
        *parents, leaf = [
            step for step in steps if step not in ("message", "tool_call", "tool", "message_content")
        ] or [""]
        node = tree
        for step in parents:
            if not isinstance(node.get(step), dict):
                node[step] = {}
            node = node[step]
        node[leaf] = span.cells[key]
    return _with_lists(tree) if tree else None


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=lambda key: (len(key), key))]
    if {"id", "name", "arguments"} <= node.keys():
        node = {"id": node["id"], "function": {"name": node["name"], "arguments": node["arguments"]}}
    typed = {"type": "function"} if "function" in node else {}
    return typed | {key: _with_lists(value) for key, value in node.items()}


def _in_events(span: Row) -> Any:
    """Earlier versions of the conventions put the messages in the span's events."""
    messages = []
    for event in objects_in(span.json("events")):
        fields = _flat(event.get("attributes"))
        if whole := fields.get("gen_ai.input.messages") or fields.get("gen_ai.prompt"):
            return whole
        if role := _MESSAGE_EVENT.fullmatch(str(event.get("name"))):
            content = unpacked(fields.get("gen_ai.event.content"))
            content = content if isinstance(content, dict) else {"content": fields.get("content")}
            messages.append({"role": role[1]} | content)
    return messages
