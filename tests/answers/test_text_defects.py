import pytest

from infercheck.answers.defects import DefectKind as Kind
from infercheck.answers.degenerate import find_degeneration
from infercheck.answers.markers import find_markers, without_reasoning
from infercheck.answers.questions import fact_question, marker_question
from infercheck.answers.structured import find_json_defect, schema_error

HEALTHY = [
    "Paris",
    "The capital of Japan is **Tokyo** (東京, とうきょう), which has 14 million people.",
    "The code word is _walrus_.\n\n---\n\nAnything else?",
    "Hmm... well... it is Rome!!!",
    "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12",
    "The user asks for a capital. As an assistant, I say: Berlin (German: [bɛʁˈliːn]).",  # noqa: RUF001
    "If a < b and b > c, then x | y holds in Ġgantija.",
    "A fox: \ufffd",
]


@pytest.mark.parametrize("text", HEALTHY)
def test_healthy_text_has_no_defect(text):
    assert find_degeneration(text) is None
    assert find_markers(text) == []


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("", Kind.BLANK),
        (" \n\n", Kind.BLANK),
        ("!" * 8, Kind.REPEATED_TOKEN),
        ("Paris" + "G" * 20, Kind.REPEATED_TOKEN),
        ("The" + "\nassistant" * 9 + "\nassi", Kind.REPEATED_TOKEN),
        ("assistant\n" * 4 + "system\n" * 3, Kind.REPEATED_TOKEN),
        ("It is" + "\n" * 20, Kind.REPEATED_TOKEN),
        ("So. " + "It is what it is. " * 3 + "It is", Kind.LOOPING_PHRASE),
        ("caf\ufffd\ufffd au lait", Kind.REPLACEMENT_CHARACTERS),
        ("olis.getElement 数据 ugo_id );}) стран eman ToolStrip 했다 ward", Kind.NOISE),
    ],
)
def test_degenerate_text(text, kind):
    assert find_degeneration(text).kind is kind


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Paris.<|im_end|>", Kind.CONTROL_TOKEN),
        ("Paris.<\uff5cend\u2581of\u2581sentence\uff5c>", Kind.CONTROL_TOKEN),
        ("Paris.<end_of_turn>", Kind.CONTROL_TOKEN),
        ("Paris. [/INST]", Kind.CONTROL_TOKEN),
        ("Easy.\n</think>\n\nParis.", Kind.REASONING_TAG),
        ("analysisEasy.assistantfinalParis.", Kind.REASONING_TAG),
        ('<tool_call>\n{"name": "f"}', Kind.TOOL_MARKUP),
        ('<|python_tag|>{"name": "f"}', Kind.TOOL_MARKUP),
        ("ItĠisĠParis.", Kind.TOKENIZER_MARKS),
        ("Paris.<0x0A>", Kind.TOKENIZER_MARKS),
        ("Paris.assistant\n\nGlad to help", Kind.NEXT_TURN),
        ("Paris.\nUser: And Spain?", Kind.NEXT_TURN),
    ],
)
def test_markers(text, kind):
    assert kind in [defect.kind for defect in find_markers(text)]
    assert find_markers(text, prompt=text) == []


def test_inline_reasoning_is_set_aside():
    assert without_reasoning("<think>Hm.</think>Paris") == "Paris"
    assert without_reasoning("<think>Hm") == ""


def test_json_is_judged_as_a_client_would():
    schema = {"properties": {"a": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}
    assert find_json_defect('{"a": 1}', schema) is None
    assert find_json_defect('{"a": "1"}', schema).kind is Kind.SCHEMA_MISMATCH
    assert find_json_defect('{"a": NaN}').kind is Kind.INVALID_JSON
    assert find_json_defect('{"a":', finished=False) is None
    assert find_json_defect('{"a":' + "\n " * 20, finished=False).kind is Kind.ENDLESS_WHITE_SPACE


def test_a_schema_that_cannot_be_applied_blames_no_reply(monkeypatch):
    fetched = []
    monkeypatch.setattr("urllib.request.urlopen", fetched.append)
    assert find_json_defect("1", {"$ref": "http://schemas.invalid/a.json"}) is None
    assert not fetched
    assert find_json_defect("1", {"type": "whole"}) is None
    assert "whole" in schema_error({"type": "whole"})


def test_known_questions():
    marker, fact = marker_question(0), fact_question(0)
    assert marker.prompt() == "The code word is walrus. What is the code word?"
    assert fact.prompt(chat=False).endswith("Answer: The capital of France is")
    assert marker.judge("It is WALRUS.") is None
    assert fact.judge(" Paris." + " It is Paris." * 5) is None
    assert fact.judge("Lyon.").kind is Kind.WRONG_ANSWER
    assert fact.judge("Paris" + "!" * 20).kind is Kind.REPEATED_TOKEN
