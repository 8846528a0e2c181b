import random
from datetime import date

import pytest

from infercheck.answers.fingerprint.comparison import Degree
from infercheck.answers.fingerprint.own_rows import REPEATS, compare_own
from infercheck.results.fingerprint import OwnFingerprint, OwnReply, OwnRow

TEXT = {"kind": "text", "words": 30, "has_ended": True}
CALL = {"kind": "call", "tools": "a", "is_valid": True, "has_ended": True}


def recorded(reply_to, rows=20):
    own = {
        str(row): OwnRow(row=str(row), replies=[OwnReply(**reply_to(row)) for _ in range(REPEATS)])
        for row in range(rows)
    }
    return OwnFingerprint(
        version=1, model="m", protocol="p", route="r", task="generate", day=date(2030, 1, 1), rows=own
    )


@pytest.mark.parametrize(
    ("then", "now", "rows", "degree", "how"),
    [
        (TEXT, {"kind": "error", "status": "400"}, 1, Degree.CLEAR, "gets the status 400 instead of an answer"),
        (TEXT, TEXT | {"kind": "refusal"}, 1, Degree.SLIGHT, "gets a refusal instead of text"),
        (CALL, TEXT, 2, Degree.CLEAR, "gets text instead of a tool call"),
        (CALL, CALL | {"tools": "b"}, 2, Degree.CLEAR, "calls another tool"),
        (CALL, CALL | {"is_valid": False}, 2, Degree.CLEAR, "no longer gets a valid call"),
        (TEXT, TEXT | {"words": 3}, 2, Degree.CLEAR, "gets a shorter answer: 3 words instead of 30 words"),
        (TEXT, TEXT | {"words": 60}, 12, Degree.CLEAR, "gets a longer answer: 60 words instead of 30 words"),
        (TEXT, TEXT | {"words": 60}, 4, Degree.NONE, None),
        (TEXT, TEXT | {"words": 3}, 1, Degree.NONE, None),
        (TEXT, TEXT | {"words": 3, "has_ended": False}, 20, Degree.NONE, None),
        ({"kind": "error", "status": "500"}, TEXT, 20, Degree.NONE, None),
    ],
)
def test_what_counts_as_a_change(then, now, rows, degree, how):
    comparison = compare_own(recorded(lambda row: now if row < rows else then), recorded(lambda _: then), None)
    assert comparison.degree is degree
    assert [(change.row.row, change.how) for change in comparison.changes] == [
        (str(row), how) for row in range(rows) if how
    ]


@pytest.mark.parametrize("rows", [4, 12, 32])
def test_a_server_that_samples_its_behaviour_does_not_fail_against_itself(rows):
    chance = random.Random(rows)

    def moody(_):
        return chance.choice([CALL, TEXT | {"words": chance.choice([2, 40])}])

    assert all(
        compare_own(recorded(moody, rows), recorded(moody, rows), None).degree < Degree.CLEAR for _ in range(100)
    )
