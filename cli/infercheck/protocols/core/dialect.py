"""How one server wants a protocol's requests to differ from their usual form."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from infercheck.protocols.core.fields import ABSENT, get_field, merged, with_field

MAX_TOKENS_NAMES = ("max_completion_tokens", "max_output_tokens", "max_new_tokens", "max_tokens")

_PARAMETERS = {"temperature": "`temperature: 0`", "usage": "`stream_options`", "force_length": "a forced output length"}
_MOST_TOKENS_WITHOUT_TEXT = 3
"""A request for this few tokens tests the limit, or only checks that the model answers. Nothing reads its text."""


@dataclass(frozen=True, slots=True)
class Dialect:
    """It applies only to the requests that we make up. `discovery.dialects` learns it from the server's refusals."""

    max_tokens_name: str | None = None
    least_max_tokens: int = 1
    thinking_room: int = 0
    """The `max_tokens` at which a model that thinks without showing it gets as far as its answer."""
    refused: tuple[str, ...] = ()
    """The optional parameters that were tried alone and refused, as the report names them."""
    headers: dict[str, str] = field(default_factory=dict)
    key_header: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    """The user's own fields. A field that the request itself sets is kept, because a check may depend on it."""

    def applied_to(self, body: Any, max_tokens_field: str | None) -> Any:
        if self.max_tokens_name and max_tokens_field and (limit := get_field(body, max_tokens_field)) is not ABSENT:
            body = with_field(body, max_tokens_field, ABSENT)
            body = with_field(body, sibling_of(max_tokens_field, self.max_tokens_name), limit)
        return merged(self.extra, body) if self.extra and isinstance(body, dict) else body

    def refusing(self, option: str) -> "Dialect":
        return replace(self, refused=tuple(sorted({*self.refused, _PARAMETERS.get(option, f"`{option}`")})))

    def with_thinking_room(self, max_tokens: int) -> int:
        return max(max_tokens, self.thinking_room) if max_tokens > _MOST_TOKENS_WITHOUT_TEXT else max_tokens

    def changes(self, max_tokens_field: str | None) -> Iterator[str]:
        """Yields a sentence for the report about each change."""
        usual = (max_tokens_field or "max_tokens").rpartition(".")[2]
        name = self.max_tokens_name or usual
        if self.max_tokens_name:
            yield f"The server refuses `{usual}`, so the limit was sent as `{name}`."
        if self.least_max_tokens > 1:
            yield f"The server refuses a small `{name}`, so no request asked for under {self.least_max_tokens} tokens."
        if self.thinking_room:
            yield f"The model thinks without showing it, so short answers were given {self.thinking_room:,} tokens."
        for parameter in self.refused:
            yield f"The server refuses {parameter}, so other requests were sent without it."


def sibling_of(path: str, name: str) -> str:
    parent, dot, _ = path.rpartition(".")
    return parent + dot + name
