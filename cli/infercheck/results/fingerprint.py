"""What a model answered to a fixed set of inputs. A later probe is compared with it to find drift."""

from datetime import date
from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat

Probability = Annotated[float, Field(ge=0, le=1)]


class Position(BaseModel):
    """One generated token, and the likeliest tokens at its place."""

    token: str
    top: dict[str, Probability]


class Output(BaseModel):
    """One output of a model that does not generate text: a vector, a list of scores, a tensor or a JSON field."""

    size: int = Field(description="How many values it has.")
    numbers: list[FiniteFloat] = Field(default=[], description="Many numbers are projected onto a few.")
    labels: str = Field(default="", description="The values that are not numbers, or a hash if they are long.")


class Answer(BaseModel):
    prompt_tokens: int | None = None
    text: str = ""
    positions: list[Position] = []
    outputs: dict[str, Output] = {}


class Fingerprint(BaseModel):
    version: int = Field(description="The version of the fixed inputs. Only equal versions are compared.")
    model: str
    protocol: str
    route: str
    task: str
    is_chat: bool = Field(default=False, description="The server put the prompts into its chat template.")
    input_hash: str | None = Field(default=None, description="Identifies the input of a tensor model.")
    day: date
    answers: dict[str, Answer] = Field(description="By the name of the input.")
    noise: FiniteFloat = Field(default=0.0, description="The distance between the first answers and all their repeats.")
    noise_alone: FiniteFloat | None = Field(default=None, description="The same for the repeats that were sent alone.")
    noise_concurrent: FiniteFloat | None = Field(default=None, description="The same, with four requests at once.")
    text_noise: FiniteFloat | None = Field(default=None, description="The share of repeats whose text changed.")
    curl: str = Field(default="", description="A command that sends the first input.")


class OwnReply(BaseModel):
    """One greedy reply to a request of the user's. Its words and tokens are hashed, with the request as the salt."""

    kind: Literal["text", "refusal", "call", "nothing", "error"] | None = Field(
        default=None, description="Null if the reply was cut off before that showed, or is not one of text."
    )
    status: str | None = Field(default=None, description="Of an error.")
    words: int = Field(default=0, description="The length of the text, without reasoning.")
    has_ended: bool = Field(default=False, description="The model ended it, and not the limit on tokens.")
    tools: str = Field(default="", description="A hash of the names of the tools that it calls.")
    is_valid: bool | None = Field(default=None, description="Whether its calls or its JSON fit the request's schema.")
    answer: Answer = Answer()


class OwnRow(BaseModel):
    row: str = Field(description="Where the request stands, such as `line 3 of prompts.txt`.")
    replies: list[OwnReply] = Field(min_length=1, description="One for each time that it was sent.")
    curl: str = Field(default="", description="A command that sends it.")


class OwnFingerprint(BaseModel):
    """What a model answered to the requests of --input."""

    version: int = Field(description="The version of the way in which they are asked. Only equal ones are compared.")
    model: str
    protocol: str
    route: str
    task: str
    day: date
    rows: dict[str, OwnRow] = Field(description="By a hash of the request, so that its place in the file may change.")
