"""Rewrites messages and tools, in whichever form a tracer kept them, as those of a chat completion.

What is already in that form is left as it is. The others are OpenTelemetry's, Anthropic's, Gemini's, LangChain's,
the Vercel AI SDK's and the items of the Responses API.
"""

import json
from collections.abc import Iterator
from typing import Any

from infercheck.inputs.traffic.fields import objects_in, unpacked

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "gpt": "assistant"}
_CHAT_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_CHAT_PARTS = ("text", "image_url", "input_audio", "audio_url", "video_url", "file", "refusal")
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call", "functionCall", "toolUse")
_RESULTS = (
    *("tool_call_response", "tool-result", "tool_result", "function_call_output"),
    *("function_response", "functionResponse", "toolResult"),
)
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_CALL_IDS = ("call_id", "tool_use_id", "toolCallId", "toolUseId", "id", "name")


class UnknownForm(ValueError):
    pass


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or ("type" in value and "content" in value))


def chat_messages(messages: list[Any]) -> list[dict[str, Any]]:
    return [each for message in messages for each in ((message,) if _is_plain(message) else _rewritten(message))]


def _is_plain(message: Any) -> bool:
    """Nearly every message is, so this saves most of the time that a long log takes."""
    is_pair = type(message) is dict and len(message) == 2
    return is_pair and type(message.get("content")) is str and message.get("role") in _CHAT_ROLES


def system_message(instructions: Any) -> list[dict[str, Any]]:
    if not instructions:
        return []
    if isinstance(instructions, dict):
        instructions = instructions.get("parts", [instructions])
    return chat_messages([{"role": "system", "parts" if isinstance(instructions, list) else "content": instructions}])


def chat_tools(tools: Any) -> list[dict[str, Any]]:
    written = []
    for tool in objects_in([unpacked(tool) for tool in tools] if isinstance(tools, list) else None):
        if declared := _first(tool, "function_declarations", "functionDeclarations"):
            written += chat_tools(declared)
        elif "function" in tool or "name" not in tool:
            written.append(tool)
        else:
            schema = unpacked(_first(tool, "parameters", "input_schema", "inputSchema"))
            function = {key: tool[key] for key in ("name", "description", "strict") if tool.get(key) is not None}
            written.append({"type": "function", "function": function | ({"parameters": schema} if schema else {})})
    return written


def chat_tool_choice(choice: Any) -> Any:
    if not isinstance(choice, dict) or "function" in choice:
        return choice
    if name := _first(choice, "name", "toolName"):
        return {"type": "function", "function": {"name": name}}
    return "required" if choice.get("type") == "any" else choice.get("type")


def _rewritten(message: Any) -> Iterator[dict[str, Any]]:
    if not isinstance(message, dict):
        raise UnknownForm("a message is not an object")
    if "role" not in message and message.get("type") in (*_CALLS, *_RESULTS, *_THOUGHTS):
        message = {"role": "assistant", "parts": [message]}
    role = str(message.get("role", message.get("type", "user"))).lower()
    role = _ROLES.get(role, role)
    if role not in _CHAT_ROLES:
        raise UnknownForm(f"a message's role must be one of {', '.join(_CHAT_ROLES)}")
    parts = message.get("parts", message.get("content"))
    is_chat = "parts" not in message and not (isinstance(parts, list) and not all(map(_is_chat_part, parts)))
    if is_chat and not isinstance(parts, dict):
        yield _chat_message(message, role)
        return
    content, calls = [], []
    for part in parts if isinstance(parts, list) else [parts]:
        kind, part = _kind_of(part)
        if kind in _CALLS:
            calls.append(_call(part))
        elif kind in _RESULTS:
            result = _first(part, "response", "result", "output", "content")
            yield {"role": "tool", "tool_call_id": _first(part, *_CALL_IDS), "content": _as_text(result)}
        elif kind not in _THOUGHTS:
            content.append(_content_part(kind, part))
    if content or calls:
        text = content[0]["text"] if len(content) == 1 and "text" in content[0] else content or None
        yield {"role": role, "content": text} | ({"tool_calls": calls} if calls else {})


def _chat_message(message: dict[str, Any], role: str) -> dict[str, Any]:
    calls = objects_in(message.get("tool_calls"))
    if message.get("role") == role and "additional_kwargs" not in message and all("function" in c for c in calls):
        return message
    kept = {key: message[key] for key in ("content", "name", "tool_call_id") if message.get(key) is not None}
    calls = [call if "function" in call else _call(call) for call in calls]
    return {"role": role, **kept} | ({"tool_calls": calls} if calls else {})


def _is_chat_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _CHAT_PARTS and part["type"] in part


def _kind_of(part: Any) -> tuple[str, dict[str, Any]]:
    """Gemini and Bedrock give a part no type, but name its only field after it."""
    if isinstance(part, str):
        return "text", {"text": part}
    if not isinstance(part, dict):
        raise UnknownForm("a part of a message is neither text nor an object")
    if "type" in part:
        return str(part["type"]), part
    for kind in (*_CALLS, *_RESULTS, "inline_data", "inlineData"):
        if isinstance(part.get(kind), dict):
            return kind, part[kind]
    return "thinking" if part.get("thought") else "text", part


def _content_part(kind: str, part: dict[str, Any]) -> dict[str, Any]:
    if _is_chat_part(part):
        return part
    if kind.endswith("text") and isinstance(text := _first(part, "text", "content"), str):
        return {"type": "text", "text": text}
    source = part["source"] if isinstance(part.get("source"), dict) else part
    media_type, data = str(_first(source, "media_type", "mime_type", "mimeType")), _first(source, "data", "content")
    url = f"data:{media_type};base64,{data}" if data else _first(source, "image_url", "url", "uri")
    if isinstance(url, str) and (
        "image" in (kind.removeprefix("input_"), part.get("modality")) or "image/" in media_type
    ):
        return {"type": "image_url", "image_url": {"url": url}}
    raise UnknownForm("a part of a message is of a kind that a chat request cannot hold")


def _call(part: dict[str, Any]) -> dict[str, Any]:
    arguments = _first(part, "arguments", "args", "input") or {}
    function = {"name": _first(part, "name", "toolName"), "arguments": _as_json(arguments)}
    return {"id": _first(part, *_CALL_IDS), "type": "function", "function": function}


def _as_text(result: Any) -> str:
    texts = [part.get("text") for part in objects_in(result)]
    return "\n".join(map(str, texts)) if texts and all(texts) else _as_json("" if result is None else result)


def _as_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)
