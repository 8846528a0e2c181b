import pytest

from infercheck.reports.text import figure, measure, percent, printable


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (0, "0%"),
        (1e-6, "<0.01%"),
        (0.0078, "0.78%"),
        (0.1, "10%"),
        (0.9995, "99.95%"),
        (0.999999, ">99.99%"),
        (1, "100%"),
    ],
)
def test_a_share_is_never_rounded_to_none_or_all(share, text):
    assert percent(share) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "-"),
        (0, "0"),
        (0.0421, "0.042"),
        (9.998, "10.0"),
        (100.14, "100.1"),
        (999.99, "1,000"),
        (47700.2, "47,700"),
    ],
)
def test_figures(value, text):
    assert figure(value) == text


def test_measures_carry_their_unit():
    assert [measure(2**30, "bytes"), measure(0.5, "share"), measure(20, "ms"), measure(100, "count")] == [
        "1 GiB",
        "50%",
        "20.0 ms",
        "100",
    ]


def test_controls_are_spelled_out_and_other_scripts_are_kept():
    assert printable("a\x1b\u202e\ud800\tb\r\n\u65e5") == "a\\x1b\\u202e\\ud800\tb\n\u65e5"
