"""Describes a request and its model in terms common to all protocols."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

from infercheck.protocols.core.conversation import Image, Message
from infercheck.protocols.core.dialect import Dialect
from infercheck.protocols.core.forms import Upload

DEPLOYMENT = "/deployments/{model}"
"""Ends the `api_root` of a server that has routes for each model, as Azure OpenAI does."""


@dataclass(frozen=True, slots=True)
class TensorSpec:
    name: str
    datatype: str
    shape: tuple[int, ...]
    """-1 is a free dimension."""


@dataclass(frozen=True, slots=True)
class BodyTemplate:
    """The fields of `inputs.body_template.TemplateSettings`, which describes them."""

    body: dict[str, Any]
    text: str
    stream: Literal["sse", "ndjson"] | None = None
    event_text: str | None = None
    prompt_tokens: str | None = None
    output_tokens: str | None = None
    finish: str | None = None


@dataclass(frozen=True, slots=True)
class Model:
    """What a protocol needs to know to address a model."""

    name: str
    api_root: str = "/v1"
    """Where the OpenAI-style routes are: `/v1`, KServe's `/openai/v1`, or directly under the URL."""
    version: str | None = None
    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    extensions: tuple[str, ...] = ()
    """Those that its server declares, in the Open Inference Protocol."""
    sample: Any = None
    """The user's example of a valid tensor or `http-json` request, as parsed JSON."""
    path: str | None = None
    """Its `http-json` route, under the server's root."""
    template: BodyTemplate | None = None
    dialect: Dialect = field(default_factory=Dialect)


class Option(StrEnum):
    """A request parameter that some protocols can express. The comment gives the value's type."""

    TEMPERATURE = "temperature"  # float; 0 asks for greedy decoding in whatever way the protocol does
    USAGE = "usage"  # True: ask for token counts in a stream
    FORCE_LENGTH = "force_length"  # True: generate exactly max_tokens
    MAX_COMPLETION_TOKENS = "max_completion_tokens"  # True: send max_tokens as max_completion_tokens
    NO_LIMIT = "no_limit"  # True: leave max_tokens out, which then only says when to disconnect from a stream
    SEED = "seed"  # int
    TOP_P = "top_p"  # float
    TOP_K = "top_k"  # int
    PENALTIES = "penalties"  # float: the presence penalty, and the frequency penalty
    REASONING = "reasoning"  # "none", "low" or "high": the effort, in the protocol's own setting
    THINKING = "thinking"  # bool: the chat template's switch, which open-source servers pass on
    PREVIOUS_RESPONSE = "previous_response"  # str: the id of a stored response, which stands for the earlier turns
    STOP = "stop"  # list[str]
    CHOICES = "choices"  # int
    LOGPROBS = "logprobs"  # int: alternatives for each token
    JSON_OBJECT = "json_object"  # True
    JSON_SCHEMA = "json_schema"  # the schema
    TOOLS = "tools"  # tuple[Tool, ...]
    TOOL_CHOICE = "tool_choice"  # "auto", "none", "required", or "named" to force the last tool
    PARALLEL_CALLS = "parallel_calls"  # bool: whether the model may call several tools in one turn
    BASE64 = "base64"  # True
    DIMENSIONS = "dimensions"  # int
    TOP_N = "top_n"  # int
    RESPONSE_FORMAT = "response_format"  # str: the format of a transcript, or of speech
    TIMESTAMPS = "timestamps"  # "word" or "segment"


@dataclass(frozen=True, slots=True)
class Question:
    name: str
    kind: Literal["predicate", "choice", "score"]
    text: str
    options: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RequestSpec:
    prompt: str
    """The text to continue or embed, the query to rank by, or the evidence to decide on."""
    max_tokens: int = 8
    stream: bool = False
    history: tuple[Message, ...] = ()
    """The messages before the prompt, or the whole conversation if the prompt is empty.

    A protocol without messages gets `flat_prompt`.
    """
    texts: tuple[str, ...] = ()
    """Documents to rank, or further texts to embed after the prompt."""
    questions: tuple[Question, ...] = ()
    rows: int = 1
    """The batch size of a tensor request built from metadata."""
    variation: int = 0
    """Counts from 1. Each number makes a different request of an `http-json` sample."""
    options: Mapping[Option, Any] = field(default_factory=dict)
    """Options that the protocol cannot express are left out of the request."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Merged into the body last."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Besides the protocol's own, with lower-case names."""
    images: tuple[Image, ...] = ()
    """The images that go with the prompt."""
    audio: Upload | None = None
    """The recording to transcribe."""

    @property
    def messages(self) -> tuple[Message, ...]:
        if self.history and not self.prompt:
            return self.history
        return (*self.history, Message("user", self.prompt, images=self.images))

    def with_options(self, options: Mapping[Option, Any]) -> "RequestSpec":
        return replace(self, options={**self.options, **options})

    def options_named(self, names: Mapping[Option, str]) -> dict[str, Any]:
        """The options that were asked for, under a protocol's own names for them."""
        return {name: self.options[option] for option, name in names.items() if option in self.options}

    @property
    def embedding_input(self) -> str | list[str]:
        return [self.prompt, *self.texts] if self.texts else self.prompt

    @property
    def flat_prompt(self) -> str:
        return "\n".join(message.text for message in self.messages) if self.history else self.prompt
