"""The record that every row of every layout becomes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from infercheck.inputs.expected import ExpectedAnswer

CHARACTERS_PER_TOKEN = 4
"""For English; used only where the server cannot be asked."""
MAX_TOKENS = 10_000_000

Place = int | str
"""A line number, or words such as `entry 3` where lines do not tell the rows apart."""

_TEXT_FIELDS = ("messages", "system", "instructions", "prompt", "input", "tools")


class Turn(NamedTuple):
    prompt: str
    output_tokens: int | None = None


class Entry(NamedTuple):
    """A whole request (`body`), a conversation to hold (`turns`), or only a request's lengths."""

    place: Place = 0
    at_s: float | None = None
    """When it was sent. In a timeline, this counts from the first request."""
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    """The length of the recorded answer, not the request's limit."""
    body: dict[str, Any] | None = None
    route: str | None = None
    """The API's own path for this kind of request, such as /v1/chat/completions. Never the file's URL."""
    model: str | None = None
    session: str | None = None
    ttft_ms: float | None = None
    e2e_ms: float | None = None
    failed: bool = False
    """The log says that it got no answer."""
    hash_ids: tuple[int, ...] = ()
    turns: tuple[Turn, ...] = ()
    system: str | None = None
    expected: ExpectedAnswer | None = None
    is_batch: bool = False
    """It is a row of an OpenAI batch, whose body no setting of the workload changes."""
    added_columns: tuple[str, ...] = ()
    """The columns that are sent with the prompt although `column` does not name them."""
    unsent_columns: tuple[str, ...] = ()
    """The columns that hold text or media and are not sent."""

    @property
    def has_text(self) -> bool:
        return self.body is not None or bool(self.turns)

    @property
    def was_answered(self) -> bool:
        """The file is a log that shows an answer to it."""
        return self.at_s is not None and bool(self.output_tokens or self.e2e_ms) and not self.failed

    @property
    def is_empty(self) -> bool:
        """BurstGPT records a failed request with no tokens. Requests to embed or rank never have output."""
        has_output = self.output_tokens or (self.route or "").endswith(("/embeddings", "/rerank"))
        return not (self.has_text or (self.prompt_tokens and has_output))

    @property
    def prompt_size(self) -> int:
        """The recorded prompt tokens, or else an estimate from the text."""
        if self.prompt_tokens or not self.has_text:
            return self.prompt_tokens or 0
        texts = [self.body.get(name) for name in _TEXT_FIELDS] if self.body else [self.system, self.turns[0].prompt]
        return max(1, sum(map(len, _texts_in(texts))) // CHARACTERS_PER_TOKEN)

    @property
    def where(self) -> str:
        return f"line {self.place}" if isinstance(self.place, int) else self.place.strip()


def _texts_in(value: Any) -> Iterator[str]:
    """Leaves out images and audio, whose size says nothing of their tokens."""
    if isinstance(value, str) and not value.startswith("data:"):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, dict):
        yield from _texts_in([item for name, item in value.items() if name not in ("data", "images", "role", "type")])
