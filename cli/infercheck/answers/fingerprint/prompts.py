"""The fixed inputs of a fingerprint. Saved results are compared by them, so any change needs a new `VERSION`."""

VERSION = 1

# Each has many good answers, so that even a large model is unsure of its first tokens. A token that the model is sure
# of stays the same under heavy damage.
_QUESTIONS = (
    "Name one animal.",
    "Invent a name for a bakery.",
    "Write the first line of a mystery novel.",
    "Suggest something to do on a rainy day.",
    "Pick a number between 100 and 999.",
    "Describe the sea in five words.",
    "Write one line of Python.",
    "Nenne ein deutsches Sprichwort.",
    "Which is better, tea or coffee?",
    "Give me a slogan for a bicycle shop.",
)
_BEGINNINGS = (
    "The lighthouse keeper opened the door and",
    "My favorite thing about autumn is",
    "def main():\n    result =",
    "Scientists were surprised to find that",
    "Am Morgen ging sie in",
    "To make a good soup, you",
    "In 1887, the town of",
    "The main problem with this plan is",
    "Dear Maria, thank you for",
    "After the match, the coach said",
)

_PEOPLE = ("The miller", "A nurse", "The captain", "Her uncle", "A student", "The mayor", "Our guide")
_DEEDS = ("painted", "sold", "found", "repaired", "borrowed")
_THINGS = ("a boat", "the clock", "two chairs", "a map", "the gate", "a lamp", "the piano", "a coat", "some books")
_DAYS = ("Monday", "Friday", "Sunday", "Tuesday")
_SENTENCES = {"long-1": 34, "long-2": 110}
LONG_TOKENS = {name: 9 * sentences + 20 for name, sentences in _SENTENCES.items()}
"""The most tokens that each long prompt has under a common tokenizer, without the chat template."""

PASSAGES = (
    "Whales live in the ocean.",
    "The invoice is due on 3 March, and late payment costs 2% a month.",
    "def area(radius): return 3.14159 * radius ** 2",
    "Der Zug nach München fährt um neun Uhr ab.",
)
"""What an embedding model embeds, and what a reranker ranks."""
_QUERIES = ("When must the bill be paid?", "large sea mammals", "Wann fährt der Zug?")


SAMPLE = "sample"
"""The one input of a tensor model: the user's own, or one made from the model's metadata."""

_LISTS = {"generate": ("short", _QUESTIONS), "embed": ("passage", PASSAGES), "rank": ("query", _QUERIES)}


def short_inputs(task: str) -> list[str]:
    """The names of the inputs for a task."""
    if task not in _LISTS:
        return [SAMPLE]
    kind, texts = _LISTS[task]
    return [f"{kind}-{number}" for number in range(1, len(texts) + 1)]


def input_text(name: str, is_chat: bool) -> str:
    if is_long(name):
        story = " ".join(
            f"{_PEOPLE[i % 7]} {_DEEDS[i % 5]} {_THINGS[i % 9]} on {_DAYS[i % 4]}." for i in range(_SENTENCES[name])
        )
        return f"{story} Invent a title for this story." if is_chat else f"{story} In the end, everyone agreed that"
    kind, _, number = name.partition("-")
    texts = {"short": _QUESTIONS if is_chat else _BEGINNINGS, "passage": PASSAGES, "query": _QUERIES}[kind]
    return texts[int(number) - 1]


def is_long(name: str) -> bool:
    return name in _SENTENCES
