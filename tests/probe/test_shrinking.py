import random

import pytest

from infercheck.probe.shrinking import Tries, shrink_parts, shrink_size


@pytest.mark.parametrize("seed", range(20))
def test_parts_shrink_to_exactly_those_needed_and_none_is_tried_twice(seed):
    draw = random.Random(seed)
    parts = list(range(draw.randint(1, 60)))
    needed = sorted(draw.sample(parts, draw.randint(0, min(3, len(parts)))))
    tried = []

    def still_fails(candidate):
        tried.append(candidate)
        return set(needed) <= set(candidate)

    shrunk = shrink_parts(parts, still_fails)

    assert (list(shrunk.parts), shrunk.is_minimal) == (needed, True)
    assert len(tried) == len(set(tried))


def test_a_part_that_only_went_with_another_goes_too():
    def still_fails(candidate):
        return "stop" in candidate and ("tools" in candidate or "choice" not in candidate)

    assert shrink_parts(["tools", "stop", "choice"], still_fails).parts == ("stop",)


def test_what_is_left_when_the_tries_run_out_still_fails():
    shrunk = shrink_parts(range(100), lambda candidate: {3, 50, 97} <= set(candidate), Tries(5))

    assert {3, 50, 97} <= set(shrunk.parts)
    assert not shrunk.is_minimal


@pytest.mark.parametrize("limit", [1, 2, 13, 1000, 999_999])
def test_a_size_is_narrowed_to_the_threshold(limit):
    assert shrink_size(0, 1_000_000, lambda size: size >= limit, within=0) == (limit - 1, limit)
    works, fails = shrink_size(0, 1_000_000, lambda size: size >= limit)
    assert works < limit <= fails <= max(works + 1, works / 0.9)
