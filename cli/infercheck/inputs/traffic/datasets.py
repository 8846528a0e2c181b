"""Turns one row of a dataset into a conversation or a request, whichever of the common layouts it has."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from infercheck.inputs.expected import EXPECT_COLUMNS, expected_in
from infercheck.inputs.tables import parse_count, plain_name
from infercheck.inputs.traffic.bodies import PARAMETERS, as_sent, from_parts, route_by_shape, without_connection_fields
from infercheck.inputs.traffic.entry import CHARACTERS_PER_TOKEN, Entry, Turn
from infercheck.inputs.traffic.fields import objects_in, unpacked

PROMPT_COLUMNS = ("prompt", "text", "question", "instruction", "input", "query", "text_input", "texts")
CONTENT_COLUMNS = " | ".join((*PROMPT_COLUMNS, "turns", "conversation", "conversations", "messages", "body", "request"))
# Alpaca, Dolly, SQuAD and LongBench keep the task in one column and the text that it is about in another.
_TASK_COLUMNS, _MATERIAL_COLUMNS = ("question", "instruction", "input", "query"), ("input", "context")
_SYSTEM_COLUMNS = ("system", "systemprompt")
_LENGTH_COLUMNS = ("outputtokens", "maxtokens", "outputlength")
# Nobody expects the recorded answers to be sent, so leaving them out needs no warning.
_ANSWER_COLUMNS = ("output", "response", "answer", "completion", "reference", "solution", "target")
# These would change the request although they hold no prose.
_REQUEST_COLUMNS = frozenset(("image", "images", "audio", "audios", "video", "videos", "tools", "extra", "delay"))
_NOT_OF_A_REQUEST = frozenset((*_ANSWER_COLUMNS, *EXPECT_COLUMNS, "id", "outputtokens", "outputlength"))
_FEWEST_PROSE_CHARACTERS = 20

_USER, _SYSTEM = ("human", "user"), ("system", "developer")
_OTHERS = ("gpt", "assistant", "chatgpt", "bing", "bard", "model", "tool", "function", "functioncall", "observation")
_UNKNOWN_ROLE = f"a message's from or role must be one of {', '.join((*_USER, *_SYSTEM, *_OTHERS))}"


def entry_of(value: Any, columns: tuple[str, ...], is_alone: bool = False, is_logged: bool = False) -> Entry | None:
    """Returns None for a row with nothing to send, and raises ValueError for one that cannot be read.

    `is_alone` says that the row is all that its file holds, and `is_logged` that it is the record of a request.
    """
    if isinstance(value, str):
        return Entry(turns=(Turn(value.strip()),)) if value.strip() else None
    if objects_in(value):
        value = {"messages": value}
    if not isinstance(value, dict):
        raise ValueError("expected a JSON object or a string")
    row = _by_plain_name(value)
    row |= {name: unpacked(row[name]) for name in ("messages", "conversations", "body", "request") if name in row}
    if not columns and (request := _whole_request(value, row, is_alone, is_logged)):
        return request._replace(expected=expected_in(row))
    used = _named_columns(row, columns) or _usual_columns(row, columns)
    added = [] if columns else used[1:]
    if isinstance(first := row[used[0]], list) and len(used) == 1 and used[0] != "texts":
        entry = _conversation(first)
    else:
        entry = Entry(turns=(Turn(_joined(row, used), _output_tokens(row)),))
    if entry is None:
        return None
    system = entry.system
    if not system and (name := next((name for name in _SYSTEM_COLUMNS if _has_text(row.get(name))), None)):
        system, added = (None, added) if name in used else (row[name].strip(), [*added, name])
    unsent = (*_unsent(value, [*used, *added], entry.turns[0].prompt), *entry.unsent_columns)
    return entry._replace(system=system, expected=expected_in(row), added_columns=tuple(added), unsent_columns=unsent)


def _whole_request(value: dict[str, Any], row: dict[str, Any], is_alone: bool, is_logged: bool) -> Entry | None:
    if isinstance(body := row.get("body", row.get("request")), dict):
        if isinstance(url := row.get("url"), str) and not is_logged:
            return Entry(body=without_connection_fields(body), route=urlsplit(url).path, is_batch=True)
        body, route = as_sent(body.get("body", body), str(url))
        if body is None:
            raise ValueError("a batch request needs a url, such as /v1/chat/completions")
        return Entry(body=body, route=route)
    messages: Any = row.get("messages")
    # A body is sent with all its fields. Of a log's or a dataset's row, only the known settings are.
    is_body = not is_logged and (is_alone or "model" in row)
    is_request = is_logged or "stream" in row or (is_alone and "model" in row)
    if objects_in(messages) and not (is_request or _is_a_request(messages, row)):
        return None
    is_answered = bool(objects_in(messages)) and _role_of(messages[-1]) == "assistant"
    # A row for fine-tuning ends with the answer. In a request, a last message of the model's is to be continued.
    is_example = is_answered and not (
        (is_body and "model" in row) or row.keys() & {"maxtokens", "continuefinalmessage"}
    )
    if is_body and not is_example and not row.keys() & _NOT_OF_A_REQUEST and route_by_shape(value):
        body, route = as_sent(value)
        return Entry(body=body, route=route)
    if not objects_in(messages):
        return None
    # In a log, `user` is the logger's note of who asked.
    settings = {key: cell for key, cell in value.items() if key != "user" or not is_logged}
    body, route = from_parts(messages[:-1] if is_example else messages, settings)
    answer = (
        _tokens_in(json.dumps(messages[-1].get("tool_calls") or messages[-1].get("content"))) if is_example else None
    )
    return Entry(body=body, route=route, output_tokens=answer) if body else None


def _is_a_request(messages: list[Any], row: dict[str, Any]) -> bool:
    """False for a plain question, and for a recorded conversation, whose user's turns are asked one after another."""
    if not all(isinstance(message, dict) and "role" in message for message in messages):
        return False
    if any(row[name] not in ("", []) for name in row.keys() & PARAMETERS.keys()):
        return True
    if any(message.keys() & {"tool_calls", "parts"} or _has_media(message) for message in messages):
        return True
    roles = list(map(_role_of, messages))
    return roles[-1] != "assistant" and roles not in (["user"], ["system", "user"], ["system"])


def _role_of(message: Any) -> str:
    role = plain_name(str(message.get("role"))) if isinstance(message, dict) else ""
    if role not in (*_USER, *_SYSTEM, *_OTHERS):
        raise ValueError(_UNKNOWN_ROLE)
    return "user" if role in _USER else role if role in (*_SYSTEM, "tool", "function") else "assistant"


def _has_media(message: dict[str, Any]) -> bool:
    return any("text" not in part for part in objects_in(message.get("content")))


def _tokens_in(text: str) -> int:
    return max(1, round(len(text) / CHARACTERS_PER_TOKEN))


def _by_plain_name(value: dict[str, Any]) -> dict[str, Any]:
    """Leaves out nulls, which is how Parquet and exports from it write a field that a row lacks."""
    return {plain_name(name): cell for name, cell in value.items() if cell is not None}


def _named_columns(row: dict[str, Any], columns: tuple[str, ...]) -> list[str]:
    names = [plain_name(column) for column in columns]
    present = [name for name in names if name in row]
    if present and (missing := [column for column, name in zip(columns, names, strict=True) if name not in row]):
        raise ValueError(f"the row has no field {missing[0]}, which workload.column names")
    return present


def _usual_columns(row: dict[str, Any], columns: tuple[str, ...]) -> list[str]:
    for name in ("conversations", "messages"):
        if name in row:
            if not isinstance(row[name], list):
                raise ValueError(f"{name} must be a list of messages, each with role and content, or from and value")
            return [name]
    names = [] if columns else [name for name in map(plain_name, PROMPT_COLUMNS) if name in row]
    # Alpaca's `text` is the instruction in a training template, followed by the answer.
    if names[:1] == ["text"] and {"instruction", "input", "output"} <= row.keys():
        return ["instruction", "input"]
    if names and names[0] in _TASK_COLUMNS:
        return [names[0], *(name for name in _MATERIAL_COLUMNS if name != names[0] and _has_text(row.get(name)))]
    names += [] if columns else [name for name in ("turns", "conversation") if isinstance(row.get(name), list)]
    if not names:
        wanted = ", ".join(columns or (*PROMPT_COLUMNS, "turns", "conversations", "messages", "body"))
        raise ValueError(f"the row has none of these fields: {wanted}; set workload.column to the one with the prompt")
    return names[:1]


def _joined(row: dict[str, Any], names: list[str]) -> str:
    prompt = "\n\n".join(filter(None, (_text(row[name]).strip() for name in names)))
    if not prompt:
        raise ValueError("the prompt is empty")
    return prompt


def _text(cell: Any) -> str:
    """Reads a string, OpenAI's list of content parts, or AIPerf's list of texts."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list):
        return "\n".join(map(_text, cell))
    if not isinstance(cell, dict):
        raise ValueError("the prompt must be text")
    if (text := cell.get("text", cell.get("contents"))) is None:
        raise ValueError("a message is not plain text; use the OpenAI batch format for images and tools")
    return _text(text)


def _has_text(cell: Any) -> bool:
    return isinstance(cell, str) and bool(cell.strip())


def _output_tokens(row: dict[str, Any]) -> int | None:
    lengths = [parse_count(row[name]) for name in _LENGTH_COLUMNS if name in row and str(row[name]).strip()]
    if 0 in lengths:
        raise ValueError("the output length must be at least 1")
    return lengths[0] if lengths else None


def _conversation(messages: list[Any]) -> Entry | None:
    """Returns None for a conversation without a question. Recorded replies only set the output length."""
    turns: list[Turn] = []
    system = None
    unsent: dict[str, None] = {}
    for message in messages:
        if not isinstance(message, str | dict):
            raise ValueError("each turn of a conversation must be text, or an object with role and content")
        # MT-bench's turns are bare strings, and AIPerf's have no role. All of those are the user's.
        fields = _by_plain_name(message) if isinstance(message, dict) else {"content": message}
        role = plain_name(str(fields.get("from", fields.get("role", "user"))))
        if role not in (*_USER, *_SYSTEM, *_OTHERS):
            raise ValueError(_UNKNOWN_ROLE)
        content = next((fields[name] for name in ("value", "content", "text", "texts") if name in fields), None)
        if content is None and role in _OTHERS:
            continue
        if content is None:
            raise ValueError("a message has none of these fields: content, value, text")
        text = _text(content)
        if role in _SYSTEM:
            system = system or text
        elif role in _USER:
            turns += [Turn(text, _output_tokens(fields))] if text.strip() else []
            unsent |= {name: None for name in fields if name in _REQUEST_COLUMNS and fields[name]}
        elif text and turns and turns[-1].output_tokens is None:
            turns[-1] = turns[-1]._replace(output_tokens=_tokens_in(text))
    return Entry(turns=tuple(turns), system=system, unsent_columns=tuple(unsent)) if turns else None


def _unsent(value: dict[str, Any], used: list[str], prompt: str) -> Iterator[str]:
    for column, cell in value.items():
        name = plain_name(column)
        if not cell or name in used or name in EXPECT_COLUMNS or name.removesuffix("s") in _ANSWER_COLUMNS:
            continue
        if name in _REQUEST_COLUMNS or _holds_prose(cell, prompt):
            yield column


def _holds_prose(cell: Any, prompt: str) -> bool:
    """Tells sentences from ids, labels and dates. Text that the prompt already contains does not count."""
    if isinstance(cell, list | dict):
        return any(_holds_prose(item, prompt) for item in (cell.values() if isinstance(cell, dict) else cell))
    if not isinstance(cell, str):
        return False
    is_prose = cell.count(" ") >= 3 or (len(cell) >= _FEWEST_PROSE_CHARACTERS and not cell.isascii())
    return is_prose and cell.strip() not in prompt
