"""What a load run found out about the content of replies: its canaries, and a sample of replies."""

from typing import Literal

from pydantic import BaseModel, Field


class CanaryResult(BaseModel):
    """The canaries of one stage: questions that the model answered rightly alone, asked again under the load."""

    sent: int = 0
    answered: int = Field(default=0, description="The rest got an error or no answer, which says nothing of content.")
    along_path: int = Field(default=0, description="Those sent with the workload's sampling, prompt length and tools.")
    wrong: int = 0
    broken: bool = Field(default=False, description="Too many were wrong for chance, which fails the stage.")
    first_wrong_s: float | None = Field(default=None, description="Seconds into the stage.")
    defects: dict[str, int] = Field(default={}, description="The wrong answers, counted by what was wrong with them.")
    broken_parts: list[str] = Field(default=[], description="In a mix, the entries whose canaries broke.")
    unchecked_parts: list[str] = Field(default=[], description="In a mix, the entries that had no canary answered.")
    distance: float | None = Field(default=None, description="In log probabilities, from the answers given alone.")
    distance_alone: float | None = Field(default=None, description="The same for repeats without load.")
    distance_tokens: int = Field(default=0, description="How many tokens `distance` is the mean of.")


class ReplySample(BaseModel):
    """One reply and its prompt. Long texts are shortened in the middle."""

    kind: Literal["good", "failed", "canary"] = Field(description="`canary` is a wrong answer to a canary.")
    part: str | None = Field(default=None, description="The entry of the mix.")
    number: int | None = Field(default=None, description="The `number` of its line in requests.jsonl.")
    outcome: str
    message: str = ""
    prompt: str
    reply: str
    expected: str | None = Field(default=None, description="What `expect` asked for, or a canary's answer alone.")
