"""Finds a replica that is slower than its peers, or gets too much or too little of the load."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median, pstdev
from typing import NamedTuple

from infercheck.load.stats.percentiles import nearest_rank, rank_excess
from infercheck.load.stats.table import RequestTable, defined

Pages = Mapping[str, Mapping[str, float]]
"""The summary of each replica's metrics."""

_SLOWER = 1.5
_SLOWER_WITHOUT_WAITING = 1.3
"""Chance builds a queue at one replica for a while, but does not slow the requests that find none."""
_WITHOUT_WAITING = {"tpot": (25,), "ttft": (1, 3, 10, 25), "e2e": (1, 3, 10, 25)}
"""The percentiles that show this."""
_SLOWER_ON_AVERAGE = 2.0
"""For a mean that includes the queue, which is all that a metrics page gives."""
_LEAST_DIFFERENCE_MS = {"tpot": 0.5, "ttft": 10.0, "e2e": 10.0}
_FEWEST_REQUESTS = 5
_LEAST_STANDARD_ERRORS = 3.2
_LIKE_WORK = 1.3
_MOST_OF_ITS_REQUESTS = 0.9
_MOST_COMPARED = 20_000
_TOO_MUCH, _TOO_LITTLE = 1.5, 0.5
"""Against an even share."""
_FALSE_ALARM_CHANCE = 0.01


class Slower(NamedTuple):
    replica: str
    latency: str
    own_ms: float
    others_ms: float


class Skewed(NamedTuple):
    replica: str
    share: float
    replicas: int


def slower_by_header(successes: RequestTable) -> Iterator[Slower]:
    """For requests of one part of the mix."""
    # The latest requests will do. Every nth would follow a round robin.
    successes = successes.where(position >= len(successes) - _MOST_COMPARED for position in range(len(successes)))
    names, numbers = successes.replicas(), successes.column("replica_number")
    for number in sorted(set(defined(numbers))) if names else ():
        own = successes.where(each == number for each in numbers)
        others = successes.where(each != number and not math.isnan(each) for each in numbers)
        for latency in ("tpot", "ttft") if any(defined(own.column("ttft"))) else ("e2e",):
            mine, theirs = list(defined(own.column(latency))), list(defined(others.column(latency)))
            if min(len(mine), len(theirs)) < _FEWEST_REQUESTS or _had_more_work(own, others, latency):
                continue
            lows = [
                (nearest_rank(mine, p) or 0, nearest_rank(theirs, max(p, 5)) or 0) for p in _WITHOUT_WAITING[latency]
            ]
            is_slower = _is_slower(latency, median(mine), median(theirs), _SLOWER)
            is_slower = is_slower and all(low > _SLOWER_WITHOUT_WAITING * their_low for low, their_low in lows)
            if is_slower and rank_excess(mine, theirs) > _LEAST_STANDARD_ERRORS:
                yield Slower(names[int(number)], latency, median(mine), median(theirs))


def serving_pages(pages: Pages, requests: int) -> Pages:
    """Leaves out a router's page, which counts every request once more, and the workers that only read prompts."""
    counts = {name: page.get("requests", 0) for name, page in pages.items()}
    generates = any(page.get("output_tokens", 0) > 2 * page.get("requests", math.inf) for page in pages.values())
    kept = {
        name: page
        for name, page in pages.items()
        if not (counts[name] >= 0.9 * requests and _is_total(name, counts))
        and not (generates and 0 < page.get("output_tokens", 0) <= 1.5 * counts[name])
    }
    return kept if len(kept) > 1 else {}


def _is_total(name: str, counts: Mapping[str, float]) -> bool:
    return abs(sum(counts.values()) / counts[name] - 2) < 0.2 if counts[name] else False


def slower_by_pages(pages: Pages, successes: RequestTable) -> Iterator[Slower]:
    """A page gives only means, so their error comes from the spread of our own requests."""
    means = {name: _means(page) for name, page in pages.items()}
    for latency, factor in (("tpot", _SLOWER), ("ttft", _SLOWER_ON_AVERAGE), ("e2e", _SLOWER_ON_AVERAGE)):
        values = list(defined(successes.column(latency)))
        known = {name: its[latency] for name, its in means.items() if latency in its}
        if len(known) < 2 or not any(values):
            continue
        # The quickest requests show the spread within one replica, without that between them.
        quick = sorted(values)[: max(2, len(values) // len(known))]
        spread = 3 * pstdev(quick) / (fmean(quick) or 1) + (0.1 if latency == "tpot" else 0.5)
        counts = {name: pages[name].get("requests") or len(values) / len(known) for name in known}
        for name, own_ms in known.items():
            rest = sum(counts.values()) - counts[name]
            others_ms = sum(known[other] * counts[other] for other in known if other != name) / rest
            if min(counts[name], rest) < _FEWEST_REQUESTS or not _is_slower(latency, own_ms, others_ms, factor):
                continue
            is_sure = math.log(own_ms / others_ms) > _LEAST_STANDARD_ERRORS * spread * math.sqrt(
                1 / counts[name] + 1 / rest
            )
            if is_sure and (
                latency == "tpot"
                or (
                    _is_throughout(values, others_ms, counts[name] / (counts[name] + rest))
                    and not _had_longer_requests(pages, name)
                )
            ):
                yield Slower(name, latency, own_ms, others_ms)


def _is_throughout(values_ms: list[float], others_ms: float, share: float) -> bool:
    """A mean may come from a queue that chance built. A slow replica's whole share is slow, from the first request."""
    slow = [value > _SLOWER * others_ms for value in values_ms]
    step = max(len(slow) // 10, math.ceil(6 / share))
    stretches = [slow[start : start + step] for start in range(0, max(len(slow) - step, 0) + 1, step)]
    stretches.append(slow[: math.ceil(8 / share)])
    return fmean(slow) > _MOST_OF_ITS_REQUESTS * share and all(fmean(each) > 0.4 * share for each in stretches)


def _had_longer_requests(pages: Pages, name: str) -> bool:
    page = pages[name]
    for size in ("prompt_tokens", "output_tokens"):
        means = [each[size] / each["requests"] for each in pages.values() if each.get(size) and each.get("requests")]
        if page.get(size) and page.get("requests") and page[size] / page["requests"] > _LIKE_WORK * min(means):
            return True
    return False


def _means(page: Mapping[str, float]) -> dict[str, float]:
    means = {name: page[f"{name}_mean_ms"] for name in ("ttft", "e2e") if page.get(f"{name}_mean_ms")}
    tokens = page.get("output_tokens", 0) / page["requests"] if page.get("requests") else 0
    if len(means) == 2 and tokens > 2 and means["e2e"] > means["ttft"]:
        means["tpot"] = (means["e2e"] - means["ttft"]) / (tokens - 1)
    elif page.get("tpot_mean_ms"):
        means["tpot"] = page["tpot_mean_ms"]
    for name in ("ttft", "e2e") if page.get("queue_time_mean_ms") else ():
        if means.get(name, 0) > page["queue_time_mean_ms"]:
            means[name] -= page["queue_time_mean_ms"]
    return means


def loads_by_pages(pages: Pages) -> dict[str, float]:
    """Empty if the pages do not count their work. A counter may be missing until its first event."""
    for measure in ("requests", "output_tokens"):
        loads = {
            name: page.get(measure, 0 if page.get("running_max") == 0 else math.nan) for name, page in pages.items()
        }
        if sum(loads.values()) > 0:
            return loads
    return {}


def skewed(loads: Mapping[str, float], choices: int) -> Skewed | None:
    """`choices` is how often the router was free to choose. It may rightly keep a conversation on one replica."""
    even, total = 1 / len(loads), sum(loads.values())
    for name in (max(loads, key=loads.__getitem__), min(loads, key=loads.__getitem__)):
        share = loads[name] / total
        # Chernoff's bound on the chance that a fair router gives this share.
        divergence = sum(p * math.log(p / q) for p, q in ((share, even), (1 - share, 1 - even)) if p > 0)
        is_sure = choices * divergence > math.log(2 * len(loads) / _FALSE_ALARM_CHANCE)
        if is_sure and not _TOO_LITTLE * even < share < _TOO_MUCH * even:
            return Skewed(name, share, len(loads))
    return None


def _is_slower(latency: str, own_ms: float, others_ms: float, factor: float) -> bool:
    return others_ms > 0 and own_ms > max(factor * others_ms, others_ms + _LEAST_DIFFERENCE_MS[latency])


def _had_more_work(own: RequestTable, others: RequestTable, latency: str) -> bool:
    if latency == "tpot":
        return False
    sizes = [(_computed_prompts(own), _computed_prompts(others))]
    if latency == "e2e":
        sizes.append((list(defined(own.column("output_tokens"))), list(defined(others.column("output_tokens")))))
    return any(mine and theirs and median(mine) > _LIKE_WORK * median(theirs) for mine, theirs in sizes)


def _computed_prompts(table: RequestTable) -> Sequence[float]:
    counts = zip(table.column("prompt_tokens"), table.column("cached_tokens"), strict=True)
    return list(defined(prompt - (cached if cached > 0 else 0) for prompt, cached in counts))
