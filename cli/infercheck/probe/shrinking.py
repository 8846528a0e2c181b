"""Reduces something that fails to the parts, and the size, that the failure needs.

A part is anything that can be left out: a feature of a request, a path in a JSON body, one request of a group.
The caller says whether a smaller candidate still fails in the same way, so that no fault is traded for another.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

P = TypeVar("P")


@dataclass
class Tries:
    """How many more candidates may be tried. Several reductions of one failure can share it."""

    left: int = 40

    def take(self) -> bool:
        self.left -= 1
        return self.left >= 0


@dataclass(frozen=True)
class Shrunk(Generic[P]):
    parts: tuple[P, ...]
    """In their first order. These were seen to fail together."""
    is_minimal: bool
    """The failure was seen to go away without each one of them. False if the tries ran out first."""


class Threshold(NamedTuple):
    works: int
    """The largest size that was seen to work."""
    fails: int
    """The smallest size that was seen to fail."""


def shrink_parts(
    parts: Sequence[P], still_fails: Callable[[tuple[P, ...]], bool], tries: Tries | None = None
) -> Shrunk[P]:
    """`parts` fail together. Leaves out halves, then quarters and so on, and at last single parts until none can go.

    Earlier parts are left out first. No candidate is tried twice, and the empty one may be tried.
    """
    tries = tries or Tries()
    kept = tuple(range(len(parts)))
    worked: set[tuple[int, ...]] = set()
    width = len(kept)
    while kept:
        width, before, start = max(min(width, len(kept)) // 2, 1), kept, 0
        while start < len(kept):
            candidate = kept[:start] + kept[start + width :]
            if candidate not in worked:
                if not tries.take():
                    return Shrunk(tuple(parts[index] for index in kept), is_minimal=False)
                if still_fails(tuple(parts[index] for index in candidate)):
                    kept = candidate
                    continue
                worked.add(candidate)
            start += width
        # A part may have been needed only to go with another that has gone since, so single parts get another pass.
        if width == 1 and kept == before:
            break
    return Shrunk(tuple(parts[index] for index in kept), is_minimal=True)


def shrink_size(
    works: int, fails: int, still_fails: Callable[[int], bool], tries: Tries | None = None, within: float = 0.1
) -> Threshold:
    """Narrows the size at which a failure begins, until the two sizes are neighbours or differ by the share `within`.

    It bisects the ratio of the sizes, not their difference, so the sizes that it tries are small and cheap.
    """
    tries = tries or Tries()
    while fails - works > max(1, within * fails) and tries.take():
        middle = min(max(round((max(works, 1) * fails) ** 0.5), works + 1), fails - 1)
        works, fails = (works, middle) if still_fails(middle) else (middle, fails)
    return Threshold(works, fails)
