"""Words and numbers as every report writes them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from infercheck.results.metrics import Unit

if TYPE_CHECKING:  # The command line imports this module before it starts its workers, and pydantic is slow to import.
    from infercheck.results.base import Result, Verdict

UNKNOWN = "-"

VERDICT_WORDS: dict["Verdict", str] = {"pass": "PASS", "fail": "FAIL", "invalid": "INVALID"}

# Control codes steer a terminal and are illegal in XML, as are surrogates and non-characters. Bidirectional and
# zero-width controls make text read differently from what it is.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)
# CI runners obey log lines that start with "::" or contain "##[" or "##vso[".
RUNNER_TAG = re.compile(r"#(?=#(?:vso)?\[)")
_RUNNER_COMMAND = re.compile(rf"(?m)^\s*:(?=:)|{RUNNER_TAG.pattern}")


@dataclass(frozen=True)
class Table:
    """Cells of text. The first column names the row, and the others hold figures."""

    header: list[str]
    rows: list[list[str]]

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.header)) if i == 0 or any(row[i] not in (UNKNOWN, "") for row in self.rows)]
        return Table([self.header[i] for i in kept], [[row[i] for i in kept] for row in self.rows])


def printable(text: str) -> str:
    """Spells out, as in `\\x1b`, every character that would act instead of show. Tabs and line feeds stay."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def without_runner_commands(text: str) -> str:
    return _RUNNER_COMMAND.sub(r"\g<0> ", text)


def one_line(text: str, limit: int | None = None) -> str:
    line = " ".join(printable(text).split())
    return line if limit is None or len(line) <= limit else line[: limit - 3] + "..."


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(items: Iterable[str], most: int | None = None, separator: str = ", ") -> str:
    distinct = list(dict.fromkeys(items))
    if most is None or len(distinct) <= most + 1:
        return separator.join(distinct)
    return f"{separator.join(distinct[:most])}{separator}and {len(distinct) - most:,} more"


def figure(value: float | None) -> str:
    """Fewer decimals as it grows, and no exponent."""
    if value is None:
        return UNKNOWN
    size = abs(value)
    # The bounds lie where rounding carries, so that 9.999 and 10.001 read alike.
    decimals = 0 if size >= 999.95 or size == 0 else 1 if size >= 9.995 else 2 if size >= 0.9995 else 3
    return f"{value:,.{decimals}f}"


def amount(value: float | None) -> str:
    """A setting or a count, which needs no trailing zeros."""
    text = figure(value)
    return text.rstrip("0").rstrip(".") if "." in text else text


def price(value: float | None) -> str:
    return f"{value:.2g}" if value and 0.0001 <= value < 0.01 else figure(value)


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    # One failure in a million must not read as none, nor one miss as all.
    if 0 < share < 0.0001:
        return "<0.01%"
    if 0.9999 < share < 1:
        return ">99.99%"
    decimals = 1 if 0.1 <= abs(share) <= 0.99 else 2
    return f"{share * 100:,.{decimals}f}".rstrip("0").rstrip(".") + "%"


def measure(value: float | None, unit: Unit) -> str:
    if value is None:
        return UNKNOWN
    match unit:
        case "share":
            return percent(value)
        case "ms":
            return f"{figure(value)} ms"
        case "bytes":
            return f"{amount(value / 2**30)} GiB"
        case "per_s":
            return figure(value)
        case _:
            return amount(value)


def moment(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M %Z}".rstrip()


def compared_runs(result: "Result") -> str:
    if (runs := result.compared) is None:
        return ""
    baseline = ", ".join(filter(None, (runs.baseline_engine, moment(runs.baseline_started_at))))
    current = ", ".join(filter(None, (runs.current_engine, moment(result.started_at))))
    return f"{runs.current} ({current}) is compared with the baseline {runs.baseline} ({baseline})."


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if rest else f"{minutes} min"
