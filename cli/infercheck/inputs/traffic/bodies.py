"""Makes a request's body from what a file kept of it, and says which route it is for."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from infercheck.inputs.secret_names import without_secret_fields
from infercheck.inputs.tables import plain_name
from infercheck.inputs.traffic.chat_form import chat_messages, chat_tool_choice, chat_tools, is_message, system_message
from infercheck.inputs.traffic.fields import objects_in, unpacked

CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
RESPONSES, MESSAGES, RERANK = "/v1/responses", "/v1/messages", "/v1/rerank"

_ROUTES = {
    CHAT: "messages",
    COMPLETIONS: "prompt",
    EMBEDDINGS: "input",
    RESPONSES: "input",
    MESSAGES: "messages",
    RERANK: "documents",
    "/api/chat": "messages",
    "/api/generate": "prompt",
    "/api/embed": "input",
}
"""Each route that a logged request can have, and the field that holds what it asks."""

_WHOLE_NUMBERS = "max_tokens max_completion_tokens min_tokens n seed top_k top_logprobs dimensions best_of"
_NUMBERS = "temperature top_p min_p typical_p presence_penalty frequency_penalty repetition_penalty repeat_penalty"
_OTHERS = """tools tool_choice parallel_tool_calls functions function_call response_format stop logprobs logit_bias user
    reasoning_effort reasoning thinking verbosity prediction prompt_cache_key encoding_format suffix echo ignore_eos
    chat_template_kwargs structured_outputs guided_json guided_regex guided_choice guided_grammar grammar
    stop_token_ids skip_special_tokens add_generation_prompt continue_final_message"""
_NUMBER_TYPES: dict[str, type] = dict.fromkeys(_WHOLE_NUMBERS.split(), int) | dict.fromkeys(_NUMBERS.split(), float)
PARAMETERS = {plain_name(name): name for name in f"{_WHOLE_NUMBERS} {_NUMBERS} {_OTHERS}".split()} | {
    "maxoutputtokens": "max_tokens",
    "stopsequences": "stop",
    "choicecount": "n",
}
"""What is taken from a log's row, in which a request's fields stand among the logger's own."""

# A client library or a gateway takes these beside the body's fields, and logs them with it.
_CONNECTION_FIELDS = (
    *("apikey", "xapikey", "authorization", "accesstoken", "token", "password", "apibase", "baseurl", "url"),
    *("apiversion", "headers", "extraheaders", "defaultheaders", "extraquery", "cookies", "secretfields"),
    *("proxyserverrequest", "providerspecificheader", "mcpservers", "datasources"),
)


class Logged(NamedTuple):
    body: dict[str, Any] | None
    route: str | None


def as_sent(body: Any, url: str = "") -> Logged:
    """For a body that the file has as it went over the wire. Of its URL, only the kind of route is read."""
    if not isinstance(body, dict):
        return Logged(None, None)
    path = url.partition("?")[0].rstrip("/")
    named = (route for route, field in _ROUTES.items() if field in body and path.endswith(route.removeprefix("/v1")))
    route = next(named, None)
    if route and route.startswith("/api/") and "model" not in body:
        # Web applications use Ollama's paths for routes of their own.
        return from_parts(body)
    route = route or route_by_shape(body)
    return Logged(without_connection_fields(body), route) if route else from_parts(body)


def without_connection_fields(body: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in without_secret_fields(body).items() if not _is_for_the_connection(name)}
    # A gateway may route by it, and it lets nobody in.
    kept |= {"session_id": body["session_id"]} if "session_id" in body else {}
    metadata = body.get("metadata")
    if isinstance(metadata, dict) and any(map(_is_for_the_connection, metadata)):
        kept.pop("metadata", None)
    # The server would call a remote tool's URL, with the keys that are written beside it.
    if remote := [tool for tool in objects_in(kept.get("tools")) if "server_url" in tool or tool.get("type") == "mcp"]:
        tools = [tool for tool in kept.pop("tools") if tool not in remote]
        kept |= {"tools": tools} if tools else {}
    if isinstance(extra := kept.pop("extra_body", None), dict):
        kept |= without_connection_fields(extra)
    return kept


@lru_cache(maxsize=1024)
def _is_for_the_connection(name: str) -> bool:
    plain = plain_name(name)
    return plain in _CONNECTION_FIELDS or plain.startswith(("litellm", "userapikey", "aws", "azure", "vertex"))


def route_by_shape(body: Mapping[str, Any]) -> str | None:
    """None if the fields could as well be a dataset's columns."""
    if messages := objects_in(body.get("messages")):
        if not all("role" in message and "parts" not in message for message in messages):
            return None
        blocks = {str(part.get("type")) for message in messages for part in objects_in(message.get("content"))}
        is_anthropic = (
            ("max_tokens" in body and bool(body.keys() & {"system", "stop_sequences", "anthropic_version"}))
            or bool(blocks & {"tool_use", "tool_result"})
            or any("input_schema" in tool for tool in objects_in(body.get("tools")))
        )
        return MESSAGES if is_anthropic else "/api/chat" if body.keys() & {"options", "keep_alive"} else CHAT
    if "model" not in body:
        return None
    has_settings = "stream" in body or any(name in body for name in PARAMETERS.values())
    if "prompt" in body:
        return "/api/generate" if "options" in body else COMPLETIONS if has_settings else None
    if "documents" in body and "query" in body:
        return RERANK
    if "input" not in body:
        return None
    if body.keys() & {"encoding_format", "dimensions"} or "embed" in str(body["model"]).lower():
        return EMBEDDINGS
    has_items = bool(objects_in(body["input"]))
    return RESPONSES if has_items or has_settings or body.keys() & {"instructions", "max_output_tokens"} else None


def from_parts(asked: Any, *settings: Any) -> Logged:
    """A chat request from a tracer's copy of the messages, in any form, and of the settings that went with them."""
    asked = unpacked(asked)
    fields = asked if isinstance(asked, dict) and not is_message(asked) else {}
    if fields:
        asked = unpacked(next((fields[key] for key in ("messages", "contents", "input") if fields.get(key)), None))
    if isinstance(asked, str) and asked.strip():
        asked = [{"role": "user", "content": asked}]
    elif is_message(asked):
        asked = [asked]
    elif isinstance(asked, list) and len(asked) == 1 and isinstance(asked[0], list):
        asked = asked[0]  # LangChain logs a batch of one.
    if not objects_in(asked):
        return Logged(None, None)
    groups = [*map(unpacked, settings), fields, fields.get("config"), fields.get("generationConfig")]
    given = {key: value for group in objects_in(groups) for key, value in group.items() if value is not None}
    system = next(
        filter(None, map(given.get, ("system", "instructions", "system_instruction", "systemInstruction"))), 0
    )
    # Langfuse's LangChain handler appends each tool's definition to the messages.
    offered = [each["content"] for each in objects_in(asked) if _is_tool_definition(each)]
    messages = chat_messages([each for each in asked if not _is_tool_definition(each)])
    if system and not (messages and messages[0]["role"] == "system"):
        messages = system_message(system) + messages
    if not messages:
        return Logged(None, None)
    return Logged({"messages": messages, **parameters_in({"tools": offered} | given if offered else given)}, CHAT)


def _is_tool_definition(message: Any) -> bool:
    content = message.get("content") if isinstance(message, dict) and message.get("role") == "tool" else None
    return isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})


def parameters_in(fields: Mapping[str, Any]) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for key, value in fields.items():
        if (name := PARAMETERS.get(plain_name(key))) and (value := _parameter(name, value)) not in (None, "", [], {}):
            parameters[name] = value
    if isinstance(extra := unpacked(fields.get("extra_body")), dict):
        parameters |= extra
    return without_connection_fields(parameters)


def _parameter(name: str, value: Any) -> Any:
    """Tracers and CSV files keep numbers and objects as text. Langfuse writes "inf" for no limit."""
    value = unpacked(value)
    if name == "tools":
        return chat_tools(value)
    if name == "tool_choice":
        return chat_tool_choice(value)
    if isinstance(value, str | float) and name in _NUMBER_TYPES:
        with suppress(ValueError):
            if math.isfinite(number := float(value)):
                return _NUMBER_TYPES[name](number)
        return None
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value
