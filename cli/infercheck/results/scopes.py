"""Which of a stage's requests a gate is about: the words after its `for`."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

Grouping = Literal["part", "replica", "turn", "prompt_tokens"]

_GROUPINGS: dict[str, Grouping] = {
    **dict.fromkeys(("part", "tenant"), "part"),
    **dict.fromkeys(("prompt_tokens", "prompt length"), "prompt_tokens"),
    "replica": "replica",
    "turn": "turn",
}
_NAMES = "|".join(_GROUPINGS)
_EACH = re.compile(rf"(?:each|every) ({_NAMES})", re.I)
_ONE = re.compile(rf"({_NAMES})(?: ?(<=|>=|==|<|>|=) ?| )(.+)", re.I)
_NUMBER = re.compile(r"[0-9]{1,9}|[0-9]{1,3}(?:,[0-9]{3}){1,2}")


class Scope(NamedTuple):
    by: Grouping
    name: str | None = None
    """One part or replica."""
    comparison: tuple[str, int] | None = None
    """The turns or prompt lengths, as an operator and a number. With neither this nor `name`, it is each group."""

    @property
    def is_each(self) -> bool:
        return self.name is None and self.comparison is None


def parse_scope(text: str, part_names: Collection[str] = ()) -> Scope:
    """Any other text is the name of a part, and so is one that the mix has, even if it reads like `turn 2`."""
    if text in part_names:
        return Scope("part", text)
    if each := _EACH.fullmatch(text):
        return Scope(_GROUPINGS[each[1].lower()])
    if one := _ONE.fullmatch(text):
        by, operator, value = _GROUPINGS[one[1].lower()], "==" if one[2] in (None, "=") else one[2], one[3]
        if by in ("part", "replica") and operator == "==":
            return Scope(by, value)
        if by in ("turn", "prompt_tokens") and _NUMBER.fullmatch(value):
            return Scope(by, comparison=(operator, int(value.replace(",", ""))))
    return Scope("part", text)
