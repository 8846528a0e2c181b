"""Faults of servers and gateways, each planted in a proxy before a real server on which every library works."""

import json
from contextlib import contextmanager
from itertools import count

import httpx

from tests.mock import MockServer, Response, drop_events, edit_events, error
from tests.mock.messages import named_sse, sse
from tests.mock.tampering import changing, editing, ignoring, objects_in, omitting, only_streamed
from tests.real.clients.tasks import CHAT, MESSAGES, RESPONSES

_HOP_HEADERS = ("host", "content-length", "connection", "accept-encoding", "transfer-encoding")


@contextmanager
def planted(upstream, fault):
    """Yields the URL of a proxy to the URL `upstream` that has this fault, or none."""
    no_reuse = httpx.Limits(max_keepalive_connections=0)  # The upstream closes idle connections when it likes.
    with httpx.Client(base_url=upstream, timeout=120, trust_env=False, limits=no_reuse) as client:

        def on_posts(request, answer):
            return fault(request, answer) if fault and request.method == "POST" else answer(request)

        with MockServer("generic", faults=[on_posts, lambda request, _: _forward(client, request)]) as proxy:
            yield proxy.url


def _forward(client, request):
    headers = {name: value for name, value in request.headers.items() if name not in _HOP_HEADERS}
    body = request.raw if request.problem else json.dumps(request.json).encode()
    sent = client.build_request(request.method, request.path, params=request.query, headers=headers, content=body)
    reply = client.send(sent, stream=True)
    kind = reply.headers.get("content-type", "text/plain")
    if "event-stream" in kind:
        return Response(events=_events(reply), frame=sse if "completions" in request.path else named_sse)
    content = reply.read()
    return Response(json.loads(content) if "json" in kind else content, reply.status_code, {"content-type": kind})


def _events(reply):
    try:
        for line in reply.iter_lines():
            if data := line.removeprefix("data:").strip() if line.startswith("data:") else None:
                yield data if data == "[DONE]" else json.loads(data)
    finally:
        reply.close()


def _refusing(is_unwelcome, status=400):
    return lambda request, answer: error(request, status) if is_unwelcome(request) else answer(request)


def _having(key, value):
    return lambda request: any(key in each and each[key] is value for each in objects_in(request.json))


def _rewriting(change):
    def fault(request, answer):
        change(request.json)
        return answer(request)

    return fault


def _without_events(*kinds):
    return lambda request, answer: drop_events(
        answer(request), lambda event: isinstance(event, dict) and event.get("type") in kinds
    )


def _in_deltas(change):
    return editing(lambda event: [change(each["delta"]) for each in event.get("choices", ()) if "delta" in each])


def _in_call_deltas(change):
    return _in_deltas(lambda delta: [change(call) for call in delta.get("tool_calls") or ()])


def _dropping_role(role):
    def drop(body):
        if isinstance(body.get("messages"), list):
            body["messages"] = [
                each for each in body["messages"] if not (type(each) is dict and each.get("role") == role)
            ]

    return _rewriting(drop)


def _empty_tool_results(body):
    for each in objects_in(body):
        if each.get("role") == "tool" or each.get("type") == "tool_result":
            each["content"] = ""
        elif each.get("type") == "function_call_output":
            each["output"] = ""


def _repeating_names(request, answer):
    names = {}

    def repeat(call):
        call["function"]["name"] = names.setdefault(call["index"], call["function"].get("name"))

    return _in_call_deltas(repeat)(request, answer)


def _new_response_ids(request, answer):
    numbers = count()

    def renumber(event):
        if "response" in event:
            event["response"]["id"] = f"resp_{next(numbers)}"

    return edit_events(answer(request), renumber)


def _adding_after(kind, extra):
    """Sends `extra(event)` after each event of this type."""
    return lambda request, answer: edit_events(
        answer(request), lambda event: [event, *extra(event)] if event.get("type") == kind else None
    )


def _summary_without_index(event):
    place = {"item_id": event["item"]["id"], "output_index": event["output_index"]}
    return [{"type": "response.reasoning_summary_text.delta", **place, "delta": "Hm."}]


def _thought_in_text(event):
    delta = {"type": "thinking_delta", "thinking": "Hm."}
    is_text = event["content_block"]["type"] == "text"
    return [{"type": "content_block_delta", "index": event["index"], "delta": delta}] * is_text


def _unnamed_events(request, answer):
    response = answer(request)
    response.frame = sse
    return response


def _empty_last_output(event):
    if event.get("type") == "response.completed":
        event["response"]["output"] = []


_EVERYWHERE = {
    "none": None,
    "streams fail": _refusing(_having("stream", True), 500),
    "tools dropped": ignoring("tools", "tool_choice"),
    "tool results dropped": _rewriting(_empty_tool_results),
    "tool_choice ignored": ignoring("tool_choice"),
    "schema ignored": _rewriting(
        lambda body: [body.pop(key, 0) for key in ("response_format", "text", "output_config")]
    ),
    "no usage": omitting("usage"),
}
_BY_PROTOCOL = {
    CHAT: {
        "role in every chunk": _in_deltas(lambda delta: delta.update(role="assistant")),
        "name in every call delta": _repeating_names,
        "calls without index": _in_call_deltas(lambda call: call.pop("index")),
        "every call has index 0": _in_call_deltas(lambda call: call.update(index=0)),
        "streamed calls without id": _in_call_deltas(lambda call: call.pop("id", None)),
        "arguments as an object": editing(
            lambda reply: [
                each.update(arguments=json.loads(each["arguments"]))
                for each in objects_in(reply)
                if reply.get("object") == "chat.completion" and each.get("arguments", "").endswith("}")
            ]
        ),
        "streams without finish_reason": only_streamed(omitting("finish_reason")),
        "calls finish with stop": changing("finish_reason", to=lambda reason: reason.replace("tool_calls", "stop")),
        "no created": omitting("created"),
        "system message dropped": _dropping_role("system"),
        "strict refused": _refusing(_having("strict", True)),
        "null content refused": _refusing(_having("content", None)),
    },
    RESPONSES: {
        "response id changes": _new_response_ids,
        "no created_at": omitting("created_at"),
        "no response.completed": _without_events("response.completed"),
        "no content_part.added": _without_events("response.content_part.added"),
        "completed without output": editing(_empty_last_output),
        "summary delta without index": _adding_after("response.output_item.added", _summary_without_index),
        "previous_response_id ignored": ignoring("previous_response_id"),
        "instructions dropped": ignoring("instructions"),
    },
    MESSAGES: {
        "thinking in a text block": _adding_after("content_block_start", _thought_in_text),
        "unnamed events": _unnamed_events,
        "no content_block_stop": _without_events("content_block_stop"),
        "streamed arguments lost": changing("partial_json", to=lambda _: ""),
        "system dropped": ignoring("system"),
        "no count_tokens": _refusing(lambda request: request.path.endswith("/count_tokens"), 404),
    },
}

FAULTS = {
    (protocol, name): fault for protocol, own in _BY_PROTOCOL.items() for name, fault in (_EVERYWHERE | own).items()
}
