"""What a model answered to a fixed set of inputs. A later probe is compared with it to find drift."""

from datetime import date
from typing import Annotated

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
