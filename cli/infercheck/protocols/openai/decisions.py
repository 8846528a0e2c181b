"""Decision APIs: typed questions about one piece of evidence, answered with probabilities."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.fields import with_field
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Deviation, Reply
from infercheck.protocols.core.request_spec import Model, Question, RequestSpec
from infercheck.protocols.openai.decision_answers import answer_deviations, read_decision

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

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        return {
            "model": model.name,
            self.evidence_field: spec.flat_prompt,
            "questions": self._questions(spec.questions),
        }

    def read(self, document: Any, at: float, reply: Reply) -> None:
        read_decision(document, self.keyed_answers, reply)

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        return answer_deviations(reply)

    def invalid_requests(self, model: Model) -> tuple[InvalidRequest, ...]:
        def asking(questions: Sequence[Question]) -> dict[str, Any]:
            return {"questions": self._questions(questions)}

        unknown_type = with_field(asking([_PREDICATE]), f"questions.{self.first_question}.type", "essay")
        many = [Question(f"q{n}", "predicate", _PREDICATE.text) for n in range(65)]
        return (
            InvalidRequest("unknown question type", unknown_type, unanswerable=True),
            InvalidRequest("no questions", asking([])),
            # vLLM's models stop at 64 questions and 26 options; no schema allows 256 options or 11 levels.
            InvalidRequest("65 questions", asking(many)),
            InvalidRequest("27 options", asking(_with_options("choice", 27))),
            InvalidRequest("256 options", asking(_with_options("choice", 256))),
            InvalidRequest("11 levels", asking(_with_options("score", 11))),
            InvalidRequest("a choice without options", asking(_with_options("choice", 0)), unanswerable=True),
            InvalidRequest("a score without levels", asking(_with_options("score", 0)), unanswerable=True),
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
