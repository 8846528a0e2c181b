"""Plain prose of any length. One word repeated would make a healthy model repeat it too."""

import random

_SUBJECTS = ("The farmer", "A teacher", "Our neighbor", "The old man", "Her brother", "A young girl", "The driver")
_ACTIONS = ("walked to", "looked at", "worked near", "waited by", "talked about", "came back from", "thought of")
_PLACES = ("the river", "the market", "a small house", "the school", "an open field", "the station", "the hill")
_TIMES = ("in the morning", "after lunch", "last week", "before the rain", "at night", "for an hour", "every day")

MOST_TOKENS_PER_WORD = 1.3
"""Every word is common enough to be one token, and each sentence adds a full stop."""


def filler(words: int, seed: int | None = 0) -> str:
    """Whole sentences with about this many words. With no seed the text is new, and so misses the prefix cache."""
    chance, sentences = random.Random(seed), []
    while words > 0:
        sentences.append(" ".join(map(chance.choice, (_SUBJECTS, _ACTIONS, _PLACES, _TIMES))) + ".")
        words -= len(sentences[-1].split())
    return " ".join(sentences)
