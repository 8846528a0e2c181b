"""Each reader fails on the damaged replies on which its real client failed, and on no others.

The names beside each damage are those of the clients, at their profiles' versions, that were seen to raise an error,
to run no tool or the wrong ones, or to lose the text.
"""

import json

import pytest

from infercheck.probe.profiles.profile import profiles
from infercheck.probe.profiles.readers.chat import CHAT as CHAT_FORMAT
from infercheck.probe.profiles.readers.messages import MESSAGES as MESSAGES_FORMAT
from infercheck.probe.profiles.readers.read import read_as
from infercheck.probe.profiles.readers.reading import Objection
from infercheck.probe.profiles.readers.responses import RESPONSES as RESPONSES_FORMAT
from infercheck.protocols.core.exchange import Exchange, Request
from infercheck.protocols.core.judge import judge
from infercheck.protocols.registry import protocols_named
from tests.mock.tampering import objects_in

CHAT, RESPONSES, MESSAGES = "openai-chat", "openai-responses", "anthropic-messages"
OPENAI, ANTHROPIC, AGENTS, LANGCHAIN = "openai-python", "anthropic-python", "openai-agents", "langchain"
PYDANTIC, VERCEL, CODEX, CLAUDE = "pydantic-ai", "vercel-ai", "codex", "claude-code"
TEXT, CALLS = "Let me look.", [("call_0", '{"city": "Oslo"}'), ("call_1", '{"city": "Lima"}')]


def chat_events():
    deltas = [{"role": "assistant", "content": ""}, {"content": TEXT}]
    for index, (call_id, arguments) in enumerate(CALLS):
        start = {"index": index, "id": call_id, "type": "function", "function": {"name": "get_weather"}}
        rest = ({"index": index, "function": {"arguments": piece}} for piece in (arguments[:4], arguments[4:]))
        deltas += [{"tool_calls": [each]} for each in (start, *rest)]
    choices = [[{"index": 0, "delta": delta, "finish_reason": None}] for delta in deltas]
    choices += [[{"index": 0, "delta": {}, "finish_reason": "tool_calls"}], []]
    return [{"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": it} for it in choices]


def responses_events():
    part = {"type": "output_text", "text": TEXT, "annotations": []}
    items = [
        {"type": "reasoning", "id": "rs_0", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "message", "id": "msg_0", "role": "assistant", "status": "completed", "content": [part]},
    ]
    call = {"type": "function_call", "name": "get_weather", "status": "completed"}
    items += [call | {"id": f"fc_{call_id}", "call_id": call_id, "arguments": text} for call_id, text in CALLS]
    response = {"id": "resp_0", "object": "response", "created_at": 1, "model": "m", "output": []}
    events = [("created", {"response": response})]
    for index, item in enumerate(items):
        place = {"item_id": item["id"], "output_index": index}
        blank = {name: type(item[name])() for name in ("summary", "content", "arguments") if name in item}
        events.append(("output_item.added", {"output_index": index, "item": item | blank}))
        if item["type"] == "reasoning":
            events.append(("reasoning_summary_text.delta", place | {"summary_index": 0, "delta": "Hm."}))
        elif item["type"] == "message":
            events.append(("content_part.added", place | {"content_index": 0, "part": part | {"text": ""}}))
            events.append(("output_text.delta", place | {"content_index": 0, "delta": TEXT}))
        else:
            events.append(("function_call_arguments.delta", place | {"delta": item["arguments"]}))
        events.append(("output_item.done", {"output_index": index, "item": item}))
    usage = {"input_tokens": 50, "output_tokens": 9, "total_tokens": 59}
    events.append(("completed", {"response": response | {"status": "completed", "output": items, "usage": usage}}))
    return [{"type": f"response.{kind}", **fields} for kind, fields in events]


def messages_events():
    usage = {"input_tokens": 50, "output_tokens": 9}
    blocks = [
        ({"type": "thinking", "thinking": "", "signature": ""}, {"type": "thinking_delta", "thinking": "Hm."}),
        ({"type": "text", "text": ""}, {"type": "text_delta", "text": TEXT}),
    ]
    for call_id, arguments in CALLS:
        use = {"type": "tool_use", "id": call_id, "name": "get_weather", "input": {}}
        blocks.append((use, {"type": "input_json_delta", "partial_json": arguments}))
    events = [{"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": usage}}]
    for index, (block, delta) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage}
    return [*events, ending, {"type": "message_stop"}]


def edit(when, **changes):
    """In every object that has the field `when`, sets fields to a value or to a function of the object."""

    def damage(events):
        for node in [each for each in objects_in(events) if when in each]:
            node.update({name: value(node) if callable(value) else value for name, value in changes.items()})

    return damage


def remove(name, within=None):
    def damage(events):
        for node in [each for each in objects_in(events) if within is None or within in each]:
            node.pop(name, None)

    return damage


def drop(kind):
    def damage(events):
        events[:] = [each for each in events if each.get("type") != kind]

    return damage


def last_response(**changes):
    return lambda events: events[-1]["response"].update(changes)


def thinking_begins_as_text(events):
    events[1]["content_block"] = {"type": "text", "text": ""}


def thinking_inside_the_text(events):
    events.insert(5, events[2] | {"index": 1})


DAMAGES = {
    CHAT: {
        "none": (lambda events: None, set()),
        "role in every chunk": (edit("tool_calls", role="assistant"), set()),
        "name in every delta": (edit("arguments", name="get_weather"), {OPENAI, LANGCHAIN, PYDANTIC}),
        "null type in later deltas": (edit("function", type=lambda call: call.get("type")), {OPENAI}),
        "every call at index 0": (edit("function", index=0), {OPENAI, AGENTS, LANGCHAIN, PYDANTIC, VERCEL}),
        "calls counted from 1": (edit("function", index=lambda call: call["index"] + 1), {OPENAI}),
        "calls without index": (remove("index", within="function"), {OPENAI, AGENTS, LANGCHAIN, VERCEL}),
        "calls without id": (remove("id", within="function"), {AGENTS, LANGCHAIN}),
        "no finish reason": (remove("finish_reason"), {VERCEL}),
        "calls finish with stop": (
            edit("finish_reason", finish_reason=lambda it: it["finish_reason"] and "stop"),
            set(),
        ),
        "no object": (remove("object"), {OPENAI}),
        "no created": (remove("created"), set()),
        "usage without choices": (lambda events: events[-1].pop("choices"), {OPENAI, VERCEL}),
    },
    RESPONSES: {
        "none": (lambda events: None, set()),
        "no response.created": (drop("response.created"), {OPENAI}),
        "no response.completed": (drop("response.completed"), {OPENAI, AGENTS, VERCEL, CODEX}),
        "no content_part.added": (drop("response.content_part.added"), {OPENAI}),
        "no argument deltas": (drop("response.function_call_arguments.delta"), set()),
        "another id at the end": (last_response(id="resp_1"), {OPENAI}),
        "no output at the end": (last_response(output=[]), {OPENAI, AGENTS}),
        "no created_at": (remove("created_at"), {VERCEL}),
        "no summary_index": (remove("summary_index"), {VERCEL}),
        "no total_tokens": (remove("total_tokens"), {CODEX}),
        "every item at index 0": (edit("output_index", output_index=0), {OPENAI, LANGCHAIN}),
        "deltas of unknown items": (edit("item_id", item_id="other"), {VERCEL}),
    },
    MESSAGES: {
        "none": (lambda events: None, set()),
        "no message_start": (drop("message_start"), {ANTHROPIC, PYDANTIC, CLAUDE}),
        "no content_block_stop": (drop("content_block_stop"), {VERCEL, CLAUDE}),
        "no message_delta": (drop("message_delta"), {VERCEL}),
        "no usage": (remove("usage"), {ANTHROPIC, PYDANTIC, VERCEL}),
        "blocks counted from 1": (edit("index", index=lambda event: event["index"] + 1), {ANTHROPIC}),
        "every block at index 0": (edit("index", index=0), {ANTHROPIC, PYDANTIC}),
        "one id for all calls": (edit("input", id="call_0"), {PYDANTIC, CLAUDE}),
        "thinking that begins as text": (thinking_begins_as_text, {VERCEL, CLAUDE}),
        "thinking inside the text": (thinking_inside_the_text, {PYDANTIC, VERCEL, CLAUDE}),
    },
}
EVENTS = {CHAT: chat_events, RESPONSES: responses_events, MESSAGES: messages_events}


def reading(client, protocol, events):
    names = [f"event: {each['type']}\n" if "type" in each else "" for each in events]
    body = "".join(f"{name}data: {json.dumps(each)}\n\n" for name, each in zip(names, events, strict=True))
    headers = {"content-type": "text/event-stream"}
    exchange = Exchange(Request("POST", "/", {}, stream=True), 200, headers, [(0, body.encode())])
    reply = judge(protocols_named(protocol)[0], exchange)
    return read_as(profiles()[client].reader_for(protocol), protocol, exchange, reply)


def fails(client, protocol, events):
    try:
        read = reading(client, protocol, events)
    except Objection:
        return True
    assert (read.text, [call.arguments for call in read.calls]) == (TEXT, [text for _, text in CALLS])
    return False


@pytest.mark.parametrize(("protocol", "name"), [(protocol, name) for protocol in DAMAGES for name in DAMAGES[protocol]])
def test_the_readers_fail_where_the_real_clients_did(protocol, name):
    damage, broken = DAMAGES[protocol][name]
    events = json.loads(json.dumps(EVENTS[protocol]()))
    damage(events)
    tried = [each.name for each in profiles().values() if protocol in each.protocols]
    assert {client for client in set(tried) - {"opencode", "browser"} if fails(client, protocol, events)} == broken


def test_only_the_openai_library_joins_repeated_roles():
    events = chat_events()
    edit("tool_calls", role="assistant")(events)
    assert reading(OPENAI, CHAT, events).items[0]["role"] == "assistant" * 7
    assert reading(LANGCHAIN, CHAT, events).items[0]["role"] == "assistant"


@pytest.mark.parametrize("protocol", EVENTS)
def test_no_value_in_any_field_crashes_a_reader(protocol):
    names = {name for each in objects_in(EVENTS[protocol]()) for name in each}
    for name in sorted(names):
        for value in (None, 7, "x", [[]], {"type": {}}):
            events = json.loads(json.dumps(EVENTS[protocol]()))
            edit(name, **{name: value})(events)
            for client in (each.name for each in profiles().values() if protocol in each.protocols):
                try:
                    assert isinstance(reading(client, protocol, events).text, str)
                except Objection as objection:
                    assert objection.observed


def test_profiles_name_only_rules_that_exist():
    formats = {CHAT: CHAT_FORMAT, RESPONSES: RESPONSES_FORMAT, MESSAGES: MESSAGES_FORMAT}
    for profile in profiles().values():
        for protocol in profile.protocols:
            known = {*formats[protocol].rules, "named-events", "call-ids", "distinct-call-ids"}
            assert set(profile.reader_for(protocol).rules) <= known, profile.name
