"""Questions that even a very small model answers rightly, so that a wrong answer points at the server."""

from dataclasses import dataclass

from infercheck.answers.defects import Defect, DefectKind
from infercheck.answers.degenerate import find_degeneration

ANSWER_TOKENS = 16
"""Enough for the answer to any known question, from a model that does not reason first."""

MARKER_WORDS = (
    *("walrus", "tiger", "banana", "violin", "rocket", "monkey", "dolphin", "castle"),
    *("lemon", "penguin", "hammer", "rabbit", "candle", "tomato", "dragon", "pencil"),
)
CAPITALS = (("France", "Paris"), ("Japan", "Tokyo"), ("Italy", "Rome"), ("Germany", "Berlin"), ("Spain", "Madrid"))


@dataclass(frozen=True, slots=True)
class KnownQuestion:
    statement: str
    """What the model must be told first. It is empty for a fact that every model knows."""
    question: str
    lead_in: str
    """The start of the answer, for a route that continues text and applies no chat template."""
    answer: str

    def prompt(self, *, chat: bool = True, before: str = "", between: str = "") -> str:
        """The text to send. `before` opens it, and `between` stands between the statement and the question."""
        told = " ".join(part for part in (before, self.statement, between) if part)
        if chat:
            return f"{told} {self.question}".lstrip()
        return f"{told}\nQuestion: {self.question}\nAnswer: {self.lead_in}".lstrip()

    def is_answered_by(self, text: str) -> bool:
        """A marker word that stands only in a copy of the prompt is no answer."""
        return self.answer.casefold() in self._without_echo(text).casefold()

    def is_echoed_by(self, text: str) -> bool:
        return self._without_echo(text) != text and not self.is_answered_by(text)

    def _without_echo(self, text: str) -> str:
        start = text.find(self.statement) if self.statement else text.find(self.question)
        end = text.find(self.question, start) if start >= 0 else -1
        return text if end < 0 else text[:start] + text[end + len(self.question) :]

    def judge(self, text: str) -> Defect | None:
        """Returns None for a right answer. A phrase that loops after the right answer is the model's own habit."""
        defect = find_degeneration(text)
        if self.is_answered_by(text):
            return None if defect is None or defect.kind is DefectKind.LOOPING_PHRASE else defect
        detail = "only repeats the question" if self.is_echoed_by(text) else f'does not say "{self.answer}"'
        return defect or Defect(DefectKind.WRONG_ANSWER, detail)


def marker_question(number: int) -> KnownQuestion:
    """Asks for a word that the prompt gives. Neighbouring numbers have different words, which shows crossed replies."""
    word = MARKER_WORDS[number % len(MARKER_WORDS)]
    return KnownQuestion(f"The code word is {word}.", "What is the code word?", "The code word is", word)


def fact_question(number: int) -> KnownQuestion:
    """Asks for a word that the prompt does not give, so a server that echoes the prompt cannot pass."""
    country, capital = CAPITALS[number % len(CAPITALS)]
    return KnownQuestion("", f"What is the capital of {country}?", f"The capital of {country} is", capital)


def known_question(number: int) -> KnownQuestion:
    """Markers and facts in turn."""
    return fact_question(number // 2) if number % 2 else marker_question(number // 2)
