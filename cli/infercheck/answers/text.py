"""The one judge of a reply's text, for both commands."""

from infercheck.answers.defects import Defect, DefectKind
from infercheck.answers.degenerate import find_degeneration
from infercheck.answers.markers import find_markers

GARBLED = (DefectKind.REPEATED_TOKEN, DefectKind.REPLACEMENT_CHARACTERS, DefectKind.NOISE)
"""Garbage is one of these. A small model that slips still writes a sentence."""

# Without a chat template nothing parses the text, so tags and further turns are the model's own output.
_MARKERS_OF_ANY_ROUTE = (DefectKind.CONTROL_TOKEN, DefectKind.TOKENIZER_MARKS)


def find_text_defects(text: str, *, chat: bool = True, prompt: str = "") -> list[Defect]:
    """What no healthy model writes, whatever it was asked. A looping phrase is left out, since small models loop."""
    degeneration = find_degeneration(text)
    is_broken = degeneration and degeneration.kind is not DefectKind.LOOPING_PHRASE
    return [*find_leaks(text, chat=chat, prompt=prompt), *([degeneration] if degeneration and is_broken else [])]


def find_leaks(text: str, *, chat: bool = True, prompt: str = "") -> list[Defect]:
    return [each for each in find_markers(text, prompt) if chat or each.kind in _MARKERS_OF_ANY_ROUTE]


def is_subsequence(short: str, long: str) -> bool:
    """Whether one text is the other with parts cut out, which two answers that merely differ are not."""
    rest = iter(long)
    return all(character in rest for character in short)
