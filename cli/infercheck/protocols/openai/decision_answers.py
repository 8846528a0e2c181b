"""Reads the answers of the decision APIs, which come as a list or as an object keyed by question."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.reply import Count, DecisionAnswer, Deviation, DeviationKind, Reply
from infercheck.protocols.openai.usage import ResponsesUsage

_KINDS = {"noul": "predicate", "yes_no": "predicate"}


class _Usage(ResponsesUsage, gc=False):
    """SGLang spells the counts as completions do."""

    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None


class _Share(Struct, gc=False):
    value: str | bool | int
    probability: float


class _Answer(Struct, gc=False):
    type: str
    name: str | None = None
    probability: float | None = None
    noul: float | None = None
    probabilities: list[_Share] | dict[str, float] | None = None
    choice: str | bool | None = None
    score: float | None = None
    confidence: float | None = None


class _Decision(Struct, gc=False):
    answers: list[_Answer] | dict[str, _Answer]
    usage: _Usage | None = None


def read_decision(document: Any, keyed: bool, reply: Reply) -> None:
    decision = msgspec.convert(document, _Decision)
    answers, usage = decision.answers, decision.usage
    if isinstance(answers, dict) != keyed:
        raise ValueError(f"`answers` is not {'an object' if keyed else 'a list'}")
    named = answers.items() if isinstance(answers, dict) else [(answer.name, answer) for answer in answers]
    reply.answers = [_common_form(name, answer) for name, answer in named]
    # Without answers, counted output tokens would pass for a result.
    if usage and answers:
        usage.record(reply)
        if usage.input_tokens is None:
            reply.prompt_tokens, reply.output_tokens = usage.prompt_tokens, usage.completion_tokens


def answer_deviations(reply: Reply) -> Iterator[Deviation]:
    for answer in reply.answers:
        if answer.kind not in ("predicate", "choice", "score", "refusal"):
            yield Deviation(DeviationKind.ILLEGAL_VALUE, "an answer's `type` is not a type of question")
        elif answer.kind != "refusal" and not answer.probabilities:
            yield Deviation(DeviationKind.MISSING_FIELD, f"the answer to a {answer.kind} question has no probabilities")
        if (answer.kind, answer.choice) == ("choice", None) or (answer.kind, answer.score) == ("score", None):
            yield Deviation(
                DeviationKind.MISSING_FIELD, f"the answer to a {answer.kind} question has no `{answer.kind}`"
            )


def _common_form(name: str | None, answer: _Answer) -> DecisionAnswer:
    shares = answer.probabilities or {}
    if isinstance(shares, list):
        shares = {_option_name(share.value): share.probability for share in shares}
    yes = answer.noul if answer.probability is None else answer.probability
    if yes is not None:
        shares = {"yes": yes, "no": shares.get("no", 1 - yes)}
    elif answer.type == "score" and all(level.isdecimal() for level in shares):
        shares = {level: shares[level] for level in sorted(shares, key=int)}
    choice = None if answer.choice is None else _option_name(answer.choice)
    return DecisionAnswer(name, _KINDS.get(answer.type, answer.type), shares, choice, answer.score, answer.confidence)


def _option_name(value: str | bool | int) -> str:
    return value if isinstance(value, str) else str(value).lower()
