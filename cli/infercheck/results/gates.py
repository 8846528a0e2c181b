"""The grammar of a gate: `METRIC OPERATOR LIMIT [for SCOPE] [abort]`."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from fractions import Fraction

from infercheck.inputs.quantities import parse_duration
from infercheck.results.metrics import COST, COUNTS, LATENCIES, LONGEST_OUTAGE, PART_FIGURES, SCALARS, SLO_BROKEN, Unit
from infercheck.results.scopes import parse_scope
from infercheck.results.series_queries import STATISTICS, parse_series_query

DEFAULT_RULE = "error_rate <= 1%"

_LONGEST_RULE = 300
_OPERATORS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
}
_OPERATOR_SPELLINGS = {"=": "==", "≤": "<=", "≥": ">="}
_RULE = re.compile(
    r"(?P<metric>(?:\{[^{}]*\}|[^<>=!≤≥{])+?) ?(?P<operator>[<>=!≤≥]+) ?(?P<limit>.+?)"
    r"(?: for (?P<part>.+?))?(?P<abort>,? abort)?",
    re.I,
)
_LIMIT = re.compile(r"(?P<number>(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,2})?) ?(?P<unit>[^0-9.,]*)")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+(?![0-9,])")
_PERCENTILE = re.compile(r"p\(?([0-9]{1,3}(?:\.[0-9]{1,4})?)\)?")
_STATISTICS = {"mean": "mean", "avg": "mean", "median": "p50", "max": "max", "p100": "max", "count": "count"}
_ALIASES = {
    "goodput": "goodput_per_s",
    "requests": "requests.total",
    "failures": "failed",
    "longest_outage_ms": LONGEST_OUTAGE,
    "slo_broken_ms": SLO_BROKEN,
}
_SCALES: dict[Unit, dict[str, int | Decimal]] = {
    "ms": {"us": Decimal("0.001"), "µs": Decimal("0.001"), "ms": 1, "s": 1000},
    "share": {"": 1, "%": Decimal("0.01")},
    "count": {"": 1, "k": 1000},
    "number": {"": 1, "k": 1000},
    "per_s": {"": 1, "k": 1000, "/s": 1, "k/s": 1000, "/min": 1 / Decimal(60)},
    "bytes": {"": 1, "mb": 10**6, "gb": 10**9, "mib": 2**20, "gib": 2**30},
}
_EXAMPLES: dict[Unit, str] = {
    "ms": "a time such as 500ms or 2s",
    "share": "a share such as 1% or 0.01",
    "count": "a number such as 0 or 100",
    "number": "a plain number",
    "per_s": "a rate such as 2000 or 2000/s",
    "bytes": "a size such as 20GiB",
}


@dataclass(frozen=True)
class Gate:
    rule: str
    """As written."""
    metric: str
    """A name from `results.metrics`."""
    statistic: str | None
    """For a latency: mean, max, count or a percentile such as p99.9."""
    operator: str
    threshold: float
    """In the result's own unit: milliseconds for a time, a fraction for a share."""
    unit: Unit
    part: str | None = None
    abort: bool = False

    @property
    def name(self) -> str:
        return f"{self.metric}.{self.statistic}" if self.statistic else self.metric

    @property
    def percentile(self) -> Fraction | None:
        """From 0 to 1; exact, so that ranks never fall on the wrong side of a whole number."""
        return Fraction(self.statistic[1:]) / 100 if self.statistic and self.statistic[0] == "p" else None

    @property
    def fewest_samples(self) -> int:
        return math.ceil(1 / (1 - self.percentile)) if self.percentile else 1

    @property
    def is_ceiling(self) -> bool:
        return self.operator in ("<", "<=") or (self.operator == "==" and self.threshold == 0)

    @property
    def limits_a_tail(self) -> bool:
        """Whether nearly every request of the stage must stay under its limit."""
        is_high = self.statistic == "max" or (self.percentile or 0) >= Fraction(9, 10)
        return is_high and self.is_ceiling and self.part is None and self.metric not in ("itl", "connect", "send_lag")

    @property
    def counts_failures(self) -> bool:
        return self.metric == "error_rate" or self.metric.startswith("failed")

    @property
    def needs_load(self) -> bool:
        """Whether a light load misses it however good the server is, as with a lower limit on throughput."""
        if self.metric == COST:
            return self.is_ceiling
        is_share_of_requests = self.unit == "share" and not self.metric.startswith("server.")
        return not self.is_ceiling and not is_share_of_requests

    def holds(self, observed: float) -> bool:
        return compares(observed, self.operator, self.threshold)

    def show(self, value: float) -> str:
        if self.unit == "share":
            return f"{value * 100:.4g}%"
        number = f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
        return f"{number} ms" if self.unit == "ms" else number


def compares(value: float, operator: str, limit: float) -> bool:
    return _OPERATORS[operator](value, limit)


def parse_gate(text: str) -> Gate:
    """Raises ValueError with a message that says how to correct the rule."""
    if len(text) > _LONGEST_RULE:
        raise ValueError(f"a gate has at most {_LONGEST_RULE} characters")
    rule = " ".join(text.split())
    match = _RULE.fullmatch(rule)
    if not match:
        raise ValueError(f"{rule!r} is not a gate; write a metric, a comparison and a limit, as in 'ttft.p95 < 500ms'")
    comparison = _OPERATOR_SPELLINGS.get(match["operator"], match["operator"])
    if comparison not in _OPERATORS:
        raise ValueError(f"{comparison!r} is not a comparison; use one of {' '.join(_OPERATORS)}")
    written = match["metric"].lower()
    limit = match["limit"].lower()
    if _names_a_series(match["metric"]):
        metric, statistic = "server." + match["metric"].partition(".")[2], None
        unit: Unit = "bytes" if limit.endswith("b") else "share" if limit.endswith("%") else "number"
    else:
        metric, statistic = _read_metric(written)
        unit = "count" if statistic == "count" else "ms" if statistic else SCALARS[metric]
    if metric.startswith(("failed", "finish.")) and limit.endswith("%"):
        unit = "share"
    threshold = _read_limit(limit, unit, written)
    gate = Gate(rule, metric, statistic, comparison, threshold, unit, match["part"], bool(match["abort"]))
    _check_sense(gate, limit)
    return gate


def _names_a_series(written: str) -> bool:
    """One of our own names for a server's figure, or a slip in typing one, is not taken for a series of its page."""
    head, _, tail = written.partition(".")
    if head.lower() != "server" or not parse_series_query(tail):
        return False
    return not get_close_matches(f"server.{tail.lower().replace('.', '_')}", SCALARS, n=1, cutoff=0.95)


def _read_metric(written: str) -> tuple[str, str | None]:
    head, _, tail = written.partition(".")
    latency = head.removesuffix("_ms")
    if latency in LATENCIES:
        return latency, _read_statistic(latency, tail)
    name = _ALIASES.get(written, written).replace("requests.failed", "failed")
    if head in ("finish", "finish_reason", "finish_reasons"):
        name = f"finish.{tail.removesuffix('s')}"
    if head == "server":
        name = "server." + tail.removeprefix("summary.").replace(".", "_")
    if head in ("warning", "warnings"):
        name = "warnings." + tail.replace("_", "-")
    if name in SCALARS:
        return name, None
    series = written.removeprefix("server.")
    if ":" in series or "{" in series or series.endswith(("_total", "_bytes", "_seconds")):
        raise ValueError(
            f"there is no metric {written!r}; write a series of a metrics page as server.NAME.max, "
            f"with one of {', '.join(STATISTICS)}"
        )
    statistic = re.search(r"p[0-9]+|mean|max", written)
    latencies = [f"{latency}.{statistic[0] if statistic else 'p95'}" for latency in LATENCIES]
    if close := get_close_matches(name, [*latencies, *SCALARS], n=1, cutoff=0.5):
        raise ValueError(f"there is no metric {written!r}; did you mean {close[0]!r}?")
    common = "ttft.p95, tpot.p50, e2e.p99, error_rate, attainment, requests_per_s, output_tokens_per_s"
    raise ValueError(f"there is no metric {written!r}; common ones are {common}")


def _read_statistic(latency: str, written: str) -> str:
    if written in _STATISTICS:
        return _STATISTICS[written]
    match = _PERCENTILE.fullmatch(written)
    if match and 0 < float(match[1]) < 100:
        return f"p{match[1]}"
    problem = f"{latency} has no statistic {written!r}" if written else f"{latency} needs a statistic"
    raise ValueError(f"{problem}; use mean, max, count or a percentile, as in {latency}.p95 or {latency}.p99.9")


def _read_limit(limit: str, unit: Unit, metric: str) -> float:
    if grouped := _THOUSANDS.match(limit):
        limit = grouped[0].replace(",", "") + limit[grouped.end() :]
    match = _LIMIT.fullmatch(limit)
    scales = _SCALES[unit] | ({"": 1} if unit == "ms" and "_ms" in metric else {})
    if match and match["unit"] in scales:
        return float(Decimal(match["number"].replace("_", "")) * scales[match["unit"]])
    if match and not match["unit"]:
        raise ValueError(f"the limit of {metric} needs a unit: {limit}ms or {limit}s")
    problem = f"the limit of {metric} must be {_EXAMPLES[unit]}, not {limit!r}"
    if unit != "ms":
        raise ValueError(problem)
    try:
        return round(parse_duration(limit) * 1000, 6)
    except ValueError:
        raise ValueError(problem) from None


def _check_sense(gate: Gate, limit: str) -> None:
    if gate.unit == "share" and limit.endswith("%") and gate.threshold > 1:
        raise ValueError(f"{gate.name} cannot exceed 100%")
    # `error_rate < 1` would let nearly anything through, and its writer meant 1%.
    if gate.unit == "share" and "%" not in limit and (gate.threshold > 1 or (gate.threshold == 1 and gate.is_ceiling)):
        raise ValueError(f"without % the limit of {gate.name} is a fraction of 1; did you mean {limit}%?")
    if gate.metric.startswith(("failed", "finish.")) and gate.unit == "count" and 0 < gate.threshold < 1:
        raise ValueError(f"without % the limit of {gate.name} is a count; did you mean {gate.threshold * 100:g}%?")
    if gate.operator == "<" and gate.threshold == 0:
        raise ValueError(f"{gate.name} cannot be below 0; did you mean '{gate.name} <= {limit}'?")
    is_of_a_replica = gate.metric.startswith("server.") and parse_scope(gate.part or "").by == "replica"
    if gate.part and gate.metric not in (*LATENCIES, *PART_FIGURES, *COUNTS) and not is_of_a_replica:
        raise ValueError(f"{gate.name} is not reported for one part of a mix; leave out 'for {gate.part}'")
    if gate.abort and not _can_be_lost_early(gate):
        raise ValueError(
            f"a gate like this on {gate.name} is not decided until the stage ends, so it cannot abort; that works for "
            "upper limits on failures and on latencies other than itl, and for a lower limit on attainment"
        )


def _can_be_lost_early(gate: Gate) -> bool:
    if gate.metric == "attainment":
        return gate.operator in (">", ">=")
    return gate.is_ceiling and (
        gate.counts_failures or (gate.metric in LATENCIES and gate.metric != "itl" and gate.unit == "ms")
    )
