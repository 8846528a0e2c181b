"""Turns one row of a dataset into a conversation or a request, whichever of the common layouts it has."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from infercheck.inputs.expected import EXPECT_COLUMNS, ExpectedAnswer, expected_in
from infercheck.inputs.tables import parse_count, plain_name

CHARACTERS_PER_TOKEN = 4
"""For English; used only where the server cannot be asked."""

PROMPT_COLUMNS = ("prompt", "text", "question", "instruction", "input", "query", "text_input", "texts")
# Alpaca, Dolly, SQuAD and LongBench keep the task in one column and the text that it is about in another.
_TASK_COLUMNS, _MATERIAL_COLUMNS = ("question", "instruction", "input", "query"), ("input", "context")
_SYSTEM_COLUMNS = ("system", "systemprompt")
_LENGTH_COLUMNS = ("outputtokens", "maxtokens", "outputlength")
# Nobody expects the recorded answers to be sent, so leaving them out needs no warning.
_ANSWER_COLUMNS = ("output", "response", "answer", "completion", "reference", "solution", "target")
# These would change the request although they hold no prose.
_REQUEST_COLUMNS = frozenset(("image", "images", "audio", "audios", "video", "videos", "tools", "extra", "delay"))
_FEWEST_PROSE_CHARACTERS = 20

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
    expected: ExpectedAnswer | None = None
    added_columns: tuple[str, ...] = field(default=(), compare=False)
    """The columns that are sent with the prompt although `column` does not name them."""
    unsent_columns: tuple[str, ...] = field(default=(), compare=False)
    """The columns that hold text or media and are not sent."""
    place: str = field(default="", compare=False)
    """Where it stands in its file, such as "line 3"."""


def entry_of(value: Any, columns: tuple[str, ...]) -> Entry | None:
    """Returns None for a row with nothing to send, and raises ValueError for one that cannot be read."""
    if isinstance(value, str):
        return Entry((Turn(value.strip()),)) if value.strip() else None
    if not isinstance(value, dict):
        raise ValueError("expected a JSON object or a string")
    row = _by_plain_name(value)
    if isinstance(row.get("body"), dict):
        if not isinstance(row.get("url"), str):
            raise ValueError("a batch request needs a url, such as /v1/chat/completions")
        return Entry(body=row["body"], url=row["url"], expected=expected_in(row))
    used = _named_columns(row, columns) or _usual_columns(row, columns)
    added = [] if columns else used[1:]
    if isinstance(first := row[used[0]], list) and len(used) == 1 and used[0] != "texts":
        entry = _conversation(first)
    else:
        entry = Entry((Turn(_joined(row, used), _output_tokens(row)),))
    if entry is None:
        return None
    system = entry.system
    if not system and (name := next((name for name in _SYSTEM_COLUMNS if _has_text(row.get(name))), None)):
        system, added = (None, added) if name in used else (row[name].strip(), [*added, name])
    unsent = (*_unsent(value, [*used, *added], entry.turns[0].prompt), *entry.unsent_columns)
    return Entry(entry.turns, system, expected=expected_in(row), added_columns=tuple(added), unsent_columns=unsent)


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
            raise ValueError(f"a message's from or role must be one of {', '.join((*_USER, *_SYSTEM, *_OTHERS))}")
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
            turns[-1] = replace(turns[-1], output_tokens=max(1, round(len(text) / CHARACTERS_PER_TOKEN)))
    return Entry(tuple(turns), system, unsent_columns=tuple(unsent)) if turns else None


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
