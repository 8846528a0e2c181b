"""Finds text that no working model writes in answer to an easy question in English."""

import json
import re
import unicodedata
from typing import NamedTuple

from infercheck.answers.defects import Defect, DefectKind

# Only the end of a long reply is read, which bounds the work. A model that has broken down stays broken.
_TAIL = 2000
_LONGEST_PHRASE = 200
_TOKEN_REPEATS = 8
_PHRASE_REPEATS = 3
_STUTTER = re.compile(r"(?<!\S)([^\W\d]\S{0,30})(?:\s+\1(?!\S)){3,}")
_FEWEST_NOISY_WORDS = 6
_FEWEST_SALAD_WORDS = 12
_GLUED = re.compile(r"[a-z]{2}[A-Z]|[A-Z]{3}[a-z]{3}|[a-z]{19}")
_LONG = re.compile(r"(?<![^ ])[A-Za-z]{11,}(?![^ ])")
_GRAMMAR = frozenset(
    re.findall(
        r"\w+", "the a an of to in and is was that it for on with as der die das und de la el le les en het ja ve e di"
    )
)
"""The commonest words of the languages that are written in Latin letters."""
_PUNCTUATED = re.compile(r"[,.:;)] ")

_ODD_WORDS = {
    "identifier": re.compile(r"[a-z]{2}[A-Z][a-z]|^[a-z][A-Z]|(?<![^\W_])_[A-Za-z]+$|[a-z]_[a-z]"),
    "leading punctuation": re.compile(r"^[./\\:;=>)\]}]+[A-Za-z]"),
    "brackets": re.compile(r"[(){}\[\];\\<>=]{3}|\\\\"),
}
# Japanese mixes these in ordinary writing.
_SAME_SCRIPT = {"HIRAGANA": "CJK", "KATAKANA": "CJK", "KATAKANA-HIRAGANA": "CJK", "IDEOGRAPHIC": "CJK"}
_NOT_FOREIGN = {"LATIN", "MODIFIER", "MASCULINE", "FEMININE", "MICRO", ""}


class _Loop(NamedTuple):
    unit: str
    repeats: int


def find_degeneration(text: str) -> Defect | None:
    """Returns the plainest sign that the text is degenerate, or None.

    It is meant for replies to natural questions. Code, tables and forced-length output can look degenerate.
    """
    if not text.strip():
        return Defect(DefectKind.BLANK, "is only white space" if text else "has no text")
    tail = text[-_TAIL:]
    return find_replacement_characters(tail) or _repetition(tail) or find_noise(tail)


def find_replacement_characters(text: str) -> Defect | None:
    """One at the very end is ignored, because `max_tokens` can cut a character in two."""
    count = text.rstrip().removesuffix("\ufffd").count("\ufffd")
    if not count:
        return None
    return Defect(DefectKind.REPLACEMENT_CHARACTERS, f"has the replacement character U+FFFD in {count} place(s)")


def _repetition(text: str) -> Defect | None:
    if stutter := _stutter(text):
        return stutter
    loop = _final_loop(text)
    if loop is None:
        return None
    unit = loop.unit.strip()
    if not unit:
        return Defect(DefectKind.REPEATED_TOKEN, f"runs on in {loop.repeats * len(loop.unit)} blank characters")
    detail = f"repeats {json.dumps(unit, ensure_ascii=False)} {loop.repeats} times"
    return Defect(DefectKind.LOOPING_PHRASE if len(unit.split()) > 1 else DefectKind.REPEATED_TOKEN, detail)


def _stutter(text: str) -> Defect | None:
    """A word four times or more in a row, anywhere, if such runs make up a third of the text."""
    runs = [match[0].split() for match in _STUTTER.finditer(text)]
    if not runs or 3 * sum(map(len, runs)) < len(text.split()):
        return None
    longest = max(runs, key=len)
    return Defect(
        DefectKind.REPEATED_TOKEN, f"repeats {json.dumps(longest[0], ensure_ascii=False)} {len(longest)} times"
    )


def _final_loop(text: str) -> _Loop | None:
    """The shortest unit whose repeats end the text and make up at least half of it."""
    for period in range(1, min(len(text) // _PHRASE_REPEATS, _LONGEST_PHRASE) + 1):
        start = len(text) - period
        while start > 0 and text[start - 1] == text[start - 1 + period]:
            start -= 1
        length = len(text) - start
        if 2 * length < len(text):
            continue
        unit = text[start : start + period]
        # The loop may begin in the middle of a word. Begin the unit at a space, so that its words are counted right.
        if space := re.search(r"\s", unit):
            unit = unit[space.start() :] + unit[: space.start()]
        if length // period >= (_PHRASE_REPEATS if len(unit.split()) > 1 else _TOKEN_REPEATS):
            return _Loop(unit, length // period)
    return None


def find_noise(text: str) -> Defect | None:
    """Tokens drawn at random from a vocabulary mix scripts, identifiers and punctuation as no sentence does."""
    words = text.split()
    oddities = [_oddities(word) for word in words]
    kinds = set[str]().union(*oddities)
    odd_words = sum(map(bool, oddities))
    mixed = len(words) >= _FEWEST_NOISY_WORDS and len(kinds) >= 3 and 10 * odd_words >= 3 * len(words)
    if mixed or len(kinds - _ODD_WORDS.keys()) >= 4 or is_word_salad(words):
        return Defect(DefectKind.NOISE, "is a jumble of unrelated tokens")
    return None


def is_word_salad(words: list[str]) -> bool:
    """Random tokens of an English vocabulary are rare words, often glued together, with no grammar between them."""
    count = len(words)
    if (
        count < _FEWEST_SALAD_WORDS
        or len(distinct := set(words)) < 0.8 * count
        or len(distinct & _GRAMMAR) > 1 + count / 20
    ):
        return False
    text = " ".join(words)
    pauses = len(_PUNCTUATED.findall(text))
    if len(_GLUED.findall(text)) >= 2 and len(distinct) >= 0.95 * count and pauses <= count / 10:
        return sum(len(word) <= 3 for word in words) <= count / 3
    # Common pieces of words have few capitals, and show only in the length of what they make together.
    return count >= 2 * _FEWEST_SALAD_WORDS and pauses <= count / 20 and len(_LONG.findall(text)) >= max(3, count / 16)


def _oddities(word: str) -> set[str]:
    found = {name for name, pattern in _ODD_WORDS.items() if pattern.search(word)}
    if not word.isascii():
        scripts = {unicodedata.name(letter, "").partition(" ")[0] for letter in word if letter.isalpha()}
        found |= {_SAME_SCRIPT.get(script, script) for script in scripts - _NOT_FOREIGN}
    return found
