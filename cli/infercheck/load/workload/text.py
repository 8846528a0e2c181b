"""Synthetic text of an exact number of words, cheap enough to make for every request."""

from functools import cache
from hashlib import blake2b
from random import Random

# 256 words that are each one token for the GPT-2, SmolLM2, T5 and BERT tokenizers. All have four letters, so a
# tokenizer that works on characters also counts every word alike, and text can be cut without looking for spaces.
_VOCABULARY = """
also area away baby back ball band bank base bear beat bell belt best bill bird blow blue boat body bone book born
both call camp card care case cash cell chat chip city club coal coat code cold come cook cool copy core cost crop
dark data date deal deep door down draw drop dust duty each east easy edge else even ever face fact fair fall farm
fast feed feel feet file fill film find fine fire fish five flat flow food foot form four free from fuel full fund
gain game gate girl give goal gold good gray grow hair half hall hand hang hard have head heat help here high hill
hold hole home host hour inch into iron item join jump just keep kind know lake land last late lead leaf left less
life lift like line link list live load lock long look love made mail main make many mark meal mean meat menu mile
mind mode moon more most move much must name near neck need news next nine note once only open over pack page pair
park part pass past path peak pick plan play plot pool port post pull pure push race rain rate read real rest rice
rich ride rise road rock role room root rule safe same save seat seed sell send ship shop show side sign site size
skin slow soft song soon sort star stay step take talk tall task team tell test text time tiny tool town tree trip
true turn type
"""
WORDS = _VOCABULARY.split()
WORD_WIDTH = 5
UNIQUE_WORDS = 8

# Without a task, a model that cannot be forced to go on answers random words in one sentence.
_REQUEST = " now write a very long story about this"
_REQUEST_WORDS = len(_REQUEST.split())
_STOCK_WORDS = 1 << 16


@cache
def _stock() -> str:
    return " ".join(Random(0).choices(WORDS, k=_STOCK_WORDS)) + " "


def passage(identity: str, words: int) -> str:
    """Text that depends only on `identity`. A longer passage begins with the shorter; other identities begin
    differently.
    """
    digest = blake2b(identity.encode(), digest_size=UNIQUE_WORDS + 2).digest()
    lead = " ".join([WORDS[byte] for byte in digest[: min(words, UNIQUE_WORDS)]])
    if words <= UNIQUE_WORDS:
        return lead
    stock, start = _stock(), int.from_bytes(digest[UNIQUE_WORDS:]) * WORD_WIDTH
    wanted = (words - UNIQUE_WORDS) * WORD_WIDTH - 1
    first = stock[start : start + wanted]
    laps, rest = divmod(wanted - len(first), len(stock))
    return f"{lead} {first}{stock * laps}{stock[:rest]}"


def story_prompt(identity: str, words: int) -> str:
    """A passage that ends by asking for a long answer, if it has enough words for that."""
    if words < UNIQUE_WORDS + _REQUEST_WORDS:
        return passage(identity, words)
    return passage(identity, words - _REQUEST_WORDS) + _REQUEST
