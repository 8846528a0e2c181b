"""Whether requests disturb each other, and how overload is answered."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from infercheck.probe.check import Fault, Phase, Remark, check
from infercheck.probe.samples import LONG_ANSWER_PROMPTS
from infercheck.probe.surface import Surface
from infercheck.probe.traffic import in_parallel
from infercheck.probe.trial import Attempt, Inconclusive, Purpose, Trial, quoted
from infercheck.protocols.ask import Option
from infercheck.protocols.base import Task
from infercheck.protocols.reply import Reply

# No model says one of these by chance.
_MARKERS = ("zorvik", "quelmat", "bixnard", "jufplo")
_BURST = 64
_BURST_CAP = 8


def _marked(surface: Surface) -> list[Attempt]:
    options = surface.accepted(Option.TEMPERATURE)
    asks = (surface.small(12, prompt="Please repeat:" + f" {marker}" * 4, options=options) for marker in _MARKERS)
    return [surface.attempt("one of 4 overlapping requests", ask, Purpose.OWN) for ask in asks]


def _overlapping(surface: Surface) -> list[Trial]:
    attempts = _marked(surface)
    return surface.once("overlapping", lambda: in_parallel(surface.call, attempts))


def _numbers(reply: Reply) -> list[float]:
    values: list[Any] = [
        *(x for vector in reply.vectors for x in vector),
        *(score for _, score in sorted(reply.scores)),
    ]
    values += [value for tensor in reply.tensors for value in tensor.values]
    values += [chance for answer in reply.answers for chance in answer.probabilities.values()]
    return [value for value in values if isinstance(value, int | float)]


@check(
    "concurrency.mix-up",
    "error",
    "Overlapping requests get each other's answers",
    why="One user's data goes to another, and tests that send one request at a time never show it.",
    fix="Turn batching off to confirm it, then fix how a batch is split among its callers.",
    phase=Phase.ALONE,
    applies=lambda surface: surface.leads,
)
def mix_up(surface: Surface) -> Iterator[Fault]:
    together = _overlapping(surface)
    if surface.protocol.task is not Task.GENERATE:
        yield from _mixed_numbers(surface, together)
        return
    texts = [trial.reply.text + "".join(trial.reply.reasoning) for trial in together]
    for own, trial, text in zip(_MARKERS, together, texts, strict=True):
        if foreign := next((marker for marker in _MARKERS if marker != own and marker in text), None):
            yield Fault(trial, f"nothing of another prompt, such as {quoted(foreign)}", quoted(text), cause="")
    if not any(marker in text for marker in _MARKERS for text in texts):
        raise Inconclusive("the model did not repeat the words that mark each request")


def _mixed_numbers(surface: Surface, together: list[Trial]) -> Iterator[Fault]:
    alone = [_numbers(surface.call(replace(trial.attempt, case="the same alone")).reply) for trial in together]
    for own, trial in zip(alone, together, strict=True):
        got = _numbers(trial.reply)
        if not own or trial.failed or trial.refused:
            continue
        if len(got) != len(own) and len({len(each) for each in alone}) == 1:
            yield Fault(trial, f"{len(own)} values, as when sent alone", f"{len(got)} values", cause="")
        elif len(got) == len(own) and _belongs_to_another(got, own, alone):
            yield Fault(trial, "the answer that it gets alone", "the answer to another of the requests", cause="")


def _belongs_to_another(got: list[float], own: list[float], alone: list[list[float]]) -> bool:
    """Batching shifts results a little, and some models are random, so only a near-exact match elsewhere counts."""
    nearest = min(math.dist(got, other) for other in alone if len(other) == len(got))
    error = math.dist(got, own)
    return len(set(map(tuple, alone))) == len(alone) and error > 0.01 * math.hypot(*own) and nearest < error / 1000


@check(
    "concurrency.overlap-failure",
    "error",
    "A request fails beside a few others, and not alone",
    why="A handful of users is enough to cause errors that no single test reproduces.",
    fix="Queue what cannot run at once, or refuse it with 429 or 503. Run the command four times at once to see it.",
    phase=Phase.REVIEW,
)
def overlap_failure(surface: Surface) -> Iterator[Fault]:
    if surface.leads:
        _overlapping(surface)
    for place, trial in surface.session.failed_only_in_company:
        if place == (surface.protocol, surface.model.name):
            yield Fault(trial, "what the same request gets alone")


@check(
    "concurrency.overload",
    "error",
    "Overload gets something other than 429 or 503",
    why="Clients and autoscalers cannot tell a full queue from a crash, so they neither back off nor scale.",
    fix="Bound the queue, and answer 429 or 503 with Retry-After before any body. Pass a backend's 503 through.",
    phase=Phase.BURST,
    level="disruptive",
    applies=lambda surface: surface.leads,
)
def overload(surface: Surface) -> Iterator[Fault | Remark]:
    ask = surface.small(_BURST_CAP, prompt=LONG_ANSWER_PROMPTS[0], stream=surface.protocol.streams)
    attempt = surface.attempt(f"one of {_BURST} requests at once", ask, Purpose.OWN)
    attempt = replace(attempt, timeout_s=surface.deadline_s(_BURST * _BURST_CAP))
    burst = in_parallel(lambda _: surface.session.traffic.send(surface.protocol, attempt), range(_BURST), width=_BURST)
    surface.session.suspect(surface.protocol, surface.model.name, burst)
    surface.session.confirm_alive(surface.model.name)
    # Waiting in a queue is not a fault.
    failures = [trial for trial in burst if trial.failed and not (trial.busy or trial.hung)]
    if failures:
        yield Fault(failures[0], "an answer, 429 or 503", f"{len(failures)} of {_BURST} got: {failures[0].summary}")
    statuses = Counter(trial.exchange.status_name or "no answer" for trial in burst)
    yield Remark(", ".join(f"{count} got {status}" for status, count in statuses.most_common()))
