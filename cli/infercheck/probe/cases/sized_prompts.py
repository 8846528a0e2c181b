"""Builds prompts of a chosen token count with no tokenizer, from the server's own counts."""

import random
from dataclasses import dataclass, replace

from infercheck.discovery.limits import limit_in_error
from infercheck.discovery.token_counts import TokenFit
from infercheck.probe.cases.body_limit import require_not_blocked
from infercheck.probe.client.observation import Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.token_costs import billed_tokens
from infercheck.protocols.core.conversation import Message
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.results.outcomes import Outcome

_WORD = " hello"
_SHORT, _LONG = 8, 72
_WHOLE_ANSWER_TOKENS = 64
"""With a larger `max_tokens`, the client disconnects at the first token."""
_PREFILL_SLOWDOWN = 4
_LONGEST_PREFILL_S = 900.0


@dataclass(frozen=True)
class SizedPrompt:
    observation: Observation
    tokens: int
    """The tokens sent. Without the server's counts, this is a lower bound."""

    @property
    def truncated(self) -> bool:
        """The server counted clearly fewer tokens than it was sent."""
        reply = self.observation.reply
        finished = reply.outcome in (Outcome.OK, Outcome.EMPTY)
        return finished and 0 < (reply.prompt_tokens or 0) < self.tokens - 8 - self.tokens // 500

    @property
    def fits(self) -> bool:
        return self.observation.answered and not self.truncated


@dataclass(frozen=True)
class PromptSizer:
    route: ModelRoute
    exact: bool
    """False if the server gives no counts, so that all we know is that a word is at least a token."""
    fit: TokenFit
    seconds_per_token: float = 0.0

    def send(self, case: str, tokens: int, max_tokens: int = 1, stream: bool = False, opening: str = "") -> SizedPrompt:
        """Prompts with the same `opening` share the server's prefix cache; by default each has its own."""
        words = self.fit.words_for(tokens)
        options = self.route.accepted(
            *[Option.USAGE] * stream, *[Option.FORCE_LENGTH] * (1 < max_tokens <= _WHOLE_ANSWER_TOKENS)
        )
        spec = replace(_filled(self.route, words, opening), max_tokens=max_tokens, stream=stream, options=options)
        return self._call(case, spec, words)

    def send_conversation(self, case: str, tokens: int) -> SizedPrompt:
        """Each message fits by itself, so a server can make room by dropping the first."""
        half = self.fit.words_for(tokens) // 2 + 1
        history = (Message("user", _filled(self.route, half).prompt), Message("assistant", "Hello."))
        return self._call(case, replace(self.route.small(1), prompt=_WORD * half, history=history), 2 * half)

    def _call(self, case: str, spec: RequestSpec, words: int) -> SizedPrompt:
        route, tokens = self.route, self.fit.tokens_for(words)
        overflows = route.probed.limit is not None and tokens > route.probed.limit.for_prompt
        route.require_prompt_budget(tokens, overflows)
        prefill_s = min(_PREFILL_SLOWDOWN * self.seconds_per_token * tokens, _LONGEST_PREFILL_S)
        attempt = route.attempt(case, spec, Purpose.CONTEXT_LIMIT)
        attempt = replace(
            attempt,
            timeout_s=route.deadline_s(min(spec.max_tokens, _WHOLE_ANSWER_TOKENS)) + prefill_s,
            disconnect_after=1 if spec.max_tokens > _WHOLE_ANSWER_TOKENS else attempt.disconnect_after,
            repeatable=False,
            prompt_tokens=tokens,
            overflows=overflows,
            will_be_refused=overflows and _enforces_its_limit(route),
            # Twins begin with different words, to miss the prefix cache.
            twin_key=(words, spec.max_tokens, len(spec.history)),
        )
        observation = route.call(attempt)
        require_not_blocked(route, observation)
        return SizedPrompt(observation, tokens)


def _enforces_its_limit(route: ModelRoute) -> bool:
    """Whether it has refused a request by naming a limit no higher than the known one, and taken none over it."""
    limit, sent = route.probed.limit, route.sent(Purpose.CONTEXT_LIMIT)
    stated = (limit_in_error(each.exchange.body) for each in sent if not each.answered)
    has_refused = any(each and limit and each.tokens <= limit.tokens for each in stated)
    return has_refused and not any(each.attempt.overflows and billed_tokens(each) for each in sent)


def new_opening() -> str:
    """Six random words that keep a prompt out of the prefix cache. Every opening has the same token count."""
    words = ("red", "green", "blue", "black", "white", "brown", "gold", "dark")
    return "List " + " ".join(random.choices(words, k=6))


def calibrated_sizer(route: ModelRoute) -> PromptSizer:
    limit = route.probed.limit
    long_words = min(_LONG, max(_SHORT + 8, limit.for_prompt // 4)) if limit else _LONG
    short, long = (
        route.call(route.attempt(f"a prompt of {words} words", _filled(route, words))) for words in (_SHORT, long_words)
    )
    for observation in (short, long):
        if not observation.exchange.succeeded or observation.failed:
            raise Inconclusive(f"{observation.case}: {observation.summary}")
    seconds_per_token = long.exchange.elapsed_s / long_words
    fit = TokenFit.through((_SHORT, short.reply.prompt_tokens), (long_words, long.reply.prompt_tokens))
    if fit is None or not 0.9 <= fit.tokens_per_word <= 8 or _counts_characters(route, fit):
        return PromptSizer(route, False, TokenFit(), seconds_per_token)
    return PromptSizer(route, True, fit, seconds_per_token)


def _counts_characters(route: ModelRoute, fit: TokenFit) -> bool:
    """Some embedding servers report a text's characters as its tokens, however few of them the model read."""
    return route.protocol.task is not Task.GENERATE and abs(fit.tokens_per_word - len(_WORD)) < 0.5


def _filled(route: ModelRoute, words: int, opening: str = "") -> RequestSpec:
    text = (opening or new_opening()) + _WORD * words
    spec = route.small(1)
    if route.protocol.task is Task.RANK:
        return replace(spec, texts=(text,))
    return replace(spec, prompt=text, questions=spec.questions[:1])
