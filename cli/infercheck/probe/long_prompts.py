"""Builds prompts of a chosen token count with no tokenizer, from the server's own counts."""

import random
from dataclasses import dataclass, replace

from infercheck.probe.surface import Surface
from infercheck.probe.trial import Inconclusive, Purpose, Trial
from infercheck.protocols.ask import Ask, Option
from infercheck.protocols.base import Task
from infercheck.protocols.reply import Outcome

_WORD = " hello"
_SHORT, _LONG = 8, 72
_WHOLE_ANSWER_CAP = 64
"""Above this cap, a stream is closed at its first token."""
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
        reply = self.trial.reply
        finished = reply.outcome in (Outcome.OK, Outcome.EMPTY)
        return finished and 0 < (reply.prompt_tokens or 0) < self.tokens - 8 - self.tokens // 500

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
        words = self._words(tokens)
        options = self.surface.accepted(
            *[Option.USAGE] * stream, *[Option.FORCE_LENGTH] * (1 < cap <= _WHOLE_ANSWER_CAP)
        )
        ask = replace(_filled(self.surface, words, opening), max_tokens=cap, stream=stream, options=options)
        return self._call(case, ask, words)

    def send_conversation(self, case: str, tokens: int) -> Sized:
        """Each message fits by itself, so a server can make room by dropping the first."""
        half = self._words(tokens) // 2 + 1
        history = (("user", _filled(self.surface, half).prompt), ("assistant", "Hello."))
        return self._call(case, replace(self.surface.small(1), prompt=_WORD * half, history=history), 2 * half)

    def _words(self, tokens: int) -> int:
        return max(1, round((tokens - self.overhead) / self.tokens_per_word))

    def _call(self, case: str, ask: Ask, words: int) -> Sized:
        surface, tokens = self.surface, round(self.overhead + words * self.tokens_per_word)
        if not self._spend(tokens):
            raise Inconclusive(f"a prompt of {tokens:,} tokens does not fit in what is left of --prompt-budget")
        prefill_s = min(_PREFILL_SLOWDOWN * self.seconds_per_token * tokens, _LONGEST_PREFILL_S)
        attempt = surface.attempt(case, ask, Purpose.BOUNDARY)
        attempt = replace(
            attempt,
            timeout_s=surface.deadline_s(min(ask.max_tokens, _WHOLE_ANSWER_CAP)) + prefill_s,
            leave_after=1 if ask.max_tokens > _WHOLE_ANSWER_CAP else attempt.leave_after,
            repeatable=False,
        )
        trial = surface.call(attempt)
        # On a server that fails at random, one failure says nothing about the prompt's length.
        for _ in range(surface.session.repeats_if_flaky):
            if (trial.crashed or trial.dropped) and self._spend(tokens):
                trial = surface.call(attempt)
        return Sized(trial, tokens)

    def _spend(self, tokens: int) -> bool:
        probed = self.surface.probed
        affordable = probed.long_prompt_tokens + tokens <= self.surface.session.settings.prompt_budget
        probed.long_prompt_tokens += tokens * affordable
        return affordable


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
