"""What each library is asked to do, and the verdict that its results earn. Nothing here reads a client profile."""

from collections.abc import Callable
from dataclasses import dataclass, replace

CHAT, RESPONSES, MESSAGES = "openai-chat", "openai-responses", "anthropic-messages"

VENDORS = ("openai-python", "anthropic-python")

LIBRARIES = {
    ("openai-python", CHAT): ("json_schema", "tool_choice"),
    ("openai-python", RESPONSES): ("json_schema", "tool_choice", "previous_response"),
    ("anthropic-python", MESSAGES): ("json_schema", "tool_choice", "token_count"),
    ("openai-agents", CHAT): ("json_schema", "tool_choice"),
    ("openai-agents", RESPONSES): ("json_schema", "tool_choice", "previous_response"),
    ("langchain", CHAT): ("json_schema", "tool_choice"),
    ("langchain", RESPONSES): ("json_schema", "tool_choice"),
    ("pydantic-ai", CHAT): ("json_schema", "tool_choice"),
    ("pydantic-ai", RESPONSES): ("json_schema", "tool_choice"),
    ("pydantic-ai", MESSAGES): ("tool_choice",),
    ("vercel-ai", CHAT): ("tool_choice",),
    ("vercel-ai", RESPONSES): ("json_schema", "tool_choice"),
    ("vercel-ai", MESSAGES): ("tool_choice",),
}
"""Each library and protocol, with the features beyond a tool loop that it offers for a model it has never heard of."""


@dataclass(frozen=True)
class Done:
    """A driver's line of output."""

    ran: list[str]
    """The city of each call of `get_weather`, and "time" for `get_time`."""
    text: str | None = None
    error: str | None = None
    status: int | None = None

    def __str__(self):
        return (
            " ".join(self.error.split())[:300] if self.error else f"tools ran for {self.ran}, then {self.text!r:.100}"
        )


@dataclass(frozen=True)
class Task:
    kind: str
    prompt: str
    is_right: Callable[[Done], bool]
    system: str = "The code word is walrus."
    stream: bool = False
    rounds: int = 4


@dataclass(frozen=True)
class Outcome:
    verdict: str
    reason: str | None = None


def _says(word):
    return lambda done: word in (done.text or "").lower()


def _tool_loop(*cities):
    def is_right(done):
        return sorted(done.ran) == sorted(cities) and _says("18")(done)

    return Task("tool_loop", f"What is the weather in {' and in '.join(cities)}? Use get_weather.", is_right)


_RECALL = Task("recall", "What is the code word?", _says("walrus"))
_FEATURES = {
    "json_schema": Task("json_schema", "What is the capital of France?", _says("paris")),
    "tool_choice": Task("tool_choice", "Say hello.", lambda done: bool(done.ran), rounds=1),
    "previous_response": replace(_RECALL, kind="previous_response"),
    "token_count": Task("token_count", "Say hello.", _says("close")),
}
_ESSENTIAL_IN_SDKS = ("json_schema", "previous_response")


def outcome_of(client, protocol, do, calls_at_once=True, is_scripted=True):
    """`do(task)` gives the library's `Done`. `calls_at_once` is false for a model that makes one call in a reply.

    A library breaks if its tool loop, streamed or not, fails or loses the system text. It is degraded if only a further
    feature fails, except that the vendors' own SDKs break where the server pretends to have a central one.
    """
    loop = _tool_loop("Oslo", "Lima") if calls_at_once else _tool_loop("Oslo")
    # A small real model gives the code word on one CPU and not on another, which says nothing about the server.
    for task in (loop, replace(loop, stream=True), *[_RECALL] * is_scripted):
        done = do(task)
        if done.status in (404, 405) and task is loop and not done.ran:
            return Outcome("not-offered")
        if done.error or not task.is_right(done):
            return Outcome("breaks", f"{'streamed ' * task.stream}{task.kind}: {done}")
    outcome = Outcome("works")
    for feature in LIBRARIES[client, protocol]:
        done = do(task := _FEATURES[feature])
        if done.error or not task.is_right(done):
            is_refusal = 400 <= (done.status or 0) < 500
            if client in VENDORS and feature in _ESSENTIAL_IN_SDKS and not is_refusal:
                return Outcome("breaks", f"{feature}: {done}")
            outcome = Outcome("degraded", f"{feature}: {done}")
    return outcome
