"""Whether a valid request gets a well-formed, meaningful answer."""

import math
from collections.abc import Iterator

from infercheck.probe.check import Fault, Phase, check, does, was_called
from infercheck.probe.samples import everyday_requests, flawed
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Trial
from infercheck.protocols.base import Task
from infercheck.protocols.exchange import media_type
from infercheck.protocols.reply import Finish, Flaw, Outcome


@check(
    "response.server-error",
    "error",
    "A valid request gets a server error",
    why="The route, or one of its ordinary parameters, is unusable.",
    fix="Read the server's log for the exception. A parameter that is not supported should get a 400.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=was_called,
)
def server_error(surface: Surface) -> Iterator[Fault]:
    for trial in everyday_requests(surface):
        if trial.crashed:
            yield Fault(trial, "an answer" if trial is surface.baseline else "an answer, or a 4xx that declines it")


@check(
    "response.no-answer",
    "error",
    "A valid request hangs or loses the connection",
    why="Clients wait for their timeout, and their retries add to the queue.",
    fix="Read the server's log. If the model is only slow, or still loading, raise --timeout or add --wait.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=was_called,
)
def no_answer(surface: Surface) -> Iterator[Fault]:
    for trial in everyday_requests(surface):
        if trial.hung or trial.dropped:
            yield Fault(trial, "an answer")


@check(
    "response.malformed",
    "error",
    "An answer cannot be read",
    why="Clients fail to parse it, although the status says that all is well.",
    fix="Send the protocol's JSON with the right types. NaN and Infinity are not JSON; they often mean a broken model.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=was_called,
)
def malformed(surface: Surface) -> Iterator[Fault]:
    for trial in everyday_requests(surface):
        if not trial.streamed and trial.reply.outcome is Outcome.MALFORMED:
            yield Fault(trial, f"an answer in the format of {surface.protocol.name}")


@check(
    "response.missing-field",
    "warning",
    "An answer lacks a required field",
    why="Typed clients and strict gateways reject it.",
    fix="Add the field in the server, or in the gateway that rewrites its answers.",
    phase=Phase.REVIEW,
    level="gentle",
)
def missing_field(surface: Surface) -> Iterator[Fault]:
    return flawed(surface, Flaw.MISSING_FIELD, "every field that the protocol requires", streamed=False)


@check(
    "response.illegal-value",
    "warning",
    "An answer has a value that the protocol does not define",
    why="Clients that switch on the value take no branch, and typed ones reject it.",
    fix="Map the engine's own values to the protocol's.",
    phase=Phase.REVIEW,
    level="gentle",
)
def illegal_value(surface: Surface) -> Iterator[Fault]:
    return flawed(surface, Flaw.ILLEGAL_VALUE, "only values that the protocol defines", streamed=False)


@check(
    "response.content-type",
    "warning",
    "A JSON answer is labelled as something else",
    why="Some clients hand back a string instead of parsing it.",
    fix="Send `Content-Type: application/json`.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=lambda surface: surface.works and not surface.protocol.is_grpc,
)
def content_type(surface: Surface) -> Iterator[Fault]:
    for trial in surface.answers():
        label = media_type(trial.exchange.headers)
        has_binary_part = "inference-header-content-length" in trial.exchange.headers
        if not trial.streamed and not label.endswith("json") and not has_binary_part:
            yield Fault(trial, "application/json", label or "no content type")


def _cap(trial: Trial) -> int:
    return trial.attempt.ask.max_tokens if trial.attempt.ask else 0


@check(
    "response.finish-reason",
    "error",
    "The finish reason does not match what happened",
    why="Clients go by it to tell a whole answer from one that was cut off, and to know that a tool was called.",
    fix="Report `length` exactly when the cap or the context ended the answer.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=does(Task.GENERATE),
)
def finish_reason(surface: Surface) -> Iterator[Fault]:
    answers = [trial for trial in everyday_requests(surface) if trial.reply.ok and trial.reply.output_tokens]
    for streamed in (False, True):
        at_cap = [each for each in answers if each.streamed == streamed and each.reply.output_tokens == _cap(each)]
        # A model may end by itself right at one cap, but not at each of several.
        if len({_cap(each) for each in at_cap}) > 1 and all(each.reply.finish is Finish.STOP for each in at_cap):
            observed = "every answer that reached the cap claims to have ended by itself"
            yield Fault(at_cap[0], "the finish reason for a cap, such as `length`", observed)
    for trial in answers:
        reply, words = trial.reply, len(trial.reply.text.split())
        if reply.finish is Finish.LENGTH and max(reply.output_tokens or 0, 2 * words) < _cap(trial) // 2:
            observed = f"cut off by length after {reply.output_tokens} of {_cap(trial)} tokens"
            yield Fault(trial, "the finish reason for a natural end, such as `stop`", observed, severity="warning")
        if reply.finish is Finish.TOOL_CALL and not reply.tool_calls:
            yield Fault(trial, "a tool call", "the finish reason says that a tool was called, but there is no call")


_TEXTS = ("Bread is baked in an oven.", "The violin has four strings.")


@check(
    "response.embeddings",
    "error",
    "The vectors are wrong in number, size, order or value",
    why="Bad vectors go into an index without any error, and spoil every search after.",
    fix="Return one finite vector for each input, in order. Zeros or NaN often mean an overflow in half precision.",
    level="gentle",
    applies=does(Task.EMBED),
)
def embeddings(surface: Surface) -> Iterator[Fault]:
    batch = surface.ask("a batch of three texts", surface.small(texts=_TEXTS * surface.protocol.takes_batches))
    answered = [trial for trial in (surface.baseline, batch) if trial and trial.reply.ok]
    for trial in answered:
        vectors, asked = trial.reply.vectors, 3 if trial is batch and surface.protocol.takes_batches else 1
        if len(vectors) != asked:
            yield Fault(trial, f"{asked} vectors", f"{len(vectors)} vectors")
        elif len({len(vector) for vector in (*vectors, *answered[0].reply.vectors)}) > 1:
            yield Fault(trial, "vectors of one size", f"sizes {', '.join(str(len(vector)) for vector in vectors)}")
        elif not all(any(vector) and all(map(math.isfinite, vector)) for vector in vectors):
            yield Fault(trial, "finite vectors that are not all zero", "a vector is empty, all zero or not finite")
        elif asked > 1 and vectors[0] == vectors[1] == vectors[2]:
            yield Fault(trial, "different vectors for different texts", "all the vectors are equal")
        elif asked > 1 and _is_out_of_order(answered[0].reply.vectors[0], vectors):
            yield Fault(trial, "vectors in the order of the inputs", "the first text's vector is in another place")


def _is_out_of_order(first_alone: list[float], batch: list[list[float]]) -> bool:
    distances = [math.dist(first_alone, vector) for vector in batch]
    return distances[0] > 4 * min(distances)


@check(
    "response.scores",
    "error",
    "The scores do not match the documents",
    why="Documents are dropped, repeated or ranked by nonsense, with no error.",
    fix="Return one finite score for each document, with the document's own index.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=does(Task.RANK),
)
def scores(surface: Surface) -> Iterator[Fault]:
    assert surface.baseline
    found, documents = surface.baseline.reply.scores, len(surface.small().texts)
    if sorted(index for index, _ in found) != list(range(documents)):
        observed = f"scores for the indexes {[index for index, _ in found[:10]]}"
        yield Fault(surface.baseline, f"one score for each of {documents} documents", observed)
    elif not all(math.isfinite(score) for _, score in found):
        yield Fault(surface.baseline, "finite scores", "a score is NaN or infinite")
    elif len({score for _, score in found}) == 1:
        yield Fault(surface.baseline, "different scores for unrelated documents", "all equal", severity="warning")


@check(
    "response.decisions",
    "error",
    "The answers do not match the questions, or their probabilities are unsound",
    why="Callers act on these figures automatically, so a wrong one becomes a wrong decision.",
    fix="Return one answer a question, normalise its probabilities, and derive the choice and the score from them.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=does(Task.DECIDE),
)
def decisions(surface: Surface) -> Iterator[Fault]:
    assert surface.baseline
    questions, answers = surface.small().questions, surface.baseline.reply.answers
    if sorted(answer.name or "" for answer in answers) != sorted(question.name for question in questions):
        yield Fault(surface.baseline, f"one answer to each of {len(questions)} questions", f"{len(answers)} answers")
        return
    options = {question.name: len(question.options) for question in questions}
    for answer in answers:
        chances = list(answer.probabilities.values())
        mean_level = sum(level * chance for level, chance in enumerate(chances))
        faults = (
            (not all(0 <= each <= 1 for each in (*chances, answer.confidence or 0)), "a figure is not within 0 to 1"),
            (abs(sum(chances) - 1) > 0.02, f"the probabilities add up to {sum(chances):.3g}"),
            (options[answer.name or ""] not in (0, len(chances)), "not every option has a probability"),
            (
                answer.choice is not None
                and answer.probabilities.get(answer.choice, -1) < max(chances, default=0) - 1e-6,
                "the choice is not the likeliest option",
            ),
            (answer.score is not None and abs(answer.score - mean_level) > 0.05, "the score is not the mean level"),
        )
        for is_wrong, observed in faults:
            if is_wrong and (chances or answer.kind != "refusal"):
                yield Fault(surface.baseline, "sound probabilities", f"for the question `{answer.name}`, {observed}")


@check(
    "response.tensors",
    "error",
    "An output tensor disagrees with its own shape or with the model's metadata",
    why="Clients reshape the data by the stated shape, and crash or read another row's values.",
    fix="Make the model's output match the shape and the datatype that its configuration declares.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=does(Task.INFER),
)
def tensors(surface: Surface) -> Iterator[Fault]:
    assert surface.baseline
    declared = {spec.name: spec for spec in surface.model.outputs}
    for tensor in surface.baseline.reply.tensors:
        spec = declared.get(tensor.name)
        if len(tensor.values) != math.prod(tensor.shape):
            expected = f"{math.prod(tensor.shape)} values for the shape {tensor.shape}"
            yield Fault(surface.baseline, expected, f"{len(tensor.values)} values")
        elif any(isinstance(value, float) and not math.isfinite(value) for value in tensor.values):
            # Made-up input can be outside what the model was meant for.
            made_up = surface.model.sample is None
            yield Fault(surface.baseline, "finite values", "NaN or infinity", severity="warning" if made_up else None)
        elif spec and spec.datatype != tensor.datatype:
            yield Fault(surface.baseline, f"{spec.datatype}, as in the metadata", tensor.datatype, severity="warning")
