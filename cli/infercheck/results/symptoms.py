"""What a stage shows beyond its totals: how the cache was used, and what changed while it ran."""

from typing import Literal

from pydantic import BaseModel, Field


class CacheReuse(BaseModel):
    """Shares are of all prompt tokens."""

    possible_share: float = Field(description="The most that a prefix cache could have served.")
    cached_share: float | None = Field(default=None, description="What it did serve. Null if nothing shows that.")
    source: Literal["usage", "metrics", "ttft"] | None = Field(
        default=None, description="Where `cached_share` comes from. From `ttft`, it is an estimate, and an upper bound."
    )


class Degradation(BaseModel):
    """A latency that rose steadily under a steady load. The values are those of a line through its medians."""

    latency: str
    part: str | None = Field(default=None, description="The entry of the mix.")
    from_ms: float
    to_ms: float
    slope_ms_per_min: float


class SloBreach(BaseModel):
    """A time in which over a quarter of the requests missed the `slo`, or without one, the gates' limits on latency."""

    start_s: float = Field(description="Seconds into the stage, by when the requests were due.")
    end_s: float
    ended: bool = Field(description="False if it was still going on when the stage ended.")
    requests: int
    missed: int
