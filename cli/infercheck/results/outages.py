"""An outage of a stage, and the words that warnings and reports use for it."""

from typing import Literal

from pydantic import BaseModel, Field

OutageKind = Literal["errors", "silent", "stalled", "partial"]


class Outage(BaseModel):
    kind: OutageKind = Field(
        description="Requests got errors, found no server, or waited. In a partial outage, others still succeeded."
    )
    start_s: float = Field(description="Seconds into the stage.")
    duration_s: float
    ended: bool = Field(default=True, description="False if it was still going on when the stage ended.")
    parts: list[str] = Field(
        default=[], description="The entries of the mix that it hit, if they have several targets."
    )
    requests_lost: int = 0
    streams_cut: int = Field(default=0, description="The lost requests that had already received some output.")
    status: int | None = Field(default=None, description="The error status of the commonest failure.")
    message: str = Field(default="", description="The message of the commonest failure.")
    latency_recovered: bool | None = Field(
        default=None, description="Null if too few requests came before or after the outage to tell."
    )
    latency_recovery_s: float | None = Field(
        default=None, description="From the end of the outage until latency was as it had been before."
    )
