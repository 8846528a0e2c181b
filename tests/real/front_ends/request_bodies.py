"""Gives the scripted model the schemas of the request that it is answering.

A real model reads them in its prompt, where each family writes them in a language of its own. The script takes them
from the body instead, and still calls only a tool whose name reached the prompt.
"""

import json
from contextvars import ContextVar
from dataclasses import dataclass

from fastapi import FastAPI

_body = ContextVar("body", default=b"")


@dataclass(frozen=True)
class Schemas:
    tools: dict[str, dict]
    forced_tool: str | None
    answer: dict | None


def record_bodies():
    serve = FastAPI.__call__

    async def serve_and_record(app, scope, receive, send):
        body = bytearray()
        _body.set(body)

        async def receive_and_record():
            message = await receive()
            body.extend(message.get("body", b""))
            return message

        await serve(app, scope, receive_and_record, send)

    FastAPI.__call__ = serve_and_record


def current_schemas():
    body = json.loads(_body.get() or "{}")
    choice = body.get("tool_choice")
    forced = choice.get("function", choice).get("name") if isinstance(choice, dict) else None
    formats = [body.get(key) for key in ("response_format", "text", "output_config", "output_format")]
    return Schemas(dict(_tools(body.get("tools"))), forced, _schema_in(formats))


def _tools(entries):
    for entry in entries if isinstance(entries, list) else ():
        tool = entry.get("function") or entry
        if "tools" in tool:
            yield from _tools(tool["tools"])
        elif tool.get("name"):
            yield tool["name"], tool.get("parameters") or tool.get("input_schema") or {}


def _schema_in(places):
    for place in places:
        if isinstance(place, dict) and (found := place.get("schema") or _schema_in(place.values())):
            return found
    return None
