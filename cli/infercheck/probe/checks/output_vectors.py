"""Whether embeddings mean something, and stay the same in the batches that indexers send."""

import math
from collections.abc import Iterator, Sequence

from infercheck.answers.vectors import SAME_TEXT_COSINE, cosine
from infercheck.probe.cases.sample_texts import PARAPHRASES, mixed_lengths, shuffled_places
from infercheck.probe.cases.valid_requests import answer_unless_declined
from infercheck.probe.check import Fault, Note, Phase, check, does
from infercheck.probe.client.observation import Inconclusive, Observation, quoted
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option, RequestSpec

Vector = Sequence[float]

_ALIKE = 0.9999
# Indexers send from 32 texts at a time to LangChain's 1,000, and servers split batches at powers of two.
_SMALL_BATCH, _LARGE_BATCH = 32, 1030
# These keep the response within the probe's limit on its size.
_MOST_NUMBERS, _MOST_IN_BASE64 = 800_000, 2_000_000
_LARGE_BATCH_S = 20.0


def _embed(route: ModelRoute, case: str, texts: Sequence[str], base64: bool = False) -> Observation:
    options = {Option.BASE64: True} if base64 else {}
    return route.send(case, RequestSpec(texts[0], texts=tuple(texts[1:]), options=options))


def _sends_base64(route: ModelRoute, text: str) -> bool:
    reply = _embed(route, "one text", [text], base64=True).reply
    return reply.ok and reply.base64 and cosine(reply.vectors[0], _alone(route, text)) > SAME_TEXT_COSINE


def _alone(route: ModelRoute, text: str) -> Vector:
    return answer_unless_declined(_embed(route, "one text", [text])).vectors[0]


def _meaningless(texts: Sequence[str], vectors: Sequence[Vector]) -> tuple[int, str] | None:
    """Returns the place of a text that shows the problem, and the problem. Each text's paraphrase is beside it."""
    similar = [[cosine(first, second) for second in vectors] for first in vectors]
    if min(map(min, similar)) > _ALIKE:
        return 0, f"{len(texts)} different texts got the same vector"
    nearest = [max((j for j in range(len(row)) if j != i), key=row.__getitem__) for i, row in enumerate(similar)]
    lost = [i for i, j in enumerate(nearest) if j != i ^ 1]
    if 2 * len(lost) <= len(texts):
        return None
    i = lost[0]
    return i, (
        f"{len(lost)} of {len(texts)} texts are nearest to an unrelated one: {quoted(texts[i])} has a similarity of "
        f"{similar[i][nearest[i]]:.3f} to {quoted(texts[nearest[i]])}, and of {similar[i][i ^ 1]:.3f} to its paraphrase"
    )


@check(
    "output.embeddings",
    "error",
    "The embeddings do not reflect what the texts mean",
    why="Search returns unrelated documents, and everything indexed meanwhile must be embedded again.",
    fix="Set the pooling (mean, CLS or last token) that the model card names, and check the tokenizer and the weights.",
    phase=Phase.ALONE,
    level="gentle",
    applies=does(Task.EMBED),
    fixer="configuration",
    harm="wrong-answer",
    hints=[
        Hint("llama.cpp", "Set --pooling to what the model card names (mean, cls or last), or remove the flag."),
        Hint("vllm", "Set the pooling that the model card names in --pooler-config, and try --dtype float32."),
        Hint("tei", "Set --pooling to what the model card names, and try --dtype float32."),
    ],
)
def embeddings(route: ModelRoute) -> Iterator[Fault]:
    texts = [text for pair in PARAPHRASES for text in pair]
    if route.protocol.takes_batches:
        vectors = _embed(route, "pairs of paraphrases", texts).reply.vectors
        if len(vectors) == len(texts) and not _meaningless(texts, vectors):
            return
    # One at a time, so that a fault of batching is not taken for one of the model.
    if found := _meaningless(texts, [_alone(route, text) for text in texts]):
        place, problem = found
        yield Fault(_embed(route, "one text", [texts[place]]), "each text nearest to its paraphrase", problem, cause="")


def _batch_fault(
    route: ModelRoute, texts: list[str], size: int, base64: bool = False
) -> tuple[Observation, Fault | None]:
    alone, places = [_alone(route, text) for text in texts], shuffled_places(len(texts), size)
    observation = _embed(route, f"a batch of {size} texts of mixed lengths", [texts[kind] for kind in places], base64)
    vectors, expected = observation.reply.vectors, "for each text, the vector that it gets alone"
    if observation.crashed or observation.is_empty:
        return observation, Fault(observation, "the vectors, or a 4xx that states the largest batch", cause="")
    if not observation.reply.ok:
        return observation, None
    if len(vectors) != size:
        return observation, Fault(observation, expected, f"{len(vectors)} vectors for {size} texts", cause="")
    for index, (kind, vector) in enumerate(zip(places, vectors, strict=True)):
        if problem := _difference(vector, alone[kind], alone):
            count = sum(bool(_difference(each, alone[kind], alone)) for kind, each in zip(places, vectors, strict=True))
            observed = f"{count} of {size} differ; the one at index {index} {problem}"
            return observation, Fault(observation, expected, observed, cause="")
    return observation, None


def _difference(vector: Vector, own: Vector, alone: list[Vector]) -> str | None:
    similarity = cosine(vector, own)
    if similarity < _ALIKE and any(
        cosine(vector, other) > max(1 - (1 - similarity) / 10, SAME_TEXT_COSINE) for other in alone
    ):
        return "is another text's vector"
    if similarity < SAME_TEXT_COSINE:
        return f"has a similarity of only {similarity:.3f}" if similarity else "is zero, not finite or of another size"
    ratio = math.hypot(*vector) / math.hypot(*own)
    return None if 0.8 < ratio < 1.25 else f"is {ratio:.2f} times as long"


@check(
    "output.embedding-batch",
    "error",
    "A text gets another vector in a batch than alone",
    why="Documents are indexed in batches and queries are embedded alone, so search fails with no error.",
    fix="Keep the order when a batch is split or sorted, and leave padding out of attention and pooling. Until then, "
    "send smaller batches.",
    phase=Phase.ALONE,
    applies=lambda route: does(Task.EMBED)(route) and route.protocol.takes_batches,
    harm="wrong-answer",
)
def embedding_batch(route: ModelRoute) -> Iterator[Fault | Note]:
    texts = mixed_lengths(route)
    observation, fault = _batch_fault(route, texts, _SMALL_BATCH)
    if fault is None:
        width = len(answer_unless_declined(observation).vectors[0])
        in_time = int(_SMALL_BATCH * _LARGE_BATCH_S / observation.exchange.elapsed_s)
        base64 = _sends_base64(route, texts[1])
        size = min(_LARGE_BATCH, (_MOST_IN_BASE64 if base64 else _MOST_NUMBERS) // max(width, 1), in_time)
        if size > 2 * _SMALL_BATCH and route.is_primary and route.spend_prompt_budget(10 * size):
            observation, fault = _batch_fault(route, texts, size, base64)
            if observation.refused:
                yield Note(f"a batch of {size} texts was refused with {observation.exchange.status_name}")
    if fault:
        repeat = route.call(route.attempt("one text, again", RequestSpec(texts[1])))
        if cosine(answer_unless_declined(repeat).vectors[0], _alone(route, texts[1])) < SAME_TEXT_COSINE:
            raise Inconclusive("a text gets different vectors even when it is sent alone")
        yield fault


@check(
    "output.shortened-embeddings",
    "warning",
    "Vectors shortened with `dimensions` are not normalized",
    why="An index that ranks by dot product relies on vectors of length 1, as the full ones are.",
    fix="Normalize after shortening the vector, not before.",
    phase=Phase.ALONE,
    applies=lambda route: route.works and Option.DIMENSIONS in route.protocol.options,
    harm="wrong-answer",
)
def shortened_embeddings(route: ModelRoute) -> Iterator[Fault]:
    assert route.baseline
    full = route.baseline.reply.vectors[0]
    observation = route.send("half the dimensions", route.small(options={Option.DIMENSIONS: max(len(full) // 2, 1)}))
    length = math.hypot(*answer_unless_declined(observation).vectors[0])
    if abs(math.hypot(*full) - 1) < 0.01 and abs(length - 1) > 0.03:
        yield Fault(observation, "a vector of length 1", f"a vector of length {length:.2f}", cause="")
