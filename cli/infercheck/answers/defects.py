"""The ways in which the text of a reply can be broken."""

from enum import StrEnum
from typing import NamedTuple


class DefectKind(StrEnum):
    BLANK = "blank"
    REPEATED_TOKEN = "repeated-token"
    LOOPING_PHRASE = "looping-phrase"
    """Simulators and healthy base models do this too, so alone it proves no fault."""
    REPLACEMENT_CHARACTERS = "replacement-characters"
    NOISE = "noise"

    CONTROL_TOKEN = "control-token"
    REASONING_TAG = "reasoning-tag"
    TOOL_MARKUP = "tool-markup"
    TOKENIZER_MARKS = "tokenizer-marks"
    NEXT_TURN = "next-turn"

    ENDLESS_WHITE_SPACE = "endless-white-space"
    INVALID_JSON = "invalid-json"
    SCHEMA_MISMATCH = "schema-mismatch"

    WRONG_ANSWER = "wrong-answer"


class Defect(NamedTuple):
    kind: DefectKind
    detail: str
    """Completes "The reply ...", as in "repeats "!" 32 times"."""
