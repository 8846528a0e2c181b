"""Turns the script's wishes into tokens, under the server's own grammar."""

import itertools
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.real.front_ends.families import THOUGHT, as_json
from tests.real.front_ends.script import Conversation, prose
from tests.real.front_ends.values import value_for

STEP_S = 0.004
_CHECKED_TOKENS = 300
_SPACES = ("", " ", "\n", "\n\n")
_DECISIVE_BIAS = 50
_RUNNER_UP = 2000


@dataclass(frozen=True)
class Sampling:
    temperature: float
    seed: int | None = None
    min_tokens: int = 0
    logit_bias: dict = field(default_factory=dict)
    new_grammar: Callable | None = None
    """Makes an object with `mask()`, the next token's bitmask or None if any will do, and `advance(token)`."""


def logprobs(token, count, of_tokens=None):
    """Pairs of a token and its log probability: the likeliest `count`, or those of the named tokens."""
    ranked = (
        of_tokens or [token, *(each for each in range(_RUNNER_UP, _RUNNER_UP + count + 1) if each != token)][:count]
    )
    return [(each, -0.1 if rank == 0 else -3.0 - rank) for rank, each in enumerate(ranked)]


def _permits(mask, token):
    return mask is None or int(mask[token >> 5]) >> (token & 31) & 1


class ScriptedModel:
    def __init__(self, family, encode, decode):
        self.family, self.encode, self.decode = family, encode, decode
        self.stops = [encode(stop)[0] for stop in family.stops]
        self.closers = [*self.stops, *(encode(text)[0] for text in '"}]1-')]

    def tokens(self, prompt_tokens, schemas, sampling):
        """The model's tokens without end, since it is for the server to stop it."""
        favourite, bias = max(sampling.logit_bias.items(), key=lambda pair: pair[1], default=(0, 0))
        if bias >= _DECISIVE_BIAS and not sampling.new_grammar:
            return itertools.repeat(int(favourite))
        seed = None if sampling.temperature == 0 else random.random() if sampling.seed is None else sampling.seed
        conversation = Conversation(self.decode(prompt_tokens), self.family.turns)
        opening = self._opening(conversation, sampling.new_grammar)
        wishes = (self.encode(opening + reply) for reply in self._replies(conversation, schemas, seed))
        tokens = self._constrained(wishes, sampling.new_grammar) if sampling.new_grammar else next(wishes)
        if len(tokens) <= sampling.min_tokens:
            tokens = tokens[:-1]
        more = (token for word in prose(random.Random(seed or 0)) for token in self.encode(f" {word}"))
        return itertools.chain(tokens, more)

    def _opening(self, conversation, new_grammar):
        """The model's reasoning, as far as the grammar allows it."""
        thought = self.family.think(conversation.prompt) if conversation.is_chat else ""
        if not (thought and new_grammar):
            return thought
        allowed, is_whole = self._fitted(self.encode(thought), new_grammar())
        text = self.decode(allowed)
        return text if is_whole else text.rstrip() if THOUGHT in text else ""

    def _replies(self, conversation, schemas, seed):
        """Whole replies, the most wanted first. All but the first are for a grammar that forbids the earlier ones."""
        family, answer = self.family, conversation.answer(seed)
        said = f"It is {answer.split()[-1]} {conversation.question}"  # An answer ends with what matters.
        document = as_json(value_for(schemas.answer, said) if schemas.answer else {"answer": answer[:60]})
        if not conversation.is_chat:
            # A completion goes on from the prompt's last words, and does not say them again.
            lead_in = next(
                answer[:at] for at in range(len(answer), -1, -1) if conversation.prompt.endswith(answer[:at])
            )
            return [f" {answer.removeprefix(lead_in).strip()}{family.end}", document + family.end]
        tools = conversation.offered(schemas.tools)
        wanted = conversation.wanted_calls(tools)
        forced = [name for name in schemas.tools if schemas.forced_tool in (None, name)][:1]
        unwanted = [(name, value_for(schemas.tools[name], conversation.question)) for name in forced]
        texts = [start + text + family.end for text in (answer, document) for start in family.answer_starts]
        replies = [*self._calls(wanted), *texts, *self._calls_as_json(wanted)]
        replies += [*self._calls(unwanted), *self._calls_as_json(unwanted)]
        if re.search(r"\b(as|in|with|Use) JSON\b", conversation.question) and not wanted:
            replies.insert(0, family.answer_starts[0] + document + family.end)
        return replies

    def _calls(self, calls):
        end = self.family.end_of_calls or self.family.end
        writers = filter(None, (self.family.write_calls, self.family.write_forced_calls))
        return [write(some) + end for write in writers for some in (calls, calls[:1]) if some]

    def _calls_as_json(self, calls):
        """How servers force calls whatever the model's own markup: as a list, or as the named tool's arguments."""
        for document in ([{"name": name, "parameters": args} for name, args in calls], calls[0][1]) if calls else ():
            yield from (start + as_json(document) + self.family.end for start in self.family.answer_starts)

    def _constrained(self, wishes, new_grammar):
        """The first wish that the grammar allows, or else the longest allowed start of one, closed as it permits."""
        longest = []
        for wish in wishes:
            allowed, is_whole = self._fitted(wish, new_grammar())
            if is_whole:
                return allowed
            longest = max(longest, allowed, key=len)
        tokens = self._closed(longest, new_grammar())
        print(f"The grammar allowed no wish, so the model wrote {self.decode(tokens)!r}")
        return tokens

    def _fitted(self, wish, grammar):
        """As much of the wish as the grammar allows, spaced as the grammar likes, and whether that is all of it."""
        allowed, rest, added_space = [], wish, False
        while rest and len(allowed) < _CHECKED_TOKENS:
            mask, had_added_space, added_space = grammar.mask(), added_space, False
            if not _permits(mask, rest[0]):
                if not (text := self.decode(rest).lstrip()):
                    return allowed, False
                spellings = (self.encode(space + text) for space in _SPACES)
                rest = next((each for each in spellings if _permits(mask, each[0])), None)
                added_space = rest and not self.decode(rest[:1]).strip()
                if not rest or (added_space and had_added_space):
                    return allowed, False
            grammar.advance(rest[0])
            allowed, rest = [*allowed, rest[0]], rest[1:]
        return allowed + rest, True

    def _closed(self, tokens, grammar):
        for token in tokens:
            grammar.advance(token)
        for _ in range(_CHECKED_TOKENS):
            mask = grammar.mask()
            candidates = itertools.chain(self.closers, range(32 * len(mask)) if mask is not None else ())
            permitted = (token for token in candidates if _permits(mask, token))
            first = next(permitted)
            token = next((each for each in itertools.chain([first], permitted) if self.decode([each]).strip()), first)
            tokens.append(token)
            if token in self.stops:
                break
            grammar.advance(token)
        return tokens
