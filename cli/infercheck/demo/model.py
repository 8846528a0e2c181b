"""What the demo's pretend model says. It recalls what it was told, knows a few capitals, and otherwise recites."""

import re

SCRIPT = (
    "This answer comes from the demo server, which has no model and says the same thing to everyone. "
    "It counts each word as one token, and keeps a steady pace until it reaches your limit or this full stop."
)
_CAPITALS = {"france": "Paris", "japan": "Tokyo", "italy": "Rome", "germany": "Berlin", "spain": "Madrid"}


def answer_to(prompt: str) -> str:
    if not (subjects := re.findall(r"what is the ([\w ]{1,40})\?", prompt[-200:], re.IGNORECASE)):
        return SCRIPT
    subject = subjects[-1]
    told = re.findall(rf"{subject} is ([\w-]+)", prompt, re.IGNORECASE)
    known = told[-1] if told else _CAPITALS.get(subject.lower().removeprefix("capital of "))
    return f"The {subject} is {known}." if known else SCRIPT
