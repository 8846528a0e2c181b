"""What every result has: a format version, a verdict and notes."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from infercheck import __version__
from infercheck.errors import InfercheckError
from infercheck.results.notice_codes import NoticeCode

FORMAT = 1

Verdict = Literal["pass", "fail", "invalid"]

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "invalid": 3}


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    present = set(verdicts)
    return "fail" if "fail" in present else "invalid" if "invalid" in present else "pass"


class Notice(BaseModel):
    """Something the reader should know about the run itself, and what to do about it, in whole sentences."""

    code: str
    """A `NoticeCode`. It is read as text, so that the result of a later release still opens."""
    message: str
    remedy: str | None = None


def notice_of(code: NoticeCode, error: InfercheckError) -> Notice:
    """The error's message as a sentence. A URL or a file name at its start keeps its letter case."""
    first, space, rest = error.message.partition(" ")
    message = (first.capitalize() if first.isalpha() and first.islower() else first) + space + rest
    return Notice(code=code, message=message if message.endswith((".", "?", "!")) else f"{message}.", remedy=error.hint)


class ComparedRuns(BaseModel):
    """The names of the two runs in a comparison."""

    baseline: str
    baseline_started_at: datetime
    current: str
    baseline_engine: str | None = Field(default=None, description="The kind of server and its version.")
    current_engine: str | None = Field(default=None, description="The kind of server and its version.")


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
    compared: ComparedRuns | None = None
