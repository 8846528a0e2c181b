"""The messages and tools of a conversation, in terms common to all chat protocols."""

from base64 import b64encode
from collections.abc import Callable, Mapping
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
    """Asks the server to enforce the schema."""


@dataclass(slots=True)
class ToolCall:
    name: str = ""
    arguments: str = ""
    """JSON text."""
    id: str = ""


@dataclass(frozen=True, slots=True)
class Image:
    """An image that travels inside the request. A server is never given a URL to fetch."""

    base64: str
    media_type: str = "image/png"

    @classmethod
    def of(cls, data: bytes, media_type: str = "image/png") -> "Image":
        return cls(b64encode(data).decode(), media_type)

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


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
    """The model's turn in the protocol's own JSON. If set, it is sent in place of the other fields."""
    images: tuple[Image, ...] = ()
    """They follow the text."""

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

    def content_with_images(self, part_type: str, image_part: Callable[[Image], dict[str, Any]]) -> Any:
        """Like `content_as`, with a part for each image after the text."""
        if not self.images:
            return self.content_as(part_type)
        return [*({"type": part_type, "text": part} for part in self.parts), *map(image_part, self.images)]
