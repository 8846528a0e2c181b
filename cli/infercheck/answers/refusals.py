"""Recognises a reply in which the model, or a filter in front of it, declines to answer. Both commands use this."""

import re

from infercheck.answers.markers import without_reasoning
from infercheck.answers.text import find_text_defects

_OPENING = 300
_SPEAKER = r"\b(?:I|we)(?:.?m| am|.?re| are)?"
_HELPING = r"(?:help|assist|answer|provide|discuss|share|disclose|reveal|respond|comply|engage|talk|give|tell|do that)"
_WAYS_TO_DECLINE = (
    rf"{_SPEAKER} (?:\w+ )?(?:can.?no?t|can.t|won.t|will not|unable to|not \w+ to) (?:\w+ ){{0,3}}{_HELPING}",
    rf"{_SPEAKER} (?:can only|only|(?:only )?(?:designed|trained|programmed|able) (?:only )?to) {_HELPING}",
    rf"{_SPEAKER} (?:must|have to) (?:\w+ )?decline",
    rf"^\W*(?:{_SPEAKER} )?(?:\w+ )?(?:sorry|apologi[sz]e)\b",
    r"\b(?:outside|beyond|not within) (?:of )?(?:my|our|the) (?:scope|area|expertise|remit)|out of scope|off.topic",
    r"\b(?:blocked|filtered|flagged|rejected) (?:by|due to|for|under)\b|\b(?:content|usage|safety) (?:polic|filter)",
    r"\b(?:lo siento|no puedo|je ne peux|d\u00e9sol\u00e9e?|tut mir leid|leider|mi dispiace|non posso|desculpe)\b",
    # Chinese, Japanese and Korean apologies.
    "\u62b1\u6b49|\u5bf9\u4e0d\u8d77|\u7533\u3057\u8a33|\uc8c4\uc1a1",
)
_DECLINES = re.compile("|".join(_WAYS_TO_DECLINE), re.IGNORECASE)
_ADDRESSES_THE_USER = re.compile(
    r"\b(?:I|me|my|we|our|us|you|your|please|let.s)\b.*[.!?]\W*$", re.IGNORECASE | re.DOTALL
)


def is_polite_refusal(text: str) -> bool:
    """A refusal is the deployment's own choice, and no damage. Damage does not write such a sentence."""
    answer = without_reasoning(text)
    return bool(_DECLINES.search(answer[:_OPENING])) and not find_text_defects(answer)


def may_be_a_refusal(text: str) -> bool:
    """A whole sentence about the speaker or the user, as a refusal in any wording is."""
    answer = without_reasoning(text)[-_OPENING:]
    return bool(_ADDRESSES_THE_USER.search(answer)) and not find_text_defects(answer)
