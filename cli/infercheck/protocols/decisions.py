"""Decision APIs: typed questions about one piece of evidence, answered with probabilities."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from infercheck.protocols.ask import Ask, Model, Question
from infercheck.protocols.base import Mistake, Protocol, Task
from infercheck.protocols.decision_answers import read_decision, review_answers
from infercheck.protocols.exchange import Request
from infercheck.protocols.fields import with_field
from infercheck.protocols.reply import Anomaly, Reply

_PREDICATE = Question("q", "predicate", "Is it true?")


def _with_options(kind: Literal["choice", "score"], count: int) -> list[Question]:
    return [Question("q", kind, "Which one?", tuple(f"o{n}" for n in range(count)))]


class _Decisions(Protocol):
    task = Task.DECIDE
    listing = "openai"
    evidence_field = "input"
    keyed_answers = True
    first_question = "0"
    """The key, within `questions`, of a lone question named q."""

    @staticmethod
    @abstractmethod
    def _question(question: Question) -> dict[str, Any]: ...

    def _questions(self, questions: Sequence[Question]) -> Any:
        return [self._question(question) for question in questions]

    def body(self, model: Model, ask: Ask) -> dict[str, Any]:
        return {"model": model.name, self.evidence_field: ask.flat_prompt, "questions": self._questions(ask.questions)}

    def read(self, document: Any, at: float, reply: Reply) -> None:
        read_decision(document, self.keyed_answers, reply)

    def review(self, request: Request, reply: Reply) -> Iterator[Anomaly]:
        return review_answers(reply)

    def mistakes(self, model: Model) -> tuple[Mistake, ...]:
        def asking(questions: Sequence[Question]) -> dict[str, Any]:
            return {"questions": self._questions(questions)}

        unknown_type = with_field(asking([_PREDICATE]), f"questions.{self.first_question}.type", "essay")
        many = [Question(f"q{n}", "predicate", _PREDICATE.text) for n in range(65)]
        return (
            Mistake("unknown question type", unknown_type, unanswerable=True),
            Mistake("no questions", asking([])),
            # vLLM's models stop at 64 questions and 26 options; no schema allows 256 options or 11 levels.
            Mistake("65 questions", asking(many)),
            Mistake("27 options", asking(_with_options("choice", 27))),
            Mistake("256 options", asking(_with_options("choice", 256))),
            Mistake("11 levels", asking(_with_options("score", 11))),
            Mistake("a choice without options", asking(_with_options("choice", 0)), unanswerable=True),
            Mistake("a score without levels", asking(_with_options("score", 0)), unanswerable=True),
        )


class OpenAiDecisions(_Decisions):
    name = "decisions"
    variant = "vllm"
    path = "{root}/decisions"
    aliases = ("/decisions",)
    keyed_answers = False
    required = ("input", "questions", "questions.0.type", "questions.0.instructions")

    @staticmethod
    def _question(question: Question) -> dict[str, Any]:
        asked: dict[str, Any] = {"type": question.kind, "name": question.name, "instructions": question.text}
        if question.kind == "choice":
            asked["choices"] = [{"value": option} for option in question.options]
        elif question.kind == "score":
            asked["levels"] = [{"label": option} for option in question.options]
        return asked


class SglangDecisions(_Decisions):
    name = "decisions"
    variant = "sglang"
    fallback_of = "vllm"
    path = "{root}/decisions"
    required = ("input", "questions", "questions.0.type", "questions.0.question")

    @staticmethod
    def _question(question: Question) -> dict[str, Any]:
        kind = "yes_no" if question.kind == "predicate" else question.kind
        asked: dict[str, Any] = {"id": question.name, "type": kind, "question": question.text}
        if question.kind == "choice":
            asked["options"] = [{"name": option} for option in question.options]
        elif question.kind == "score":
            asked["levels"] = list(question.options)
        return asked


class SystemOne(_Decisions):
    name = "systemone"
    path = "{root}/systemone"
    aliases = ("/systemone",)
    evidence_field = "state"
    first_question = "q"
    required = ("state", "questions")

    def _questions(self, questions: Sequence[Question]) -> dict[str, Any]:
        return {question.name: self._question(question) for question in questions}

    @staticmethod
    def _question(question: Question) -> dict[str, Any]:
        if question.kind == "predicate":
            return {"type": "noul", "instructions": question.text}
        criteria = dict.fromkeys(question.options) if question.kind == "choice" else list(question.options)
        return {"type": question.kind, "instructions": question.text, "criteria": criteria}


PROTOCOLS = (OpenAiDecisions(), SglangDecisions(), SystemOne())
