"""Texts whose meanings any embedding model or reranker can tell apart."""

import random

from infercheck.probe.cases.filler import MOST_TOKENS_PER_WORD, filler
from infercheck.probe.client.route import ModelRoute

# Each pair shares words as well as meaning, so that the simplest model matches them. All begin and end alike, so a
# server that pools the wrong token gives them the same vector.
PARAPHRASES = (
    ("The baker sells fresh warm bread.", "The baker is selling warm fresh bread loaves."),
    ("The whale swims through deep ocean water.", "The big whale swims in deep ocean water."),
    ("The violin plays sad slow music.", "The old violin plays slow and sad music."),
    ("The train leaves platform nine tonight.", "The last train tonight leaves from platform nine."),
    ("The doctor treats sick hospital patients.", "The hospital doctor treats many sick patients."),
    ("The bank raised mortgage interest rates.", "The mortgage interest rates were raised by that bank."),
)
QUESTIONS_AND_ANSWERS = (
    ("Where do blue whales live?", "Blue whales live in the ocean."),
    ("How many strings does a violin have?", "A violin does have four strings."),
    ("When does the night train leave?", "The night train will leave at nine."),
    ("Who bakes fresh bread?", "Our baker bakes fresh bread every morning."),
)

_LONG_TOKENS = 700


def mixed_lengths(route: ModelRoute) -> list[str]:
    """Texts from one word to a long passage. In a batch, the short ones are padded to the length of the longest."""
    limit = route.probed.limit
    # Without a published limit, the longest still fits the smallest context that such models have.
    tokens = min(_LONG_TOKENS, limit.for_prompt * 3 // 4 - 16) if limit else 96
    if not route.spend_prompt_budget(2 * tokens):
        tokens = min(tokens, 40)
    passage = filler(max(int(tokens / MOST_TOKENS_PER_WORD) - 10, 1))
    return [passage, "Whales", *(answer for _, answer in QUESTIONS_AND_ANSWERS), "Caf\u00e9 cr\u00e8me, \u6771\u4eac"]


def shuffled_places(kinds: int, size: int) -> list[int]:
    """Which text stands at each place of a batch. The first is the long one, and appears once to save tokens."""
    places = [0, *(1 + index % (kinds - 1) for index in range(size - 1))]
    random.Random(size).shuffle(places)
    return places
