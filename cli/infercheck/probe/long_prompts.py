"""Builds prompts of a chosen token count with no tokenizer, from the server's own counts."""

import random
from dataclasses import dataclass, replace

from infercheck.probe.surface import Surface
from infercheck.probe.trial import Inconclusive, Purpose, Trial
from infercheck.protocols.ask import Ask, Option
from infercheck.protocols.base import Task

_WORD = " hello"
_SHORT, _LONG = 8, 72
_PREFILL_SLOWDOWN = 4
_LONGEST_PREFILL_S = 900.0


@dataclass(frozen=True)
class Sized:
    trial: Trial
    tokens: int
    """Sent. Without the server's counts, a lower bound."""

    @property
    def truncated(self) -> bool:
        """The server counted clearly fewer tokens than it was sent."""
        counted = self.trial.reply.prompt_tokens
        return self.trial.reply.ok and bool(counted) and (counted or 0) < self.tokens - 8 - self.tokens // 500

    @property
    def fits(self) -> bool:
        return self.trial.answered and not self.truncated


@dataclass(frozen=True)
class Ruler:
    surface: Surface
    exact: bool
    """False if the server gives no counts, so that all we know is that a word is at least a token."""
    overhead: float = 0.0
    tokens_per_word: float = 1.0
    seconds_per_token: float = 0.0

    def send(self, case: str, tokens: int, cap: int = 1, stream: bool = False, opening: str = "") -> Sized:
        """Prompts with the same `opening` share the server's prefix cache; by default each has its own."""
        surface, probed = self.surface, self.surface.probed
        if probed.long_prompt_tokens + tokens > surface.session.settings.prompt_budget:
            raise Inconclusive(f"a prompt of {tokens:,} tokens does not fit in what is left of --prompt-budget")
        probed.long_prompt_tokens += tokens
        words = max(1, round((tokens - self.overhead) / self.tokens_per_word))
        options = surface.accepted(*[Option.USAGE] * stream, *[Option.FORCE_LENGTH] * (1 < cap <= 64))
        ask = replace(_filled(surface, words, opening), max_tokens=cap, stream=stream, options=options)
        prefill_s = min(_PREFILL_SLOWDOWN * self.seconds_per_token * tokens, _LONGEST_PREFILL_S)
        attempt = surface.attempt(case, ask, Purpose.BOUNDARY)
        leave_after = 1 if cap > 64 else attempt.leave_after
        attempt = replace(attempt, timeout_s=surface.deadline_s(min(cap, 64)) + prefill_s, leave_after=leave_after)
        return Sized(surface.call(attempt), round(self.overhead + words * self.tokens_per_word))


def new_opening() -> str:
    """One common word for each digit, so that every opening has the same token count."""
    words = ("red", "green", "blue", "black", "white", "brown", "gold", "dark")
    return "List " + " ".join(random.choices(words, k=6))


def ruler(surface: Surface) -> Ruler:
    limit = surface.probed.limit
    long_words = min(_LONG, max(_SHORT + 8, limit.for_prompt // 4)) if limit else _LONG
    short, long = (
        surface.call(surface.attempt(f"a prompt of {words} words", _filled(surface, words), Purpose.OWN))
        for words in (_SHORT, long_words)
    )
    for trial in (short, long):
        if not trial.exchange.succeeded or trial.failed:
            raise Inconclusive(f"{trial.case}: {trial.summary}")
    seconds_per_token = long.exchange.elapsed_s / long_words
    per_word = ((long.reply.prompt_tokens or 0) - (short.reply.prompt_tokens or 0)) / (long_words - _SHORT)
    if not short.reply.prompt_tokens or not 0.9 <= per_word <= 8:
        return Ruler(surface, exact=False, seconds_per_token=seconds_per_token)
    return Ruler(surface, True, short.reply.prompt_tokens - _SHORT * per_word, per_word, seconds_per_token)


def _filled(surface: Surface, words: int, opening: str = "") -> Ask:
    text = (opening or new_opening()) + _WORD * words
    ask = surface.small(1)
    if surface.protocol.task is Task.RANK:
        return replace(ask, texts=(text,))
    return replace(ask, prompt=text, questions=ask.questions[:1])
