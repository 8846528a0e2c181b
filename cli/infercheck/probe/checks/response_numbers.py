"""Whether vectors, scores, probabilities and tensors make sense."""

import math
from collections.abc import Iterator

from infercheck.probe.check import Fault, Phase, check, does
from infercheck.probe.client.observation import Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import DecisionAnswer
from infercheck.protocols.core.request_spec import Question

# One shorter and one longer than the baseline's text, since servers sort a batch by length.
_TEXTS = ("Fresh bread.", "The violin has four strings, and is played with a bow of horsehair.")
# A shuffle, even one among neighbours, leaves these places as they are less than once in 10,000 batches.
_PLACES = "x.x..xx.x..x.x.xx..x.xx."
_INDISTINCT = 1e-6


@check(
    "response.embeddings",
    "error",
    "The vectors are wrong in number, size, order or value",
    why="Bad vectors go into an index without any error, and spoil every later search.",
    fix="Return one finite vector for each input, in order. Zeros or NaN often mean an overflow in half precision.",
    level="gentle",
    applies=does(Task.EMBED),
    fixer="configuration",
    harm="conformance",
)
def embeddings(route: ModelRoute) -> Iterator[Fault]:
    assert route.baseline
    if fault := _unsound_vectors(route.baseline, 1, route.baseline):
        yield fault
        return
    if route.protocol.takes_batches:
        observation, count = route.send("a batch of three texts", route.small(texts=_TEXTS)), 3
    else:
        observation, count = route.send("another text", route.small(prompt=_TEXTS[0])), 1
    if not observation.reply.ok:
        return
    alone, vectors = route.baseline.reply.vectors[0], observation.reply.vectors
    if fault := _unsound_vectors(observation, count, route.baseline):
        yield fault
    elif vectors[-1] == (vectors[0] if count > 1 else alone):
        yield Fault(observation, "different vectors for different texts", "equal vectors")
    elif math.dist(alone, vectors[0]) > 4 * min(math.dist(alone, vector) for vector in vectors):
        yield Fault(observation, "vectors in the order of the inputs", "the first text's vector is in another place")
    elif count > 1:
        yield from _shuffled_vectors(route, alone)


def _shuffled_vectors(route: ModelRoute, alone: list[float]) -> Iterator[Fault]:
    """The baseline's text stands at known places of a batch, and its vector must be at exactly those."""
    own = route.small().prompt
    texts = [own if mark == "x" else _TEXTS[index % 2] for index, mark in enumerate(_PLACES)]
    observation = route.send(f"a batch of {len(texts)} texts", route.small(prompt=texts[0], texts=tuple(texts[1:])))
    vectors = observation.reply.vectors
    if observation.reply.ok and len(vectors) == len(texts) and all(len(each) == len(alone) for each in vectors):
        distances = [math.dist(alone, vector) for vector in vectors]
        nearest = min(distance for text, distance in zip(texts, distances, strict=True) if text != own)
        farthest = max(distance for text, distance in zip(texts, distances, strict=True) if text == own)
        if farthest > 4 * nearest:
            yield Fault(observation, "vectors in the order of the inputs", "a text's vector is in another place")


def _unsound_vectors(observation: Observation, count: int, baseline: Observation) -> Fault | None:
    vectors = observation.reply.vectors
    if len(vectors) != count:
        return Fault(observation, f"one vector for each text: {count}", f"{len(vectors)} vectors")
    if len(sizes := {len(vector) for vector in (*vectors, *baseline.reply.vectors)}) > 1:
        return Fault(observation, "vectors of one size", f"sizes {', '.join(map(str, sorted(sizes)))}")
    if not all(any(vector) and all(map(math.isfinite, vector)) for vector in vectors):
        return Fault(observation, "finite vectors that are not all zero", "a vector is all zero, or not finite")
    return None


@check(
    "response.scores",
    "error",
    "The scores do not match the documents",
    why="Documents are dropped, repeated or ranked wrongly, with no error.",
    fix="Return one finite score for each document, with the document's own index.",
    level="gentle",
    applies=does(Task.RANK),
    harm="conformance",
)
def scores(route: ModelRoute) -> Iterator[Fault]:
    assert route.baseline
    found, documents = route.baseline.reply.scores, len(route.small().texts)
    if sorted(index for index, _ in found) != list(range(documents)):
        observed = f"scores for the indexes {[index for index, _ in found[:10]]}"
        yield Fault(route.baseline, f"one score for each of {documents} documents", observed)
    elif not all(math.isfinite(score) for _, score in found):
        yield Fault(route.baseline, "finite scores", "a score is NaN or infinite")
    elif len({score for _, score in found}) == 1:
        yield Fault(route.baseline, "different scores for unrelated documents", "all equal", severity="warning")
    elif are_indistinct([score for _, score in found]):
        observed = f"the scores {', '.join(f'{score:.3g}' for _, score in sorted(found))}"
        yield Fault(route.baseline, "a clearly higher score for the document that answers the query", observed, "")
    else:
        yield from _misplaced_scores(route, [score for _, score in sorted(found)])


def are_indistinct(scores: list[float]) -> bool:
    """Whether the scores of relevant and unrelated documents are too close for any threshold to part them."""
    return max(scores) - min(scores) < _INDISTINCT


def _misplaced_scores(route: ModelRoute, before: list[float]) -> Iterator[Fault]:
    """When the documents move, their scores must move with them."""
    texts = route.small().texts
    observation = route.send("the documents in another order", route.small(texts=(*texts[1:], texts[0])))
    now = [score for _, score in sorted(observation.reply.scores)]
    if observation.reply.ok and len(now) == len(before):
        error = math.dist(now, [*before[1:], before[0]])
        if error > 0.05 * math.hypot(*before) and math.dist(sorted(now), sorted(before)) < error / 20:
            yield Fault(observation, "each document's score, as before", "the same scores, given to other documents")


@check(
    "response.decisions",
    "error",
    "The answers do not match the questions, or their probabilities are invalid",
    why="Callers act on these figures automatically, so a wrong one becomes a wrong decision.",
    fix="Answer each question once, normalise its probabilities, and derive the choice and the score from them.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=does(Task.DECIDE),
    harm="conformance",
)
def decisions(route: ModelRoute) -> Iterator[Fault]:
    assert route.baseline
    questions, answers = route.small().questions, route.baseline.reply.answers
    if sorted(answer.name or "" for answer in answers) != sorted(question.name for question in questions):
        yield Fault(route.baseline, f"one answer to each of {len(questions)} questions", f"{len(answers)} answers")
        return
    asked = {question.name: question for question in questions}
    for answer in answers:
        if answer.kind != "refusal" and (problem := _unsound_answer(asked[answer.name or ""], answer)):
            yield Fault(route.baseline, "a valid answer", f"for the question `{answer.name}`, {problem}")


def _unsound_answer(question: Question, answer: DecisionAnswer) -> str | None:
    chances = list(answer.probabilities.values())
    if answer.kind != question.kind:
        return "the answer is of another type"
    if not all(-1e-6 <= each <= 1 + 1e-6 for each in (*chances, answer.confidence or 0)):
        return "a figure is not within 0 to 1"
    if answer.choice is not None and question.kind == "choice" and answer.choice not in question.options:
        return "the choice is not among the options"
    if not chances:
        return None  # Reported as a missing field.
    if len(question.options) not in (0, len(chances)):
        return "not every option has a probability"
    if abs(sum(chances) - 1) > 0.02:
        return f"the probabilities add up to {sum(chances):.3g}"
    if answer.choice is not None and answer.probabilities.get(answer.choice, -1) < max(chances) - 1e-6:
        return "the choice is not the likeliest option"
    mean_level = sum(level * chance for level, chance in enumerate(chances))
    if answer.score is not None and abs(answer.score - mean_level) > 0.05:
        return "the score is not the mean level"
    return None


@check(
    "response.tensors",
    "error",
    "An output tensor is not finite, or disagrees with the model's metadata",
    why="Clients decode the data by the declared type, and pass NaN on as if it were a prediction.",
    fix="Return the datatype that the model's configuration declares. NaN often means an overflow in half precision.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=does(Task.INFER),
    harm="conformance",
)
def tensors(route: ModelRoute) -> Iterator[Fault]:
    assert route.baseline
    declared = {spec.name: spec for spec in route.model.outputs}
    for tensor in route.baseline.reply.tensors:
        spec = declared.get(tensor.name)
        if any(isinstance(value, float) and not math.isfinite(value) for value in tensor.values):
            # Made-up input can be outside what the model was meant for.
            made_up = route.model.sample is None
            yield Fault(route.baseline, "finite values", "NaN or infinity", severity="warning" if made_up else None)
        elif spec and spec.datatype != tensor.datatype:
            yield Fault(route.baseline, f"{spec.datatype}, as in the metadata", tensor.datatype, severity="warning")
