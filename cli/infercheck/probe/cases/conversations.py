"""The conversations that real clients send, each with named places whose text a check can vary."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from infercheck.protocols.core.conversation import Message, Tool, ToolCall
from infercheck.protocols.core.request_spec import Option, RequestSpec

Fill = Callable[[str], str]
"""Gives the text to put in the named place."""

QUESTION = "What is the code word?"
LAST_MESSAGE = "the last user message"
TOOL_DESCRIPTION = "a tool's description"
TEXT_BESIDE_A_CALL = "the assistant's text beside a tool call"
SECOND_ASSISTANT_PART = "an assistant's second text part"
SCHEMA_DEFINITIONS = "`$defs` in a tool's schema"
SECOND_PARALLEL_CALL = "the second of two parallel calls"
SECOND_SYSTEM_PART = "the second system text part"
SEVERAL_SYSTEM_MESSAGES = (
    "the first of several system messages",
    "the second of several system messages",
    "a system message in the middle of the conversation",
)
DEVELOPER_MESSAGES = ("a developer message", "a developer message beside `instructions`")

_OPENAI = ("openai-chat", "openai-responses")
# Anthropic's API keeps system text apart from the messages, so it has no position to vary.
_WITH_SYSTEM_MESSAGES = (*_OPENAI, "ollama-chat")
_WITH_PARTS = (*_OPENAI, "anthropic-messages")


@dataclass(frozen=True)
class Conversation:
    name: str
    build: Callable[[Fill], RequestSpec]
    protocols: tuple[str, ...] = ()
    """Those that can express it. Empty for all."""
    may_be_unsupported: bool = False
    """Some models' own templates refuse it on purpose."""

    @property
    def places(self) -> list[str]:
        names: list[str] = []

        def note(place: str) -> str:
            names.append(place)
            return place

        self.build(note)
        return names


def _asking(*history: Message, **fields: Any) -> RequestSpec:
    return RequestSpec(QUESTION, history=history, **fields)


_HELLO, _REPLY = Message("user", "Hello."), Message("assistant", "Hi.")

ONE_MESSAGE = Conversation("one message", lambda fill: RequestSpec(f"{fill(LAST_MESSAGE)} {QUESTION}"))

ONE_SYSTEM_MESSAGE = Conversation(
    "a system message", lambda fill: _asking(Message("system", fill("the system message")), _HELLO, _REPLY)
)

CONVERSATIONS = (
    Conversation(
        "earlier turns",
        lambda fill: _asking(
            Message("user", fill("the first user turn")),
            Message("assistant", fill("the first assistant turn")),
            Message("user", fill("the previous user turn")),
            Message("assistant", fill("the previous assistant turn")),
        ),
    ),
    ONE_SYSTEM_MESSAGE,
    Conversation(
        "several system messages",
        lambda fill: _asking(
            Message("system", fill(SEVERAL_SYSTEM_MESSAGES[0])),
            Message("system", fill(SEVERAL_SYSTEM_MESSAGES[1])),
            _HELLO,
            _REPLY,
            Message("system", fill(SEVERAL_SYSTEM_MESSAGES[2])),
        ),
        _WITH_SYSTEM_MESSAGES,
    ),
    Conversation(
        "a developer message", lambda fill: _asking(Message("developer", fill(DEVELOPER_MESSAGES[0]))), _OPENAI
    ),
    Conversation(
        "instructions and a developer message",
        lambda fill: _asking(
            Message("developer", fill(DEVELOPER_MESSAGES[1])),
            extra={"instructions": fill("`instructions`")},
        ),
        ("openai-responses",),
    ),
    Conversation(
        "consecutive turns of one role",
        lambda fill: _asking(
            _HELLO,
            Message("assistant", fill("the first of two assistant turns in a row")),
            Message("assistant", fill("the second of two assistant turns in a row")),
            Message("user", fill("the first of two user turns in a row")),
        ),
    ),
    Conversation(
        "content parts in the user's message",
        lambda fill: RequestSpec(
            "",
            history=(Message("user", (fill("a user's first text part"), fill("a user's second text part"), QUESTION)),),
        ),
        _WITH_PARTS,
    ),
    Conversation(
        "content parts in other messages",
        lambda fill: _asking(
            Message("system", (fill("the first system text part"), fill(SECOND_SYSTEM_PART))),
            _HELLO,
            Message("assistant", (fill("an assistant's first text part"), fill(SECOND_ASSISTANT_PART))),
        ),
        _WITH_PARTS,
    ),
)


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


_STRING = {"type": "string"}
LOOKUP = Tool("lookup", "Finds a note.", _object(topic=_STRING))


def lookup_call(number: int, topic: str = "notes") -> ToolCall:
    # Mistral's templates accept only ids of nine letters and digits.
    return ToolCall(LOOKUP.name, json.dumps({"topic": topic}), f"call{number:05}")


def tool_round(
    *exchanges: tuple[ToolCall, str | tuple[str, ...]], text: str = "", reasoning: str = ""
) -> list[Message]:
    """The assistant's turn with its calls, and then the result of each."""
    turn = Message("assistant", text, reasoning, tuple(call for call, _ in exchanges))
    return [turn, *(Message("tool", result, result_of=call) for call, result in exchanges)]


def with_lookup(*messages: Message) -> RequestSpec:
    return RequestSpec("", history=messages, options={Option.TOOLS: (LOOKUP,)})


def _offering(*tools: Tool) -> RequestSpec:
    return _asking(options={Option.TOOLS: tools})


def _choice(text: str) -> dict[str, Any]:
    return {"type": "string", "enum": [text]}


ASK = Message("user", QUESTION)

ONE_TOOL = Conversation("one tool", lambda fill: _offering(Tool("lookup", fill(TOOL_DESCRIPTION), LOOKUP.schema)))

ONE_CALL = Conversation(
    "one call", lambda fill: with_lookup(ASK, *tool_round((lookup_call(1, fill("a tool call's arguments")), "Done.")))
)

TOOL_CONVERSATIONS = (
    Conversation(
        "several tools and a system message",
        lambda fill: _asking(
            Message("system", fill("the system message of a request with tools")),
            options={
                Option.TOOLS: (
                    Tool("lookup", fill("the first of two tools"), LOOKUP.schema),
                    Tool(
                        "store",
                        fill("the second of two tools"),
                        _object(note=_STRING | {"description": fill("a parameter's description")}),
                    ),
                )
            },
        ),
        may_be_unsupported=True,
    ),
    Conversation(
        "a nested schema",
        lambda fill: _offering(
            Tool(
                "store",
                "Stores a note.",
                _object(
                    note=_object(kind=_choice(fill("a nested property in a tool's schema"))),
                    label={"$ref": "#/$defs/Label"},
                )
                | {"$defs": {"Label": _choice(fill(SCHEMA_DEFINITIONS))}},
            )
        ),
    ),
    Conversation(
        "two tool rounds",
        lambda fill: with_lookup(
            Message("user", f"{fill('the user message before a tool call')} {QUESTION}"),
            *tool_round((lookup_call(1, fill("a tool call's arguments")), fill("an earlier tool result"))),
            *tool_round((lookup_call(2), fill("the last tool result"))),
        ),
    ),
    Conversation(
        "parallel calls and their results",
        lambda fill: with_lookup(
            ASK,
            *tool_round(
                (lookup_call(1, fill("the first of two parallel calls")), fill("the first of two tool results")),
                (lookup_call(2, fill(SECOND_PARALLEL_CALL)), fill("the second of two tool results")),
            ),
        ),
        may_be_unsupported=True,
    ),
    Conversation(
        "a user's turn after a tool round",
        lambda fill: with_lookup(
            _HELLO,
            *tool_round(
                (lookup_call(1, fill("a tool call of an earlier turn")), fill("a tool result of an earlier turn"))
            ),
            _REPLY,
            ASK,
        ),
    ),
    Conversation(
        "text beside a tool call",
        lambda fill: with_lookup(
            ASK,
            *tool_round(
                (lookup_call(1, fill("a tool call that has text beside it")), "Done."), text=fill(TEXT_BESIDE_A_CALL)
            ),
        ),
        may_be_unsupported=True,
    ),
    Conversation(
        "a tool result in content parts",
        lambda fill: with_lookup(
            ASK,
            *tool_round((lookup_call(1), (fill("a tool result's first part"), fill("a tool result's second part")))),
        ),
        _WITH_PARTS,
    ),
)
