"""The user's own prompts: text, CSV, JSON Lines, ShareGPT conversations and OpenAI batch requests."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from infercheck.errors import InputError
from infercheck.inputs.json_file import read_json
from infercheck.inputs.tables import csv_rows, first_character, json_lines, numbered_lines, parse_count, plain_name

MAX_MIB = 1024
CHARACTERS_PER_TOKEN = 4
"""For English; used only where the server cannot be asked."""

FileFormat = Literal["text", "csv", "json"]

_FORMATS: dict[str, FileFormat] = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
_PROMPT = ("prompt", "text", "question", "instruction", "input", "query")
_OUTPUT = ("outputtokens", "maxtokens", "outputlength")
_USER, _SYSTEM = ("human", "user"), ("system", "developer")
_OTHERS = ("gpt", "assistant", "chatgpt", "bing", "bard", "model", "tool", "function", "functioncall", "observation")


@dataclass(frozen=True, slots=True)
class Turn:
    prompt: str
    output_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Entry:
    """Either a conversation of one or more turns, or a finished request."""

    turns: tuple[Turn, ...] = ()
    system: str | None = None
    body: dict[str, Any] | None = None
    url: str | None = None


def read_dataset(path: Path, file_format: FileFormat | None = None, column: str | None = None) -> list[Entry]:
    if path.stat().st_size > MAX_MIB << 20:
        raise InputError(f"{path} is larger than the limit of {MAX_MIB} MiB", "Use a sample of it.")
    names = (column,) if column else _PROMPT
    entries: list[Entry] = []
    for place, value in _values(path, file_format or _FORMATS.get(path.suffix.lower(), "text"), names):
        try:
            entry = _entry(value, names)
            if entry and entries and entry.url != entries[0].url:
                raise ValueError("every request in a file must have the same url; use a mix for several")
        except ValueError as error:
            raise InputError(f"{path}:{place}: {error}") from None
        if entry:
            entries.append(entry)
    if not entries:
        raise InputError(f"{path} holds no prompts")
    return entries


def _values(path: Path, file_format: FileFormat, names: tuple[str, ...]) -> Iterator[tuple[int | str, Any]]:
    if file_format == "text":
        return numbered_lines(path)
    if file_format == "csv":
        return csv_rows(path, names)
    if first_character(path) == "[":
        return ((f" entry {number}", value) for number, value in enumerate(read_json(path, MAX_MIB), 1))
    return json_lines(path)


def _entry(value: Any, names: tuple[str, ...]) -> Entry | None:
    if isinstance(value, str):
        return Entry((Turn(value.strip()),)) if value.strip() else None
    if not isinstance(value, dict):
        raise ValueError("expected a JSON object or a string")
    row = {plain_name(name): cell for name, cell in value.items()}
    if isinstance(row.get("body"), dict):
        if not isinstance(row.get("url"), str):
            raise ValueError("a batch request needs a url, such as /v1/chat/completions")
        return Entry(body=row["body"], url=row["url"])
    if "conversations" in row or "messages" in row:
        return _conversation(row.get("conversations", row.get("messages")))
    prompt = next((row[name] for name in map(plain_name, names) if name in row), None)
    if prompt is None:
        hint = "; name the right one with `column`"
        raise ValueError(f"the row has none of these fields: {', '.join(names)}, conversations, messages, body{hint}")
    if not isinstance(prompt, str) or not prompt.strip():
        raise ValueError("the prompt is empty" if isinstance(prompt, str) else "the prompt must be text")
    lengths = [parse_count(row[name]) for name in _OUTPUT if row.get(name) is not None and str(row[name]).strip()]
    if 0 in lengths:
        raise ValueError("the output length must be at least 1")
    return Entry((Turn(prompt.strip(), lengths[0] if lengths else None),))


def _conversation(messages: Any) -> Entry | None:
    """Returns None for a conversation without a question. Recorded replies only set the output length."""
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise ValueError("a conversation must be a list of objects with from and value, or role and content")
    turns: list[Turn] = []
    system = None
    for message in messages:
        fields = {plain_name(name): cell for name, cell in message.items()}
        role, text = plain_name(str(fields.get("from", fields.get("role")))), fields.get("value", fields.get("content"))
        if role not in (*_USER, *_SYSTEM, *_OTHERS):
            raise ValueError(f"a message's from or role must be one of {', '.join((*_USER, *_SYSTEM, *_OTHERS))}")
        if text is None and role in _OTHERS:
            continue
        if text is None:
            raise ValueError("a message has neither value nor content")
        if not isinstance(text, str):
            raise ValueError("a message is not plain text; use the OpenAI batch format for images and tools")
        if role in _SYSTEM:
            system = system or text
        elif role in _USER:
            turns += [Turn(text)] if text.strip() else []
        elif text and turns and turns[-1].output_tokens is None:
            turns[-1] = Turn(turns[-1].prompt, max(1, round(len(text) / CHARACTERS_PER_TOKEN)))
    return Entry(tuple(turns), system) if turns else None
