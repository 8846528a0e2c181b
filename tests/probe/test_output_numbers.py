"""The `output` family on embeddings and scores, and truncation that only they show."""

import random

import pytest

from tests.mock import language, pooling
from tests.probe.planting import EMBEDDING, RANKING, planted, probe, serving, worst

EMBED = "openai-embeddings"


@pytest.fixture
def vectors(monkeypatch):
    """Takes a function from a batch's texts and right vectors to the vectors that the server is to send."""

    def plant(change):
        embed = pooling.embed

        def changed(request, texts, dimensions=None):
            found, count = embed(request, texts, dimensions)
            return change(texts, found), count

        monkeypatch.setattr(pooling, "embed", changed)

    return plant


@pytest.mark.parametrize("place", EMBEDDING)
@pytest.mark.parametrize("key", [lambda text: text.split()[0], lambda text: str(text.encode().hex())])
def test_vectors_are_all_alike_or_arbitrary(monkeypatch, place, key):
    vector = language.vector
    monkeypatch.setattr(language, "vector", lambda text, *size: vector(key(text), *size))
    assert worst(planted(place, "output.embeddings")) == {"output.embeddings": "error"}


def test_a_shuffle_that_spares_three_texts_is_found_at_gentle(vectors):
    vectors(lambda texts, found: found[:4] + random.Random(1).sample(found[4:], len(found[4:])))
    with serving(EMBED) as server:
        result = probe(server, EMBED, "response.embeddings", "output", level="gentle")
    assert worst(result) == {"response.embeddings": "error"}


def padding_is_pooled(texts, found):
    longest = max(map(len, texts))
    return [
        [value + (longest - len(text)) / longest for value in each] for text, each in zip(texts, found, strict=True)
    ]


@pytest.mark.parametrize(
    ("change", "observed"),
    [
        (padding_is_pooled, "similarity of only"),
        (lambda texts, found: found[:256] + [[0.0] * 16] * len(found[256:]), "index 256 is zero"),
        (lambda texts, found: found[:64] + found[:-64] if len(found) > 64 else found, "another text's vector"),
        (lambda texts, found: found[:100], "100 vectors"),
    ],
)
def test_a_batch_changes_the_vectors(vectors, change, observed):
    vectors(change)
    (finding,) = planted(EMBED, "output.embedding-batch").findings
    assert observed in finding.observed


def test_shortened_vectors_are_not_normalized(vectors):
    vectors(lambda texts, found: [language.vector(text)[: len(found[0])] for text in texts])
    assert worst(planted(EMBED, "output.shortened-embeddings")) == {"output.shortened-embeddings": "warning"}


@pytest.mark.parametrize("kept", [slice(40), slice(-40, None)])
@pytest.mark.parametrize("counts_characters", [False, True])
def test_truncation_is_found_from_the_vectors(monkeypatch, kept, counts_characters):
    def embed(request, texts, dimensions=None):
        words = request.engine.encode(request, texts)
        found = [language.vector(" ".join(text.split()[kept])) for text in texts]
        return found, sum(map(len, texts)) if counts_characters else words

    monkeypatch.setattr(pooling, "embed", embed)
    (finding,) = planted(EMBED, "context.silent-truncation").findings
    assert 40 <= int(finding.observed.split("about ")[1].split()[0]) <= 43


@pytest.mark.parametrize("place", RANKING)
def test_scores_near_zero_are_an_error_even_in_the_right_order(monkeypatch, place):
    relevance = language.relevance
    monkeypatch.setattr(language, "relevance", lambda *pair: 1e-20 * relevance(*pair))
    with serving(place) as server:
        result = probe(server, place, "response.scores", "output")
    assert worst(result) == {"response.scores": "error", "output.ranking": "error"}


def test_a_reranker_prefers_unrelated_documents(monkeypatch):
    relevance = language.relevance
    monkeypatch.setattr(language, "relevance", lambda *pair: 1 - relevance(*pair))
    assert worst(planted("rerank", "output.ranking")) == {"output.ranking": "error"}


@pytest.mark.parametrize("move", [lambda index: index % 32, lambda index: index if index < 32 else 131 - index])
def test_indexes_go_wrong_past_the_first_batch(monkeypatch, move):
    rank = pooling.rank

    def moved(*arguments):
        ranking, count = rank(*arguments)
        return [(move(index), score) for index, score in ranking], count

    monkeypatch.setattr(pooling, "rank", moved)
    assert worst(planted("rerank", "output.ranking-batch")) == {"output.ranking-batch": "error"}
