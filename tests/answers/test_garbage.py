"""The judge of any reply: it must find a breakdown, and leave tables, code and other languages alone."""

import pytest

from infercheck.answers.garbage import Setting, find_garbage, may_be_garbage

OURS, FORCED = Setting(chat=True), Setting(chat=True, forced=True)
THEIRS = Setting(chat=True, prompt="Sum up the report.")
STORY = "Once upon a time, an old keeper climbed the stairs to trim his lamp. Far below, a boat turned for home. " * 2
MIXED = "olis.getElement 数据 ugo_id );}) стран eman ToolStrip 했다 ward"
SALAD = (
    "tidalmeadow gravel pistonWheel recover Lanterns sediment invoiceCopper thrift oblique Pavilion rendered marsh "
    "quarrying flint Ostrich"
)
GERMAN = (
    "Die Verantwortlichen der Stadtverwaltung haben gestern umfangreiche Bauarbeiten an den Wasserleitungen und der "
    "Kanalisation angekündigt die voraussichtlich bis Dezember dauern und das Zentrum betreffen"
)
CODE = "const fooBar = items.map((x) => x.getValue());\nif (!fooBar) { throw_error([]); }\n.then(myFunc);"


def judged(text, setting):
    found = find_garbage(text, setting) if may_be_garbage(text, setting.forced) else None
    return found and ("certain" if found.is_certain else "suspect")


@pytest.mark.parametrize(
    ("text", "setting", "verdict"),
    [
        ("!" * 16, FORCED, "certain"),
        ("the old keeper climbed " + "!" * 40, FORCED, "certain"),
        (STORY + "!" * 20, THEIRS, "certain"),
        (STORY + "!" * 99 + STORY, OURS, "certain"),
        ("the old keeper " + "!" * 10, FORCED, "certain"),
        ("\ufffd" * 12, THEIRS, "certain"),
        (" the" * 16, FORCED, "suspect"),
        (STORY + " assistant" * 12 + " assi", THEIRS, "suspect"),
        (" the" * 16, Setting(chat=True, prompt=f"{STORY}He rowed out again. {STORY}"), "suspect"),
        ("G" * 32, OURS, "suspect"),
        ("." * 32, THEIRS, "suspect"),
        ("It is" + "\n" * 60, OURS, "suspect"),
        ("Paris.<|im_end|>", THEIRS, "suspect"),
        *((noise, setting, "suspect") for noise in (MIXED, SALAD) for setting in (OURS, FORCED, THEIRS)),
    ],
)
def test_a_breakdown(text, setting, verdict):
    assert judged(text, setting) == verdict


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        (" the quick brown fox jumps over the lazy dogs" * 12, OURS),
        ("It is Paris.<|im_end|>" + " assistant" * 30, FORCED),
        ("It is Paris. " + "!" * 30, FORCED),
        ("I am sorry.\n" + "\n" * 60, FORCED),
        ("the old keeper climbed his stairs to trim one small lamp" + " the" * 30, FORCED),
        (GERMAN, THEIRS),
        (" time" * 30, Setting(chat=False)),
        ("| a | b |\n|" + "---|" * 30, THEIRS),
        ("Report\n" + "=" * 80 + "\n" + STORY, THEIRS),
        ("-" * 60, THEIRS._replace(stopped=True)),
        ("[" + "0, " * 40, THEIRS),
        ("Name" + " " * 90 + "Total", THEIRS),
        (" ha" * 30, Setting(chat=True, prompt="Say ha 100 times.")),
        (CODE, THEIRS),
        ("Russian: привет, Greek: γεια, Chinese: 你好, Korean: 안녕, Hindi: नमस्ते.", THEIRS),
        ("灯台守は階段を上り、ランプの芯を切った。" * 2, THEIRS),
    ],
)
def test_healthy_text(text, setting):
    assert judged(text, setting) is None
