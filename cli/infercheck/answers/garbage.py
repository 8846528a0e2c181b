"""Finds a breakdown in the reply to any prompt, in a few microseconds if there is none.

`text.py` judges answers to easy questions. Here the prompt may ask for code, a table or another language, and a forced
length may have driven a healthy model past its own ending.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from infercheck.answers.defects import DefectKind
from infercheck.answers.degenerate import find_noise, is_word_salad
from infercheck.answers.markers import find_marker

_WINDOW = 400
_OPENING = 40
"""In characters. A model has hardly ended its turn before this, unless it has ended a sentence."""
# A pattern that opens with one set of characters lets `re` skip to them several times faster.
_SENTENCE_END = re.compile(r"[.!?<\n\u3002\uff01\uff1f](?:(?<=[.!?])(?:\s|$)|(?<=<)[|/]|(?<![.!?<]))")
_STRIDE, _SAMPLE, _LONGEST_UNIT = 48, 8, 24
_FEWEST_REPEATS = 8
_SHORTEST_RUN = 16
_FEWEST_REPLACEMENTS = 4
_UNLIKELY_SIGNS = frozenset("!?@$%&^")
_ASKS_FOR_REPEATS = re.compile(
    r"\b(?:repeat|times|again|exclamation|marks|signs|lines?|rules?|row|table|pad|divider|separator|border|banner)",
    re.I,
)
_INSTRUCTION = 120
_LEAKS = (DefectKind.CONTROL_TOKEN, DefectKind.REASONING_TAG, DefectKind.TOKENIZER_MARKS)
_OPENS_A_LEAK = "<[\u0120\u010a\u2581"
_MAY_LEAK = re.compile(rf"[{_OPENS_A_LEAK}](?:(?<=<)[|/\uff5cbeptsu0]|(?<=\[)[A-Z/|]|(?<![<\[]))")
_BRACKET_MARKS = "(){}[];\\<>="
_BRACKET = f"[{re.escape(_BRACKET_MARKS)}]"
_BRACKETS = re.compile(rf"{_BRACKET}(?:{_BRACKET}{{2}}|(?<=\\)\\)")
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(_BRACKET_MARKS.encode()))
_CLAUSE_END = re.compile(r"\w[,.:!?] ")
_FEWEST_CLAUSES = 3
_SCRIPTS = bytes(
    0 if high < 3 or 0x1E <= high < 0x30 or 0xD8 <= high < 0xFF else 0x30 if 0x30 <= high < 0xA0 or high == 0xFF
    else 0xAC if 0xAC <= high < 0xD8 else high
    for high in range(256)
)  # fmt: skip
"""Roughly the script of a character, by its high byte in UTF-16. Latin letters, signs and emoji are 0."""


class Garbage(NamedTuple):
    kind: DefectKind
    detail: str
    """Completes "The reply ...". It quotes no word of the reply, which may be private."""
    is_certain: bool = False
    """No healthy model writes it. Otherwise it takes the same defect on unrelated prompts to blame the server."""


class Setting(NamedTuple):
    """What is known of the request."""

    chat: bool
    forced: bool = False
    """The model was not allowed to end, so only its opening is its answer."""
    stopped: bool = False
    """The model chose to end."""
    prompt: str | None = None
    """The user's own. None for ours, which ask for prose."""


class _Run(NamedTuple):
    start: int
    end: int
    unit: str


def may_be_garbage(text: str, forced: bool) -> bool:
    """A quick test that nearly every healthy reply passes, so that its prompt need not be looked at."""
    return bool(
        text.isspace()
        or "\ufffd" in text
        or (not forced and any(map(text.__contains__, _OPENS_A_LEAK)) and _MAY_LEAK.search(text))
        or any(_runs(text))
        or _may_be_noise(_opening(text) if forced else text[-_WINDOW:])
    )


def find_garbage(text: str, setting: Setting) -> Garbage | None:
    prompt = setting.prompt or ""
    answer = _opening(text) if setting.forced else text
    if text.isspace():
        is_blank = setting.chat and len(text) >= _SHORTEST_RUN
        return Garbage(DefectKind.BLANK, "is only white space") if is_blank else None
    window = answer[-_WINDOW:]
    if window.count("\ufffd") >= _FEWEST_REPLACEMENTS and "\ufffd" not in prompt:
        is_flood = 4 * window.count("\ufffd") >= len(window)
        return Garbage(DefectKind.REPLACEMENT_CHARACTERS, "is full of replacement characters", is_flood)
    for run in _runs(text):
        if found := _judge_run(text, run, setting):
            return found
    if _is_noise(answer, setting):
        return Garbage(DefectKind.NOISE, "is a jumble of unrelated tokens")
    if setting.chat and not setting.forced:
        ends = text if len(text) <= 2 * _WINDOW else f"{text[:_WINDOW]} {text[-_WINDOW:]}"
        return next((Garbage(*leak) for kind in _LEAKS if (leak := find_marker(kind, ends, prompt))), None)
    return None


def _opening(text: str) -> str:
    ending = _SENTENCE_END.search(text, 0, _WINDOW)
    return text[: ending.start() if ending else _WINDOW]


def _runs(text: str) -> Iterator[_Run]:
    """Samples the text at intervals and at its end, and asks each time whether the same comes again at once."""
    end = 0
    for at in (*range(0, len(text) - _SAMPLE, _STRIDE), len(text) - _STRIDE // 2, len(text) - _SAMPLE):
        if at < end or at < 0:
            continue
        period = text.find(text[at : at + _SAMPLE // 2], at + 1, at + _LONGEST_UNIT) - at
        if period <= 0 or not text.startswith((unit := text[at : at + period]) * 2, at):
            continue
        start, end = at, at + period
        while text.startswith(unit, end):
            end += period
        while start and text[start - 1] == text[start - 1 + period]:
            start -= 1
        # The run may begin in the middle of a word. Begin the unit at a space, so that its words are counted right.
        space = next((index for index, character in enumerate(unit) if character.isspace()), 0)
        unit = unit[space:] + unit[:space]
        if len(text) - end < period:
            end = len(text)
        if end - start > (_FEWEST_REPEATS - 1) * period and len(unit.split()) <= 1:
            yield _Run(start, end, unit)


def _judge_run(text: str, run: _Run, setting: Setting) -> Garbage | None:
    token, length, prompt = run.unit.strip(), run.end - run.start, setting.prompt
    is_endless = not setting.stopped and run.end >= len(text.rstrip())
    opening = min(_OPENING, len(_opening(text)))
    is_short = length < _SHORTEST_RUN and length < len(text) and not (is_endless and token == "!")
    if is_short or (setting.forced and run.start > opening):
        return None
    if prompt and _invites(prompt, run.unit) and not (is_endless and token == "!"):
        return None
    repeats = length // len(run.unit)
    if token and _UNLIKELY_SIGNS.issuperset(token):
        is_certain = prompt is None or (is_endless and "exclamation" not in prompt.lower() and token * 4 not in prompt)
        return Garbage(DefectKind.REPEATED_TOKEN, f'repeats "{token}" {repeats:,} times', is_certain)
    # Base models loop by themselves, and rules, padding and rows of zeros come to an end.
    if not setting.chat or not (is_endless or length == len(text)):
        return None
    if any(map(str.isalpha, token)) and "," not in token:
        is_after_the_answer = setting.forced and run.start == opening > 0
        return (
            None if is_after_the_answer else Garbage(DefectKind.REPEATED_TOKEN, f"repeats one word {repeats:,} times")
        )
    if setting.stopped or 2 * length < len(text) or "|" in token or "," in token or (setting.forced and run.start):
        return None
    return Garbage(DefectKind.REPEATED_TOKEN, f"runs on in {repeats:,} {'copies of one sign' if token else 'blanks'}")


def _invites(prompt: str, unit: str) -> bool:
    """An instruction stands at either end of a prompt. A long document between them has every common word."""
    return unit * 4 in prompt or bool(_ASKS_FOR_REPEATS.search(f"{prompt[:_INSTRUCTION]} {prompt[-_INSTRUCTION:]}"))


def _foreign_scripts(text: str) -> int:
    return 0 if text.isascii() else len(set(text.encode("utf-16-be", "replace")[::2].translate(_SCRIPTS)) - {0})


def _may_be_noise(window: str) -> bool:
    # Deleting bytes is ten times as fast as a search.
    has_brackets = len(window.encode(errors="replace").translate(None, _ALL_BUT_BRACKETS)) > 1
    return (
        bool(has_brackets and _BRACKETS.search(window)) or _foreign_scripts(window) > 1 or is_word_salad(window.split())
    )


def _is_noise(text: str, setting: Setting) -> bool:
    window = text[-_WINDOW:]
    if not _may_be_noise(window):
        return False
    if 8 * window.count("\n") > len(window.split()) and is_word_salad(window.split()):
        return False
    is_mixed = _foreign_scripts(window) > 1
    if setting.prompt is None:
        return (setting.chat or is_mixed) and find_noise(window) is not None
    # Code has its brackets in pairs, and a list of translations has a line for each language.
    if "```" in text or 8 * window.count("\n") > len(window.split()) or not (setting.chat or is_mixed):
        return False
    is_odd = (
        _closes_unopened_bracket(text)
        or (is_mixed and len(_CLAUSE_END.findall(window)) < _FEWEST_CLAUSES)
        or is_word_salad(window.split())
    )
    return is_odd and find_noise(window) is not None


def _closes_unopened_bracket(text: str) -> bool:
    return any(text.count(closing) > text.count(opening) + 1 for opening, closing in ("()", "[]", "{}"))
