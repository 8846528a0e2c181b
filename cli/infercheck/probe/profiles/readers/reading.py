"""What a client makes of a reply, or why it cannot."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from infercheck.protocols.core.conversation import ToolCall
from infercheck.protocols.core.reply import DeviationKind

Document = dict[str, Any]


class Objection(Exception):
    """The client raises an error on the reply, or makes something wrong of it."""

    def __init__(self, kind: DeviationKind | None, rule: str, observed: str, is_fixed_text: bool = False) -> None:
        super().__init__(observed)
        self.kind = kind
        """The kind of deviation under which the general checks know the same thing, if they do."""
        self.rule = rule
        self.identity = observed if is_fixed_text else rule
        """The same in every run, and for all the clients that mind the same thing."""
        self.observed = observed


@dataclass
class Reading:
    text: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    items: list[Document] = field(default_factory=list)
    """The turn as the client holds it: one chat message, the output items, or the content blocks."""
    finish: Any = None
    damage: Objection | None = None
    """Something wrong in `items` that the client does not notice, and so sends back."""


@dataclass(frozen=True)
class Rule:
    kind: DeviationKind
    problem: Callable[[list[Document]], str | None]
    """Says how a stream's events break the rule, if they do."""


@dataclass(frozen=True)
class Format:
    """How clients read one protocol."""

    whole: Callable[[Document], Reading]
    streamed: Callable[..., Reading]
    """Takes the events and the `Reader`."""
    rules: Mapping[str, Rule]


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else ""


def object_of(value: Any) -> Document:
    return value if isinstance(value, dict) else {}


def objects_of(value: Any) -> list[Document]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
