"""Whether a reranker's scores tell a relevant document from unrelated ones, in a short list and in a long one."""

from collections.abc import Iterator, Sequence

from infercheck.probe.cases.sample_texts import QUESTIONS_AND_ANSWERS, mixed_lengths, shuffled_places
from infercheck.probe.cases.valid_requests import answer_unless_declined
from infercheck.probe.check import Fault, Note, Phase, check, does
from infercheck.probe.checks.response_numbers import are_indistinct
from infercheck.probe.client.observation import Inconclusive, Observation, quoted
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import Hint
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import RequestSpec

_SIZES = (32, 100)
_MOST_DRIFT = 0.25
"""How far a score may move in a list, as a share of the gap between the best and the worst document."""


def _rank(route: ModelRoute, case: str, query: str, documents: Sequence[str]) -> Observation:
    return route.send(case, RequestSpec(query, texts=tuple(documents)))


def _scores(observation: Observation, count: int) -> list[float]:
    """In the order of the documents."""
    found = sorted(answer_unless_declined(observation).scores)
    if [index for index, _ in found] != list(range(count)):
        raise Inconclusive("the scores do not match the documents")
    return [score for _, score in found]


@check(
    "output.ranking",
    "error",
    "The scores do not tell a relevant document from unrelated ones",
    why="The reranker puts the wrong documents first, or a threshold drops them all, and answers get worse unnoticed.",
    fix="Check that the model was converted with its classification head, and that the server applies the query and "
    "document template from the model card.",
    phase=Phase.ALONE,
    level="gentle",
    applies=does(Task.RANK),
    fixer="configuration",
    harm="wrong-answer",
    hints=[
        Hint(
            "llama.cpp",
            "Start with --reranking. Many GGUF files of rerankers lack the classification head "
            "(cls.output.weight); convert the model again with a current convert_hf_to_gguf.py.",
        ),
        Hint(
            "vllm",
            "Rerankers built on a language model need the --hf-overrides and the score template from their model card.",
        ),
    ],
)
def ranking(route: ModelRoute) -> Iterator[Fault]:
    documents = [answer for _, answer in QUESTIONS_AND_ANSWERS]
    faults = []
    for own, (query, answer) in enumerate(QUESTIONS_AND_ANSWERS):
        observation = _rank(route, "a question with its answer among unrelated documents", query, documents)
        scores = _scores(observation, len(documents))
        rival = max((index for index in range(len(scores)) if index != own), key=scores.__getitem__)
        if are_indistinct(scores) or not scores[own] > scores[rival]:
            observed = (
                f"for {quoted(query)}, {quoted(answer)} scores {scores[own]:.3g} "
                f"and {quoted(documents[rival])} scores {scores[rival]:.3g}"
            )
            faults.append(Fault(observation, "a clearly higher score for the answer", observed, cause=""))
    if len(faults) > 1:
        yield faults[0]


@check(
    "output.ranking-batch",
    "error",
    "A document gets another score in a long list than alone",
    why="A short test ranks well, while the lists of real searches come back in the wrong order.",
    fix="Keep each document's own index when a list is split into batches, and leave padding out of attention.",
    phase=Phase.ALONE,
    applies=does(Task.RANK),
    harm="wrong-answer",
)
def ranking_batch(route: ModelRoute) -> Iterator[Fault | Note]:
    query, texts = QUESTIONS_AND_ANSWERS[0][0], mixed_lengths(route)
    alone = [_scores(_rank(route, "one document", query, [text]), 1)[0] for text in texts]
    if are_indistinct(alone):
        raise Inconclusive("every document gets the same score when it is sent alone")
    for size in _SIZES:
        places = shuffled_places(len(texts), size)
        observation = _rank(route, f"{size} documents of mixed lengths", query, [texts[kind] for kind in places])
        if observation.refused:
            yield Note(f"a list of {size} documents was refused with {observation.exchange.status_name}")
            return
        if observation.crashed:
            yield Fault(observation, "the scores, or a 4xx that states the longest list", cause="")
            return
        if problem := _difference(sorted(answer_unless_declined(observation).scores), places, alone):
            yield Fault(observation, "for each document, the score that it gets alone", problem, cause="")
            return


def _difference(found: list[tuple[int, float]], places: list[int], alone: list[float]) -> str | None:
    indexes = [index for index, _ in found]
    if len(set(indexes)) < len(indexes) or not all(0 <= index < len(places) for index in indexes):
        return "an index is repeated or out of range"
    # Some servers return only the best few by default, and listwise models score a document against the others.
    best, scores = alone.index(max(alone)), dict(found)
    tolerance = _MOST_DRIFT * (max(alone) - min(alone))
    moved = [index for index, score in found if not abs(score - alone[places[index]]) <= tolerance]
    relevant = [scores.get(index, -float("inf")) for index, kind in enumerate(places) if kind == best]
    unrelated = [score for index, score in found if alone[places[index]] < max(alone) - 2 * tolerance]
    if unrelated and not min(relevant) > max(unrelated):
        if not moved:
            return f"only {len(found)} of {len(places)} documents got a score, and a relevant one did not"
        index, own = moved[0], alone[places[moved[0]]]
        return f"{len(moved)} differ; the one at index {index} is {scores[index]:.3g}, and {own:.3g} alone"
    return None
