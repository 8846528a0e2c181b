"""One request's measurements: the truth from which every figure is computed."""

from msgspec import Struct


class Record(Struct, omit_defaults=True, gc=False):
    """Times ending in `_s` are seconds since the stage began; those in `_ms` count from `sent_s`."""

    stage: int
    """`StagePlan.index`."""
    number: int
    outcome: str
    scheduled_s: float
    sent_s: float
    """Just before the request was written, with the connection open."""
    e2e_ms: float
    part: int = 0
    """Which entry of the mix."""
    turn: int = 0
    worker: int = 0
    connect_ms: float | None = None
    """None if the connection was reused."""
    ttft_ms: float | None = None
    ttfo_ms: float | None = None
    gaps_us: list[int] = []
    """Between each output event and the next."""
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    """From the server's usage; None if it sent none."""
    cached_tokens: int | None = None
    asked_prompt_tokens: int | None = None
    asked_output_tokens: int | None = None
    items: int | None = None
    """Texts, documents, questions or rows in the request."""
    status: int | None = None
    message: str = ""
