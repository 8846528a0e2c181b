"""No check may raise, whatever an answer holds."""

import os
import random

import pytest

from tests.mock.tampering import editing, is_streamed, objects_in
from tests.probe.planting import ANSWER_FAMILIES, PLACES, probe, serving

SEEDS = range(int(os.environ.get("MUTATION_SEEDS", 1)))
ODD_NUMBERS = (0, -1, 1, 2**31 - 1, 10**400, 1e308, -1e308, 1e-320, 0.5)
ODD_TEXTS = ("", " ", "\ufffd", "\0", "{", "stop", "length", "tool_calls", "\u2028" * 30, "a b c d e f g h i j k l")
ODD_VALUES = (None, True, [], {}, [[]], [None], [{}], {"a": None}, "7", 7)


def mutated(value, chance):
    """Mostly of the same type, so that the judge still calls the answer ok."""
    if chance.random() < 0.25:
        return chance.choice(ODD_VALUES)
    if isinstance(value, list) and value:
        one_changed = [mutated(value[0], chance), *value[1:]]
        return chance.choice([value[1:], value[:-1], value * 2, value[::-1], one_changed, one_changed])
    if isinstance(value, int | float):
        return chance.choice(ODD_NUMBERS)
    return chance.choice(ODD_TEXTS) if isinstance(value, str) else value


def mutating(seed):
    def fault(request, answer):
        chance = random.Random(f"{seed} {request.path} {request.json}")

        def edit(document):
            fields = [(each, name) for each in objects_in(document) for name in each]
            if fields and chance.random() < (0.2 if is_streamed(request) else 0.7):
                each, name = chance.choice(fields)
                each[name] = mutated(each[name], chance)
                if chance.random() < 0.2:
                    del each[name]

        # What describes the models is left alone.
        return answer(request) if request.path.endswith(("/show", "/index")) else editing(edit)(request, answer)

    return fault


@pytest.mark.parametrize("place", [place for place in PLACES if "grpc" not in place])
def test_no_check_raises_on_a_mutated_answer(place):
    for seed in SEEDS:
        with serving(place, mutating(seed)) as server:
            result = probe(server, place, *ANSWER_FAMILIES)
        assert result.surfaces
        assert type(result).model_validate_json(result.model_dump_json()) == result
