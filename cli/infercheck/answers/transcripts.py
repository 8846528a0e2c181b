"""Compares a transcript with what was said, for both commands."""

from difflib import SequenceMatcher

_LEAST_SIMILARITY = 0.7


def is_transcript_of(sentence: str, text: str) -> bool:
    return SequenceMatcher(None, _letters(sentence), _letters(text[:2000])).ratio() >= _LEAST_SIMILARITY


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
