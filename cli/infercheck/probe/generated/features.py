"""A request as a set of named features. Generating, shrinking and a finding's identity all rest on this."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from itertools import pairwise

from infercheck.answers.questions import KnownQuestion
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.results.probe import Severity

MANY_TOOLS = 12
_LONG_CHARACTERS = 2000
_COSTLY_TOKENS = 400
_ODD_NEIGHBOURS = frozenset(
    {("start", "assistant"), ("system", "assistant"), ("assistant", "assistant"), ("assistant", "system")}
    | {("user", "user"), ("tool", "user")}
)
_TOLD_BY_VALUE = (Option.TOOL_CHOICE, Option.REASONING, Option.THINKING, Option.TOP_K)


@dataclass(frozen=True)
class Wording:
    """The plain request that features are added to. A fault that a model might cause must show on two of them."""

    plain: RequestSpec
    number: int = 0
    question: KnownQuestion | None = None
    answer: str = ""
    """What the model says to the plain request, if that is right."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """By the name of a feature, in place of its usual size."""


class Effect(Enum):
    """What a feature may do to a correct reply."""

    NONE = auto()
    """Nothing: the model gets the same prompt and writes the same tokens."""
    DECODING = auto()
    """The model gets the same prompt, but may write something else."""
    PROMPT = auto()
    """The model gets another prompt, which may confuse a weak one."""


class Hides(IntEnum):
    """What cannot be judged in a request that has the feature. Each includes those before it."""

    NOTHING = auto()
    AGREEMENT = auto()
    """The reply is sampled, so it cannot be compared with another."""
    THE_ANSWER = auto()
    """The reply is a tool call."""
    ALL_CONTENT = auto()


@dataclass(frozen=True)
class Size:
    least: int
    """At this size the feature is as good as absent."""
    usual: int
    unit: str


@dataclass(frozen=True, eq=False)
class Feature:
    name: str
    """Findings list it under `needs`, and their ids depend on it, so it can never change once released."""
    words: str
    """How a sentence names it."""
    change: Callable[[RequestSpec, Wording], RequestSpec]
    """Features are applied in the order of their catalogue."""
    effect: Effect
    kind: str = ""
    """Features of one kind that fail alike have one cause."""
    slot: str = ""
    """A request has at most one of the features that share a slot."""
    parent: "Feature | None" = None
    """It means nothing without this one."""
    companion: "Feature | None" = None
    """Clients send this one with it, though they need not."""
    tokens: int = 0
    """Roughly what it adds to the prompt."""
    hides: Hides = Hides.NOTHING
    is_a_detail: bool = False
    """On a server with a small context it is tried once, by the `tools` checks, and not in every pair."""
    size: Size | None = None
    is_ordinary: bool = False
    """Common clients send it without being asked to, so they cannot do without it."""
    if_refused: Severity | None = None
    """How bad it is to refuse this feature by itself. None where a refusal is honest."""

    @property
    def is_costly(self) -> bool:
        return self.tokens >= _COSTLY_TOKENS

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Feature) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


Row = frozenset[Feature]
"""The features of one request."""


def with_parents(features: Iterable[Feature], companions: bool = False) -> Row:
    row, pending = set(), list(features)
    while pending:
        row.add(feature := pending.pop())
        pending += filter(None, (feature.parent, feature.companion if companions else None))
    return frozenset(row)


def as_sent(*features: Feature) -> Row:
    """These features as a client would send them."""
    return with_parents(features, companions=True)


def without_orphans(features: Iterable[Feature]) -> Row:
    row = frozenset(features)
    return frozenset(feature for feature in row if with_parents([feature]) <= row)


def leaves(features: Iterable[Feature]) -> list[Feature]:
    """Those that no other implies."""
    features = list(features)
    return [feature for feature in features if not any(other.parent == feature for other in features)]


def hidden_by(row: Row) -> Hides:
    return max((feature.hides for feature in row), default=Hides.NOTHING)


def has(row: Row, *names: str) -> bool:
    return any(feature.name in names for feature in row)


def marks_of(spec: RequestSpec) -> frozenset[Hashable]:
    """What a server could notice about any request. A written request has a feature if it has that feature's marks."""
    return frozenset(_marks(spec))


def _marks(spec: RequestSpec) -> Iterator[Hashable]:
    options, messages = spec.options, spec.messages
    yield from (option for option in options if option is not Option.TEMPERATURE)
    yield from ((option, options[option]) for option in _TOLD_BY_VALUE if option in options)
    yield from (("field", name) for name in spec.extra)
    yield from (message.role for message in messages)
    yield from _ODD_NEIGHBOURS.intersection(pairwise(("start", *(message.role for message in messages))))
    yield from (("rounds", count) for count in range(sum(bool(message.tool_calls) for message in messages)))
    yield Option.TEMPERATURE, bool(options[Option.TEMPERATURE]) if Option.TEMPERATURE in options else None
    yield "last", messages[-1].role
    text = spec.flat_prompt + "".join(spec.texts)
    flags = {
        "stream": spec.stream,
        "batch": spec.texts,
        "long": len(text) > _LONG_CHARACTERS,
        "non-ascii": not text.isascii(),
        "many tools": len(options.get(Option.TOOLS, ())) >= MANY_TOOLS,
        "stop string": isinstance(options.get(Option.STOP), str),
        "images": any(message.images for message in messages),
        "parts": any(isinstance(message.content, tuple) for message in messages),
        "reasoning": any(message.reasoning for message in messages),
        "parallel": any(len(message.tool_calls) > 1 for message in messages),
        "text beside a call": any(message.tool_calls and message.content for message in messages),
        "empty": any(not (message.content or message.tool_calls) for message in messages),
    }
    yield from (name for name, is_set in flags.items() if is_set)
