"""Learns from the server's own counts how many words make a prompt of a given length, and which options it takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

from infercheck.discovery.token_counts import TokenFit
from infercheck.load.workload.text import story_prompt
from infercheck.protocols.core.conversation import Message
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Option
from infercheck.results.outcomes import Outcome

_SHORT_WORDS = 16
_LONG_WORDS = range(48, 1025)
_ATTEMPTS = 3
_NO_ANSWER = (Outcome.TIMEOUT, Outcome.CONNECTION, Outcome.CLIENT)

History = tuple[Message, ...]
Send = Callable[[str, tuple[Option, ...]], Reply]


@dataclass(frozen=True)
class Calibration:
    options: tuple[Option, ...]
    template_tokens: float = 0.0
    tokens_per_word: float = 1.0
    turn_tokens: float = 0.0
    measured: bool = False
    failure: Reply | None = None
    """The first reply, if no request succeeded."""


def is_refusal(reply: Reply) -> bool:
    return reply.outcome is Outcome.HTTP_ERROR and reply.status in (400, 422)


def calibrate(
    send: Send, identity: str, options: tuple[Option, ...], typical_tokens: int | None, limit: int | None
) -> Calibration:
    """Fits tokens = template + ratio x words through two prompts. With no typical length, only tries the options."""
    attempts = count()
    counted_characters: list[bool] = []

    def send_prompt(words: int, options: tuple[Option, ...], tries: int) -> Reply:
        for _ in range(tries):
            reply = send(prompt := story_prompt(f"{identity} {next(attempts)}", words), options)
            if reply.ok:
                counted_characters.append(reply.prompt_tokens == len(prompt))
            if reply.ok or is_refusal(reply) or reply.outcome is Outcome.TIMEOUT:
                break
        return reply

    first = short = send_prompt(_SHORT_WORDS, options, _ATTEMPTS)
    accepted, fewer = options, _fewer(options)
    while not short.ok:
        reduced = next(fewer, None)
        if reduced is None or short.outcome in _NO_ANSWER:
            return Calibration(options, failure=first)
        accepted, short = reduced, send_prompt(_SHORT_WORDS, reduced, 2 if is_refusal(first) else 1)
    # Only a refusal is proof. Any other failure may have passed by itself, so the options get another try.
    if accepted != options and not is_refusal(first) and send_prompt(_SHORT_WORDS, options, 1).ok:
        accepted = options
    if typical_tokens is None or not short.prompt_tokens:
        return Calibration(accepted)
    words = _long_words(short.prompt_tokens, typical_tokens, limit)
    long = send_prompt(words, accepted, _ATTEMPTS)
    if long.ok and all(counted_characters):
        return Calibration(accepted)
    fit = TokenFit.through((_SHORT_WORDS, short.prompt_tokens), (words, long.prompt_tokens)) if long.ok else None
    if fit is None:
        return Calibration(accepted, max(0, short.prompt_tokens - _SHORT_WORDS))
    return Calibration(accepted, *fit, measured=True)


def turn_tokens(send: Callable[[str, History], Reply], identity: str, fit: Calibration) -> float:
    """What the chat template adds for each further answer and question."""
    question, answer, next_question = (story_prompt(f"{identity} turn {part}", _SHORT_WORDS) for part in range(3))
    for _ in range(_ATTEMPTS if fit.measured else 0):
        reply = send(next_question, (Message("user", question), Message("assistant", answer)))
        if reply.ok and reply.prompt_tokens:
            return max(0.0, reply.prompt_tokens - fit.template_tokens - 3 * _SHORT_WORDS * fit.tokens_per_word)
        if reply.outcome in _NO_ANSWER:
            break
    return fit.template_tokens


def _fewer(options: tuple[Option, ...]) -> Iterator[tuple[Option, ...]]:
    if len(options) > 1:
        yield from ((option,) for option in options)
    if options:
        yield ()


def _long_words(short_tokens: int, typical_tokens: int, limit: int | None) -> int:
    words = min(max(typical_tokens, _LONG_WORDS[0]), _LONG_WORDS[-1])
    # The ratio is at most what it would be with no template at all, so this many words are sure to fit.
    fitting = int((limit - 2) * _SHORT_WORDS / short_tokens) if limit else words
    return max(_SHORT_WORDS + 1, min(words, fitting))
