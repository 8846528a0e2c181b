"""The messages and tools of a conversation, in terms common to all chat protocols."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Role = Literal["system", "developer", "user", "assistant", "tool"]
SYSTEM_ROLES = ("system", "developer")


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    schema: Mapping[str, Any] | None
    """None leaves the parameters out, as some clients do for a tool that has none."""
    strict: bool = False
    """Asks an OpenAI-style server to enforce the schema."""


@dataclass(slots=True)
class ToolCall:
    name: str = ""
    arguments: str = ""
    """JSON text."""
    id: str = ""


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    content: str | tuple[str, ...] = ""
    """A tuple is sent as a list of content parts, where the protocol has them."""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    result_of: ToolCall | None = None
    """The call that a `tool` message answers."""
    verbatim: Any = None
    """The model's turn in the protocol's own JSON. If set, it is sent in place of the fields above."""

    @property
    def parts(self) -> tuple[str, ...]:
        if isinstance(self.content, str):
            return (self.content,) if self.content else ()
        return self.content

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "\n".join(self.content)

    def content_as(self, part_type: str) -> str | list[dict[str, Any]]:
        """The content in JSON: a string, or a list of parts with the protocol's name for a text part."""
        if isinstance(self.content, str):
            return self.content
        return [{"type": part_type, "text": part} for part in self.content]
