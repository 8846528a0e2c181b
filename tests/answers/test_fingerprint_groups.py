"""Telling the groups of replicas from the scatter of one noisy server, over many draws and not one lucky one."""

import random

import pytest

from infercheck.answers.fingerprint.distance import Method
from infercheck.answers.fingerprint.groups import find_split
from infercheck.results.fingerprint import Answer, Position

DRAWS = 100


def split_of(shifts):
    """Two answers lie as far apart as their shifts."""
    answers = [Answer(positions=[Position(token="a", top={"a": 0.5 + each, "b": 0.5 - each})]) for each in shifts]
    return find_split(Method.PROBABILITIES, answers, least_gap=0.015)


@pytest.mark.parametrize(
    "noise",
    [
        lambda chance: chance.uniform(0, 0.2),
        lambda chance: chance.gauss(0, 0.06),
        lambda chance: min(chance.expovariate(20), 0.5),
    ],
    ids=["uniform", "normal", "exponential"],
)
def test_noise_along_one_axis_hardly_ever_gives_groups_that_last(noise):
    chance = random.Random(0)
    splits = [split_of([noise(chance) for _ in range(24)]) for _ in range(DRAWS)]
    assert sum(bool(split and split.lasts()) for split in splits) <= 0.05 * DRAWS


@pytest.mark.parametrize(("replicas", "sizes"), [(2, [12, 12]), (3, [16, 8]), (12, [22, 2])])
def test_one_odd_replica_stands_out_from_the_noise_of_each(replicas, sizes):
    chance = random.Random(0)
    for _ in range(DRAWS):
        split = split_of([0.14 * (turn % replicas == 0) + chance.gauss(0, 0.01) for turn in range(24)])
        assert [len(group) for group in split.groups] == sizes
        assert split.lasts() and split.gap == pytest.approx(0.14, abs=0.03)


def test_answers_that_bridge_two_groups_join_them():
    ends, between = [0, 0.2] * 4, [0.04, 0.08, 0.12, 0.16]
    assert split_of(ends).groups == [[0, 2, 4, 6], [1, 3, 5, 7]]
    assert split_of(ends + between) is None
