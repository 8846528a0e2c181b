"""Puts a comparison of fingerprints into the words of a finding."""

import json
import math
from typing import NamedTuple

from infercheck.answers.fingerprint import prompts
from infercheck.answers.fingerprint.comparison import Comparison, Degree, Moved
from infercheck.answers.fingerprint.distance import Method, aligned, output_distances, total_variation
from infercheck.probe.check import Diagnosis
from infercheck.results.fingerprint import Answer, Output, Position

_WEAKER = "Without log probabilities on both sides, only greedy text was compared, which is weaker evidence"
_NOT_WHICH = "Drift does not say which side is right, or whether quality fell."
_OR_ACCEPT = "If the change is intended, record a new result to compare with, or waive this check."

# The title's subject, the reason and the fix. The title goes on with "from the reference".
_CAUSES = {
    Moved.PROMPT: (
        "The model gets a different prompt",
        "The same request becomes other tokens, so the model answers another question than the one that was tested.",
        "Compare the chat template, the tokenizer and the handling of the first token on both sides, and look for a "
        "gateway that adds a system prompt.",
    ),
    Moved.COUNTS_ONLY: (
        "The same prompts get different token counts",
        "The answers did not move by more than the limit, so the two sides may only count differently. Billing and "
        "limits follow the counts.",
        "Compare the chat templates, and look for a gateway that adds to the prompt or estimates `usage` itself.",
    ),
    Moved.TEMPLATE_TEXT: (
        "Chat requests get different answers",
        "Plain completions agree, so the weights are not the cause. The chat template probably writes "
        "other text of the "
        "same length.",
        "Compare the chat templates and their default system prompts, and then the RoPE settings.",
    ),
    Moved.TEMPLATE_DATE: (
        "Chat requests get different answers",
        "Plain completions agree, and the two fingerprints were taken on different days. Some chat templates write "
        "today's date into the prompt, which is harmless.",
        "Compare with a live reference or with a result from today. If they still differ, compare the chat templates.",
    ),
    Moved.ANSWERS: (
        "The model computes different probabilities",
        "The weights, the KV cache or the position encoding differ. Replies stay fluent, so nothing else shows it.",
        "Compare the model's revision, its quantization, the KV cache's type and the RoPE settings on both sides. "
        "Other hardware or another engine can explain a slight difference.",
    ),
    Moved.LONG_PROMPTS: (
        "Long prompts get different answers",
        "Short prompts agree better, so a quick test would not show it.",
        "Compare the context length, truncation, RoPE scaling, sliding window and KV cache type on both sides.",
    ),
}
_OTHER_TEXT = ("The model gives different answers", *_CAUSES[Moved.ANSWERS][1:])
_OTHER_OUTPUTS = (
    "The model gives different outputs",
    "Stored vectors, thresholds and tests that were made with one side do not hold for the other.",
    "Compare the model's version, its precision, its preprocessing, and any pooling, prefix or normalization.",
)


class Wording(NamedTuple):
    diagnosis: Diagnosis
    expected: str
    observed: str
    case: str


def describe(comparison: Comparison, other: str) -> Wording:
    """`other` is "the reference" or "the baseline"."""
    subject, why, fix = _CAUSES[comparison.moved]
    if comparison.moved is Moved.ANSWERS and comparison.method is not Method.PROBABILITIES:
        subject, why, fix = _OTHER_TEXT if comparison.method is Method.TEXT else _OTHER_OUTPUTS
    if comparison.moved is Moved.ANSWERS and comparison.degree is Degree.SLIGHT:
        subject = subject.replace(" different ", " slightly different ")
    name = comparison.most_changed
    mine, theirs = both_sides(comparison.method, *comparison.pair(name))
    counts = comparison.token_counts
    here, there = (sum(count[side] for count in counts) for side in (0, 1))
    counted = f"; {len(counts)} prompts count {here:,} tokens here and {there:,} there" if here != there else ""
    weaker = f". {_WEAKER}" if comparison.method is Method.TEXT else ""
    return Wording(
        Diagnosis(f"{subject} from {other}", f"{why} {_NOT_WHICH}", f"{fix} {_OR_ACCEPT}"),
        expected=f"{theirs}, as from {other} ({comparison.trusted.model})",
        observed=f"{mine}. Over all, {measured(comparison)}{counted}{weaker}",
        case=case_of(name, comparison.target.is_chat),
    )


def measured(comparison: Comparison) -> str:
    return (
        f"the distance in {comparison.method} is {figure(comparison.distance)} "
        f"(limit {figure(comparison.limit)}, own noise {figure(comparison.noise)})"
    )


def no_drift(comparison: Comparison, other: str) -> str:
    """The note of a comparison that raises no finding."""
    if comparison.degree is Degree.TOO_NOISY:
        return (
            f"repeats of the same request differ by {figure(comparison.noise)} in {comparison.method}, which is too "
            f"much noise to judge the distance of {figure(comparison.distance)} from {other}"
        )
    weaker = f". {_WEAKER}" if comparison.method is Method.TEXT else ""
    return f"no drift from {other} ({comparison.trusted.model}): {measured(comparison)}{weaker}"


def figure(value: float) -> str:
    return f"{value:.2g}" if value >= 0.0001 else "0"


def case_of(name: str, is_chat: bool) -> str:
    if name == prompts.SAMPLE:
        return "a valid request"
    text = prompts.input_text(name, is_chat)
    return f"a prompt of {len(text.split())} words" if prompts.is_long(name) else f"the input {_quoted(text)}"


def both_sides(method: Method, one: Answer, other: Answer) -> tuple[str, str]:
    """Each answer at the place where the two differ most."""
    places = list(aligned(one.positions, other.positions))
    if method is Method.PROBABILITIES and places:
        index = max(range(len(places)), key=lambda each: total_variation(*places[each]))
        before = "".join(position.token for position in one.positions[:index])
        place = f"after {_quoted(before)}" if before else "as the first token"
        return f"{place}: {_distribution(places[index][0])}", f"{place}: {_distribution(places[index][1])}"
    gaps = output_distances(one, other)
    if not (gaps and one.outputs and other.outputs):
        return _quoted(one.text), _quoted(other.text)
    name = max(gaps, key=lambda each: gaps[each])
    return _output(name, one), _output(name, other)


def _distribution(position: Position) -> str:
    return ", ".join(f"{_quoted(token)} {value:.1%}" for token, value in position.top.items())


def _output(name: str, answer: Answer) -> str:
    name = name if name in answer.outputs else next(iter(answer.outputs))
    return f"{name}: {_values(answer.outputs[name])}"


def _values(output: Output) -> str:
    numbers = ", ".join(f"{number:.5g}" for number in output.numbers[:6]) + (", ..." if len(output.numbers) > 6 else "")
    if output.labels or len(output.numbers) == output.size:
        return "; ".join(filter(None, (output.labels, numbers)))
    return f"{output.size:,} numbers with a norm of about {math.hypot(*output.numbers):.2g}, projected to {numbers}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
