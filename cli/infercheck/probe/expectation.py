"""An entry under `expect` in the probe's config file: a query, and the answer or refusal that it must get."""

from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from infercheck.errors import InputError
from infercheck.inputs.expected import ExpectedAnswer
from infercheck.inputs.yaml_file import InputFile
from infercheck.protocols.core.own_text import OwnText
from infercheck.protocols.registry import protocols_named


def _protocol_name(name: str, variant: str | None = None) -> str:
    try:
        return protocols_named(name, variant)[0].name
    except InputError as error:
        raise ValueError(error.with_hint) from None


ProtocolName = Annotated[str, AfterValidator(_protocol_name)]


class NamedKey(StrEnum):
    """The values of `refuses` that are not themselves keys."""

    NONE = "no-key"
    WRONG = "wrong-key"
    OWN = "own-key"


class Expectation(ExpectedAnswer):
    name: str | None = Field(default=None, description="What reports show in place of the input.")
    url: str | None = Field(default=None, description="Only for this target. By default, each that has the model.")
    protocol: ProtocolName = Field(description="The protocol to ask over, such as openai-chat.")
    variant: str | None = Field(default=None, description="A dialect or task of the protocol.")
    model: str | None = Field(default=None, description="By default, each model that answers the protocol.")
    input: Any = Field(default=None, description="A prompt, a list of texts or rows, or a whole request body.")
    input_file: InputFile | None = Field(default=None, description="The same from a file: JSON if named .json.")
    stream: bool = Field(default=False, description="Stream the answer. Its pieces are joined before comparing.")
    max_tokens: int = Field(
        default=64, ge=1, le=100_000, description="The limit on the answer's tokens. Reasoning gets room on top."
    )
    refuses: str | None = Field(
        default=None,
        min_length=1,
        description="The key with which it must be refused, or no-key, wrong-key or own-key.",
    )
    status: int | None = Field(default=None, ge=400, le=599, description="The refusal's status. Default: 401 or 403.")
    reason: str | None = Field(default=None, min_length=1, description="A text that the refusal must contain.")
    reason_header: str | None = Field(default=None, min_length=1, description="The header that must give the reason.")
    repeat: int = Field(default=1, ge=1, le=200, description="Send the request this many times.")
    parallel: bool = Field(default=False, description="Send the repeats 32 at a time.")

    _own_text: OwnText | None = PrivateAttr(default=None)

    @property
    def own_text(self) -> OwnText | None:
        """Set if its input is to be kept out of the outputs."""
        return self._own_text

    def with_input(self, given: Any, own_text: OwnText | None) -> Self:
        copy = self.model_copy(update={"input": given})
        copy._own_text = own_text
        return copy

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.input is None) == (self.input_file is None):
            raise ValueError("give either input or input_file")
        _protocol_name(self.protocol, self.variant)
        if self.stream and not any(each.streams for each in protocols_named(self.protocol, self.variant)):
            raise ValueError(f"{self.protocol} cannot stream")
        if self.refuses and self.compares_anything:
            raise ValueError("a refused request has no answer to compare; make it two entries")
        if not self.refuses and (self.status or self.reason or self.reason_header):
            raise ValueError("status, reason and reason_header describe a refusal, so they need `refuses`")
        return self
