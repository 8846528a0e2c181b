"""What every result has: a format version, a verdict and notes."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from infercheck import __version__

FORMAT = 1

Verdict = Literal["pass", "fail", "invalid"]

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "invalid": 3}


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    present = set(verdicts)
    return "fail" if "fail" in present else "invalid" if "invalid" in present else "pass"


class Notice(BaseModel):
    """Something the reader should know about the run itself, and what to do about it."""

    code: str
    message: str
    remedy: str | None = None


class Result(BaseModel):
    format: int = FORMAT
    kind: str
    verdict: Verdict
    infercheck_version: str = __version__
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    duration_s: float | None = None
    interrupted: bool = False
    problems: list[Notice] = Field(default=[], description="Why the run failed or is invalid as a whole.")
    warnings: list[Notice] = []
