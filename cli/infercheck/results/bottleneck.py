"""What limits a server, in a stage of a load run or in a plan."""

from typing import Literal

from pydantic import BaseModel, Field

from infercheck.results.sentences import mid_sentence

BottleneckKind = Literal["slots", "kv-cache", "prefill", "decode", "rate-limit", "none", "unknown"]

_OPENINGS: dict[BottleneckKind, str] = {
    "slots": "Limited by the number of slots",
    "kv-cache": "Limited by the KV cache",
    "prefill": "Limited by prefill",
    "decode": "Limited by decode",
    "rate-limit": "Limited by a rate limit",
    "none": "No limit was reached",
    "unknown": "The limit is unknown",
}


class Bottleneck(BaseModel):
    kind: BottleneckKind = Field(description="What limits the server. `none` means that it had room for more.")
    evidence: str = Field(description="What was seen, in whole sentences.")
    remedy: str | None = Field(
        default=None, description="The setting to change on this server or, for `unknown`, the run that would tell."
    )

    @property
    def explanation(self) -> str:
        return f"{_OPENINGS[self.kind]}: {mid_sentence(self.evidence)} {self.remedy or ''}".rstrip()
