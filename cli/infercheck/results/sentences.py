"""Fits one sentence into another."""

import re


def mid_sentence(sentence: str) -> str:
    """Without its opening capital, unless its first word is one such as JSON."""
    return re.sub(r"^[A-Z](?=[a-z ])", lambda capital: capital[0].lower(), sentence)
